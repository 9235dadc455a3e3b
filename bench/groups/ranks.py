"""One rank's view of its group, the same for each library."""

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import rml


class Rank(NamedTuple):
    rank: int
    size: int
    # Given an array, the library's own call that sums it in place. gloo has no other form.
    summing: Callable[[np.ndarray], Callable[[], object]]
    # Likewise by name, given what the rank has and where its result goes, both as rows.
    others: dict[str, Callable[[np.ndarray, np.ndarray], Callable[[], object]]]


def of_rml(group: Any) -> Rank:
    others = {
        "allgather": lambda given, into: partial(group.allgather, given, into=into),
        "reduce_scatter": lambda given, into: partial(group.reduce_scatter, given, out=into),
        "alltoall": lambda given, into: partial(group.alltoall, given, into=into),
    }
    # A partial with a keyword, unlike the others' without, would build a dictionary for each call.
    return Rank(
        group.rank, group.size, lambda array: lambda: group.allreduce(array, out=array), others
    )


@contextlib.contextmanager
def rml_group(sockets: list[str], name: str, rank: int, size: int, direct: bool) -> Iterator[Any]:
    """Each node has a block of the ranks."""
    with rml.connect(socket=sockets[rank * len(sockets) // size]) as client:
        yield client.group(name, size, rank=rank, direct=direct)


def load_torch() -> Any:
    import torch

    torch.set_num_threads(1)
    return torch


@contextlib.contextmanager
def of_gloo(**meeting: Any) -> Iterator[Rank]:
    torch = load_torch()
    dist = torch.distributed
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", **meeting)

    def bind(call: Any, given: np.ndarray, into: np.ndarray) -> Callable[[], object]:
        return partial(call, torch.from_numpy(into), torch.from_numpy(given))

    yield Rank(
        dist.get_rank(),
        dist.get_world_size(),
        lambda array: partial(dist.all_reduce, torch.from_numpy(array)),
        {
            "allgather": partial(bind, dist.all_gather_single),
            "reduce_scatter": partial(bind, dist.reduce_scatter_single),
            "alltoall": partial(bind, dist.all_to_all_single),
        },
    )
    dist.destroy_process_group()


def of_mpi() -> Rank:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    return Rank(
        world.rank,
        world.size,
        lambda array: partial(world.Allreduce, MPI.IN_PLACE, [array, MPI.FLOAT], MPI.SUM),
        {
            "allgather": partial(partial, world.Allgather),
            "reduce_scatter": partial(partial, world.Reduce_scatter_block),
            "alltoall": partial(partial, world.Alltoall),
        },
    )
