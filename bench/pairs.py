"""For each contender, how to set up two ends and what lies between them, and run a job."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.hosts import Host
from bench.rig import (
    LOOPBACK,
    ROOT,
    Failed,
    Figures,
    Rig,
    Unavailable,
    await_listening,
    await_ready,
    figures,
    free_ports,
    last_figures,
    need_module,
    need_program,
    output,
    running,
    worker,
)
from rml.testing import Node

Job = dict[str, Any]  # the arguments of exchange.lead
Pair = Callable[[Rig, Job], Figures]

PINGPONG_ROUNDS = 10_000

DRAGON = ROOT / ".cache/dragon"

# Debian's MPICH has only UCX, so scripts/setup fetches one that has libfabric.
MPICH = Path(os.environ.get("RML_BENCH_MPICH", ROOT / ".cache/mpich"))
MPICH_ON_LOOPBACK = {
    "LD_LIBRARY_PATH": str(MPICH / "lib"),
    "MPI4PY_MPIABI": "mpich",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "MPIR_CVAR_DEBUG_SUMMARY": "1",  # names the provider, once, as it starts
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}


def _play(
    transport: str,
    job: Job,
    leader: dict[str, Any],
    follower: dict[str, Any],
    env: dict[str, str] | None = None,
) -> Figures:
    def end(where: dict[str, Any], leads: bool) -> list[str]:
        return worker("exchange:run", transport=transport, where=where, job=job, leads=leads)

    with running(end(follower, False), env):
        return figures(end(leader, True), env)


def _names() -> tuple[str, str]:
    run = os.urandom(4).hex()
    return f"lead-{run}", f"follow-{run}"


def rml(
    transport: str = "blocking_links:rml", *, nodes: int = 2, sealed: bool = False, **where: Any
) -> Pair:
    def pair(rig: Rig, job: Job) -> Figures:
        cluster = rig.sealed_or_clear(nodes, sealed)
        return rml_between(cluster[0], cluster[nodes - 1], transport, **where)(rig, job)

    return pair


def rml_between(
    here: Node, there: Node, transport: str = "blocking_links:rml", **where: Any
) -> Pair:
    def pair(rig: Rig, job: Job) -> Figures:
        leader, follower = _names()
        return _play(
            transport,
            job,
            {"socket": here.socket, "name": leader, "peer": f"{there.name}/{follower}", **where},
            {"socket": there.socket, "name": follower, "peer": f"{here.name}/{leader}", **where},
        )

    return pair


def tcp(here: Host, there: Host) -> Pair:
    def pair(rig: Rig, job: Job) -> Figures:
        def end(host: Host, leads: bool) -> list[str]:
            where = {"host": there.address, "listens": not leads}
            arguments = {"transport": "blocking_links:tcp", "where": where, "job": job}
            return [*host.prefix, *worker("exchange:run", **arguments, leads=leads)]

        with running(end(there, False)) as follower:
            await_ready(follower)
            return figures(end(here, True))

    return pair


def _zmq_unrelayed(job: Job, endpoint: str) -> Figures:
    need_module("zmq")
    ends = {"endpoint": endpoint}, {"endpoint": endpoint, "bind": True}
    return _play("blocking_links:zmq", job, *ends)


def zmq_direct(rig: Rig, job: Job) -> Figures:
    return _zmq_unrelayed(job, f"tcp://{LOOPBACK}:{free_ports(1)[0]}")


def zmq_ipc(rig: Rig, job: Job) -> Figures:
    return _zmq_unrelayed(job, f"ipc://{rig.folder}/{_names()[0]}")


def zmq_relayed(transport: str = "blocking_links:zmq") -> Pair:
    def pair(rig: Rig, job: Job) -> Figures:
        need_module("zmq")
        near, far = (f"ipc://{rig.folder}/{name}" for name in _names())
        between = f"tcp://{LOOPBACK}:{free_ports(1)[0]}"
        with contextlib.ExitStack() as stack:
            for inner, bind in ((far, True), (near, False)):
                command = worker("blocking_links:zmq_relay", inner=inner, outer=between, bind=bind)
                await_ready(stack.enter_context(running(command)))
            return _play(transport, job, {"endpoint": near}, {"endpoint": far})

    return pair


def dragon(rig: Rig, job: Job) -> Figures:
    if not DRAGON.exists():
        raise Unavailable(f"no Dragon in {DRAGON}: run `make bench`")
    where = {"meeting": str(rig.folder / _names()[0]), "size": job["sizes"][0]}
    ends = where | {"makes": True}, where | {"makes": False}
    return _play("dragon_link:run", job, *ends, {"PYTHONPATH": str(DRAGON)})


def nats(rig: Rig, job: Job) -> Figures:
    need_module("nats")
    leader, follower = _names()
    with _nats_servers(rig) as (near, far):
        return _play(
            "async_links:nats",
            job,
            {"url": near, "name": leader, "peer": follower},
            {"url": far, "name": follower, "peer": leader},
        )


@contextlib.contextmanager
def _nats_servers(rig: Rig) -> Iterator[list[str]]:
    program = need_program("nats-server", "nats-server")
    ports = free_ports(4)
    with contextlib.ExitStack() as stack:
        for port, route in zip(ports[:2], ports[2:], strict=True):
            routes = "" if route == ports[2] else f"routes: [nats://{LOOPBACK}:{ports[2]}]"
            settings = rig.folder / f"nats-{port}.conf"
            settings.write_text(
                f'listen: "{LOOPBACK}:{port}"\nmax_pending: 2GB\nlog_file: "{settings}.log"\n'
                f'cluster {{\n name: bench\n listen: "{LOOPBACK}:{route}"\n {routes}\n}}\n'
            )
            stack.enter_context(running([program, "-c", str(settings)]))
            await_listening(port)
            await_listening(route)
        yield [f"nats://{LOOPBACK}:{port}" for port in ports[:2]]


def mpi(nodes: int) -> Pair:
    def pair(rig: Rig, job: Job) -> Figures:
        where = {"over_tcp": nodes == 2}
        command = worker(
            "exchange:run", transport="blocking_links:mpi", where=where, job=job, leads=None
        )
        return under_mpiexec(command, ranks=2, nodes=nodes)

    return pair


def under_mpiexec(command: list[str], ranks: int, nodes: int) -> Figures:
    """Ranks that take each other for remote use libfabric, and otherwise shared memory."""
    need_module("mpi4py")
    launcher = MPICH / "bin/mpiexec.gforker"  # hydra would listen on every interface
    if not launcher.exists():
        raise Unavailable(f"no MPICH in {MPICH}: install micromamba, and run `make bench`")
    if ranks == nodes:
        placing = {"MPIR_CVAR_NOLOCAL": "1"}
    else:
        placing = {"MPIR_CVAR_NUM_CLIQUES": str(nodes), "MPIR_CVAR_CLIQUES_BY_BLOCK": "1"}
    text = output([str(launcher), "-n", str(ranks), *command], MPICH_ON_LOOPBACK | placing)
    if f"libfabric provider: tcp - {LOOPBACK}" not in text:
        raise Failed(f"the MPICH in {MPICH} did not open libfabric's tcp on loopback")
    return last_figures(text)


def fi_pingpong(rig: Rig, job: Job) -> Figures:
    """The floor: C on both ends, spinning on the provider that rml uses. It gives only a mean."""
    program = need_program("fi_pingpong", "libfabric-bin")
    version = tuple(map(int, re.findall(r"\d+", rig.cluster()[0].status()["libfabric"])))
    provider = "net" if version < (1, 18) else "tcp"
    (size,), (port,) = job["sizes"], free_ports(1)
    command = [program, "-p", provider, "-d", "lo", "-e", "rdm"]
    command += ["-S", str(size), "-I", str(PINGPONG_ROUNDS)]
    with running([*command, "-B", str(port)]):
        await_listening(port)
        heading, row = output([*command, "-P", str(port), LOOPBACK]).splitlines()[-2:]
    one_way = dict(zip(heading.split(), row.split(), strict=True))["usec/xfer"]
    return {"mean us": 2 * float(one_way)}


def bare_relay(rig: Rig, job: Job) -> Figures:
    """What the kernel and the copies cost on the way through two daemons."""
    program, (size,) = rig.folder / "relay", job["sizes"]
    if not program.exists():
        output([need_program("cc", "gcc"), "-O2", "-o", str(program), "bench/relay.c"])
    return figures([str(program), job["kind"], str(size), str(job["seconds"])])
