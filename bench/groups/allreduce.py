"""Sums of float32 arrays, one after another. Rank 0 times batches, as `exchange` does."""

from functools import partial

import numpy as np

from bench.exchange import Figures
from bench.groups import ranks
from bench.groups.ranks import Rank
from bench.loads import together
from bench.timing import sustain

Sizes = dict[str, int]  # in bytes, by the name of the figure


def rml(
    sockets: list[str], name: str, count: int, direct: bool, sizes: Sizes, seconds: float
) -> Figures:
    def play(rank: int, _: object) -> Figures:
        with ranks.rml_group(sockets, name, rank, count, direct) as group:
            figures = _measure(ranks.of_rml(group), sizes, seconds)
            group.barrier()
            return figures

    return together([partial(play, rank) for rank in range(count)])[0]


def gloo(store: str, count: int, sizes: Sizes, seconds: float) -> Figures:
    def play(rank: int, _: object) -> Figures:
        with ranks.of_gloo(init_method=f"file://{store}", rank=rank, world_size=count) as me:
            return _measure(me, sizes, seconds)

    ranks.load_torch()  # once, before the ranks fork
    return together([partial(play, rank) for rank in range(count)])[0]


def mpi(sizes: Sizes, seconds: float) -> Figures | None:
    import psutil
    from mpi4py import MPI

    figures = _measure(ranks.of_mpi(), sizes, seconds)
    world = MPI.COMM_WORLD
    hosts = {each.raddr.ip for each in psutil.Process().net_connections() if each.raddr}
    hosts = hosts.union(*world.allgather(hosts))
    neighbours = world.Split_type(MPI.COMM_TYPE_SHARED).size
    if hosts != {"127.0.0.1"} or 2 * neighbours != world.size:
        raise RuntimeError(f"MPI has {neighbours} ranks on a node, and is connected to {hosts}")
    return figures or None


def _measure(me: Rank, sizes: Sizes, seconds: float) -> Figures:
    """Microseconds a call, at rank 0."""
    figures = {}
    for name, size in sizes.items():
        array = np.empty(size // 4, np.float32)
        _check(me, array)
        array.fill(0)  # which stays finite, however often it is summed
        if rate := _repeat(me, array, seconds):
            figures[name] = 1e6 / rate
        _check(me, array)
    return figures


def _repeat(me: Rank, array: np.ndarray, seconds: float) -> float | None:
    word = np.zeros(1, np.float32)
    sum_array, sum_word = me.summing(array), me.summing(word)

    def batch(count: int) -> int:
        """As many calls as rank 0 says."""
        word[0] = count
        sum_word()
        for _ in range(int(word[0])):
            sum_array()
        return int(word[0])

    if me.rank:
        while batch(0):
            pass
        return None
    rate = sustain(batch, seconds)
    batch(0)
    return rate


def _check(me: Rank, array: np.ndarray) -> None:
    pattern = np.resize(np.arange(1, 252, dtype=np.float32), array.size)
    np.multiply(pattern, me.rank + 1, out=array)
    me.summing(array)()
    if not np.array_equal(array, pattern * (me.size * (me.size + 1) // 2)):
        raise RuntimeError(f"rank {me.rank} got a wrong sum of {array.nbytes} bytes")
