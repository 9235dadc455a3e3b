"""Collectives on float32 arrays, one after another. Rank 0 times batches, as `exchange` does."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bench.exchange import Figures
from bench.groups import ranks
from bench.groups.ranks import Rank
from bench.loads import together
from bench.timing import sustain

Job = dict[str, tuple[str, int]]  # a call and the bytes of its array, by the name of the figure


def rml(
    sockets: list[str], name: str, count: int, direct: bool, job: Job, seconds: float
) -> Figures:
    def play(rank: int, _: object) -> Figures:
        with ranks.rml_group(sockets, name, rank, count, direct) as group:
            figures = _measure(ranks.of_rml(group), job, seconds)
            group.barrier()
            return figures

    return together([partial(play, rank) for rank in range(count)])[0]


def gloo(store: str, count: int, job: Job, seconds: float) -> Figures:
    def play(rank: int, _: object) -> Figures:
        with ranks.of_gloo(init_method=f"file://{store}", rank=rank, world_size=count) as me:
            return _measure(me, job, seconds)

    ranks.load_torch()  # once, before the ranks fork
    return together([partial(play, rank) for rank in range(count)])[0]


def mpi(job: Job, seconds: float) -> Figures | None:
    import psutil
    from mpi4py import MPI

    figures = _measure(ranks.of_mpi(), job, seconds)
    world = MPI.COMM_WORLD
    hosts = {each.raddr.ip for each in psutil.Process().net_connections() if each.raddr}
    hosts = hosts.union(*world.allgather(hosts))
    neighbours = world.Split_type(MPI.COMM_TYPE_SHARED).size
    if hosts != {"127.0.0.1"} or 2 * neighbours != world.size:
        raise RuntimeError(f"MPI has {neighbours} ranks on a node, and is connected to {hosts}")
    return figures or None


def _measure(me: Rank, job: Job, seconds: float) -> Figures:
    """Microseconds a call, at rank 0."""
    figures = {}
    for name, (kind, size) in job.items():
        given, into = np.empty((2, size // 4), np.float32)
        call = me.summing(given) if kind == "allreduce" else _bind(me, kind, given, into)
        _check(me, kind, call, given, into)
        given.fill(0)  # which stays finite, however often it is summed
        if rate := _repeat(me, call, seconds):
            figures[name] = 1e6 / rate
        _check(me, kind, call, given, into)
    return figures


def _bind(me: Rank, kind: str, given: np.ndarray, into: np.ndarray) -> Callable[[], object]:
    given, into = given.reshape(me.size, -1), into.reshape(me.size, -1)
    if kind == "allgather":
        return me.others[kind](given[:1], into)
    return me.others[kind](given, into[:1] if kind == "reduce_scatter" else into)


def _repeat(me: Rank, call: Callable[[], object], seconds: float) -> float | None:
    word = np.zeros(1, np.float32)
    sum_word = me.summing(word)

    def batch(count: int) -> int:
        """As many calls as rank 0 says."""
        word[0] = count
        sum_word()
        for _ in range(int(word[0])):
            call()
        return int(word[0])

    if me.rank:
        while batch(0):
            pass
        return None
    rate = sustain(batch, seconds)
    batch(0)
    return rate


def _check(
    me: Rank, kind: str, call: Callable[[], object], given: np.ndarray, into: np.ndarray
) -> None:
    pattern = np.resize(np.arange(1, 252, dtype=np.float32), given.size)
    np.multiply(pattern, me.rank + 1, out=given)
    into.fill(0)
    call()
    factors = np.arange(1, me.size + 1)
    if kind == "allreduce":
        got, wanted = given, pattern * factors.sum()
    else:
        row = pattern.reshape(me.size, -1)[0 if kind == "allgather" else me.rank]
        wanted = np.outer(factors.sum() if kind == "reduce_scatter" else factors, row).ravel()
        got = into[: wanted.size]
    if not np.array_equal(got, wanted):
        raise RuntimeError(f"rank {me.rank} got a wrong {kind} of {given.nbytes} bytes")
