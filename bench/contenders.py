"""Things that can be measured. A contender is called once a round, and returns named figures."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bench import pairs
from bench.rig import (
    Figures,
    Rig,
    Unavailable,
    await_ready,
    figures,
    need_module,
    output,
    running,
    worker,
)

Contender = Callable[[Rig], Figures]

MIB = 1 << 20
CROWD_RATE = 3_000_000  # messages for each second that a measurement should last
IDLE_SETTLING, IDLE_SECONDS = 2.0, 2.0

STARTUP = """
import sys, time
start = time.perf_counter()
import rml
with rml.connect(socket=sys.argv[1]):
    print(time.perf_counter() - start)
"""


def exchange(
    pair: pairs.Pair, kind: str, sizes: Sequence[int], stretch: float = 1, **job: Any
) -> Contender:
    """`stretch` scales the time spent on each size."""
    return lambda rig: pair(
        rig, {"kind": kind, "sizes": sizes, "seconds": rig.seconds * stretch, **job}
    )


def beside_busy_cores(contender: Contender) -> Contender:
    def measure(rig: Rig) -> Figures:
        rig.cluster()
        with contextlib.ExitStack() as stack:
            for _ in os.sched_getaffinity(0):
                await_ready(stack.enter_context(running(worker("loads:spin"))))
            return contender(rig)

    return measure


def beside_idle_clients(count: int, *contenders: Contender) -> Contender:
    def measure(rig: Rig) -> Figures:
        node = rig.cluster()[0]
        with running(worker("loads:sit_idle", socket=node.socket, count=count)) as idlers:
            await_ready(idlers)
            results = {key: value for each in contenders for key, value in each(rig).items()}
        while node.status()["clients"] > 1:  # their leaving must not slow the next contender
            time.sleep(0.05)
        return results

    return measure


def side_by_side(columns: dict[str, tuple[Contender, str]]) -> Contender:
    """By the name that it is given here, one figure of each contender."""
    return lambda rig: {name: each(rig)[figure] for name, (each, figure) in columns.items()}


def load(function: str, sealed: bool = False, **arguments: Any) -> Contender:
    def measure(rig: Rig) -> Figures:
        sockets = list(rig.sealed_or_clear(2, sealed).sockets)
        return figures(worker(function, sockets=sockets, **arguments))

    return measure


def transfers(
    size: int, depth: int, get: bool = False, stretch: float = 1, sealed: bool = False
) -> Contender:
    return lambda rig: load(
        "loads:transfers", sealed, size=size, depth=depth, get=get, seconds=rig.seconds * stretch
    )(rig)


def crowd(senders: int, sinks: int) -> Contender:
    def measure(rig: Rig) -> Figures:
        node, total = rig.cluster()[1].name, int(CROWD_RATE * rig.seconds)
        return load("loads:crowd", node=node, senders=senders, sinks=sinks, total=total)(rig)

    return measure


def collectives(nodes: int, of: int) -> Contender:
    return lambda rig: figures(
        worker("loads:collectives", sockets=list(rig.cluster(of).sockets)[:nodes])
    )


def shares(peers: int, slots: int) -> Contender:
    def measure(rig: Rig) -> Figures:
        hub, *others = rig.cluster(peers + 1, transmit_slots=slots)
        sockets = {node.name: node.socket for node in others}
        return figures(
            worker("loads:shares", socket=hub.socket, peers=sockets, seconds=rig.seconds * 5)
        )

    return measure


def dask(protocol: str) -> Contender:
    def measure(rig: Rig) -> Figures:
        need_module("distributed")
        command = worker("dask_load:run", protocol=protocol, sockets=list(rig.cluster().sockets))
        quiet = {"DASK_LOGGING__DISTRIBUTED": "error", "DASK_TEMPORARY_DIRECTORY": str(rig.folder)}
        return figures(command, quiet)

    return measure


def idle(rig: Rig) -> Figures:
    """The worse of two daemons after small and large messages, and a client blocked in recv."""
    exchange(pairs.rml(), "sweep", [64, MIB, 64 * MIB], 0.25)(rig)
    daemons = [node.pid for node in rig.cluster()]
    with running(worker("loads:block_in_recv", socket=rig.cluster()[0].socket)) as client:
        await_ready(client)
        time.sleep(IDLE_SETTLING)
        before = {pid: _cpu_seconds(pid) for pid in (*daemons, client.pid)}
        time.sleep(IDLE_SECONDS)
        used = {pid: (_cpu_seconds(pid) - t) / IDLE_SECONDS * 100 for pid, t in before.items()}
    return {
        "daemon CPU %": max(used[pid] for pid in daemons),
        "daemon MB": max(map(_resident_bytes, daemons)) / 1e6,
        "blocked recv CPU %": used[client.pid],
    }


def _cpu_seconds(pid: int) -> float:
    """From the scheduler's nanoseconds: the usual ticks are too coarse for parts of a percent."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    nanoseconds = [int(thread.read_text().split()[0]) for thread in threads]
    if not nanoseconds:
        raise Unavailable("this kernel has no /proc/PID/schedstat")
    return sum(nanoseconds) / 1e9


def _resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def startup(rig: Rig) -> Figures:
    return {"ms": float(output([sys.executable, "-c", STARTUP, rig.cluster()[0].socket])) * 1e3}
