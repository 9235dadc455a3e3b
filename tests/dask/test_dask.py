"""Dask over rml://: single connections, then a whole cluster from Dask's own commands."""

import asyncio
import contextlib
import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import time

import dask.array
import distributed
import numpy as np
import pytest
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize

from rml import testing

PATIENCE = 60
MIB = 1 << 20

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def nodes():
    # Dask's nanny looks up the scheduler's host; with this name that needs no name server.
    with testing.cluster(2, names=["localhost", "b"]) as cluster:
        yield cluster


@pytest.fixture
def on_node(nodes, monkeypatch):
    def choose(index):
        monkeypatch.setenv("RML_SOCKET", nodes[index].socket)

    choose(0)
    return choose


@contextlib.asynccontextmanager
async def connection():
    accepted = asyncio.Queue()
    async with asyncio.timeout(PATIENCE), listen("rml://", accepted.put) as listener:
        near = await connect(listener.contact_address)
        far = await accepted.get()
        try:
            yield near, far
        finally:
            near.abort()
            far.abort()


@pytest.mark.slow
def test_a_local_cluster_with_nannies(on_node):
    options = {"n_workers": 1, "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(protocol="rml", host="localhost", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert cluster.scheduler_address.startswith("rml://")
        assert client.submit(sum, [1, 2]).result(PATIENCE) == 3


def test_messages_arrive_in_order_and_arrays_are_writable(on_node):
    arrays = [np.arange(size, dtype="f8") for size in (0, 3, 9000, 70 * MIB // 8)]

    async def main():
        async with connection() as (near, far):
            assert near.peer_address == far.local_address
            for number in range(3):
                await near.write({"number": number, "bytes": b"x" * 100_000 * number})
            sent = asyncio.create_task(near.write([to_serialize(array) for array in arrays]))
            for number in range(3):
                assert await far.read() == {"number": number, "bytes": b"x" * 100_000 * number}
            for got, array in zip(await far.read(), arrays, strict=True):
                assert np.array_equal(got, array)
                assert got.flags.writeable and got.flags.aligned
            assert await sent > 70 * MIB

    asyncio.run(main())


@pytest.mark.parametrize("cleanly", [True, False])
def test_the_other_end_reads_the_last_message_and_then_learns_of_the_close(on_node, cleanly):
    async def main():
        async with connection() as (near, far):
            await near.write("last")
            await near.close() if cleanly else near.abort()
            assert near.closed()
            assert await far.read() == "last"
            for comm in (near, far):
                with pytest.raises(CommClosedError):
                    await comm.read()
                with pytest.raises(CommClosedError):
                    await comm.write("more")

    asyncio.run(main())


def test_an_idle_connection_notices_the_close_and_a_local_close_ends_a_read(on_node):
    async def main():
        async with connection() as (near, far):
            reading = asyncio.create_task(near.read())
            await asyncio.sleep(0)
            await near.close()
            with pytest.raises(CommClosedError):
                await reading
            while not far.closed():
                await asyncio.sleep(0.01)

    asyncio.run(main())


def test_truncated_data_closes_the_connection(on_node):
    class Truncated:
        def __reduce__(self):
            return pickle.loads, (b"",)

    async def main():
        async with connection() as (near, far):
            await near.write({"value": to_serialize(Truncated())})
            with pytest.raises(CommClosedError, match="truncated") as raised:
                await far.read()
            assert isinstance(raised.value.__cause__, EOFError)
            assert far.closed()
            with pytest.raises(CommClosedError):
                await near.read()

    asyncio.run(main())


def test_a_port_in_use_and_a_port_with_no_listener(on_node):
    async def main():
        async with listen("rml://:4000", print) as listener:
            assert listener.contact_address == "rml://localhost:4000"
            with pytest.raises(OSError) as taken:
                await listen("rml://:4000", print)
            assert taken.value.errno == errno.EADDRINUSE
        for address in ("rml://b:4000", "rml://nowhere:4000"):
            with pytest.raises(OSError, match="Timed out trying to connect"):
                await connect(address, timeout=0.1)

    asyncio.run(main())


@contextlib.contextmanager
def dask_command(node, folder, *arguments):
    command = [sys.executable, "-m", "dask", *map(str, arguments)]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    env = {**os.environ, "RML_SOCKET": node.socket, "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with subprocess.Popen(command, env=env, process_group=0) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_workers_on_two_nodes_equal_numpy_and_survive_a_kill(nodes, on_node, tmp_path):
    a, b = nodes
    address, file = "rml://localhost:8786", tmp_path / "scheduler.json"
    values = np.random.default_rng(0).integers(0, 1000, (800, 800))
    started, proceed = tmp_path / "started", tmp_path / "proceed"

    def hold_up(block):
        """Keeps the computation in progress until the worker has been killed."""
        if distributed.get_worker().name == "doomed":
            started.touch()
        while not proceed.exists():
            time.sleep(0.01)
        return block

    worker = ["worker", address, "--nthreads", 1, "--name"]
    on_node(1)
    with (
        dask_command(a, tmp_path, "scheduler", "--protocol", "rml", "--scheduler-file", file),
        dask_command(a, tmp_path, *worker, "steady"),
        dask_command(b, tmp_path, *worker, "doomed", "--no-nanny") as doomed,
        distributed.Client(address, timeout=PATIENCE) as client,
    ):
        client.wait_for_workers(2, timeout=PATIENCE)
        assert json.loads(file.read_text())["address"] == address
        workers = client.scheduler_info()["workers"].values()
        assert {w["name"]: w["host"] for w in workers} == {"steady": "localhost", "doomed": "b"}

        array = dask.array.from_array(values, chunks=200)
        assert np.array_equal((array + array.T).sum(0).compute(), (values + values.T).sum(0))
        assert sum(
            client.run(lambda dask_worker: dask_worker.transfer_outgoing_count_total).values()
        )

        held = array.map_blocks(hold_up, meta=values[:0, :0])
        result = client.compute((held + held.T).sum(1))
        deadline = time.monotonic() + PATIENCE
        while not started.exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        doomed.kill()
        proceed.touch()
        assert np.array_equal(result.result(PATIENCE), (values + values.T).sum(1))
        assert len(client.nthreads()) == 1
