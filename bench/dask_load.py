"""The same Dask computations over rml:// or tcp://, with one worker on each of two nodes."""

import asyncio
import os
import subprocess
import sys
import time

import dask.array
import distributed

from bench.exchange import Figures

SIDE, CHUNK = 6144, 1024  # 288 MiB of float64, in chunks of 8 MiB
TASKS = 500
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def run(protocol: str, sockets: list[str]) -> Figures:
    os.environ["RML_SOCKET"] = sockets[0]
    return asyncio.run(_run(protocol, sockets))


async def _run(protocol: str, sockets: list[str]) -> Figures:
    async with (
        distributed.Scheduler(protocol=protocol, port=0, dashboard=False, **LOCAL) as scheduler,
        distributed.Client(scheduler.address, asynchronous=True) as client,
    ):
        command = [sys.executable, "-m", "dask", "worker", scheduler.address, "--nthreads", "1"]
        command += ["--no-nanny", "--no-dashboard", "--host", LOCAL["host"]]
        command += ["--dashboard-address", LOCAL["dashboard_address"]]
        workers = [subprocess.Popen(command, env={**os.environ, "RML_SOCKET": s}) for s in sockets]
        try:
            await client.wait_for_workers(len(sockets), timeout=60)
            array = client.persist(
                dask.array.random.default_rng(0).random((SIDE,) * 2, chunks=CHUNK)
            )
            await distributed.wait(array)
            await client.compute((array - array.T).sum())  # opens the workers' connections
            fresh = client.persist(array + 1)  # of which no worker has the other's chunks yet
            await distributed.wait(fresh)
            start = time.perf_counter()
            await client.compute((fresh + fresh.T).sum())
            middle = time.perf_counter()
            await client.gather(client.map(abs, range(TASKS)))
            end = time.perf_counter()
        finally:
            await client.shutdown()
            for worker in workers:
                worker.kill()
    return {"transpose-sum ms": (middle - start) * 1e3, "tasks/s": TASKS / (end - middle)}
