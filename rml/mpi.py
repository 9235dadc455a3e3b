"""rml in a program that mpiexec or srun has started."""

import functools
import os
from typing import TYPE_CHECKING

import rml
from rml.bootstrap import patience
from rml.client.core import arguments
from rml.errors import SetupError
from rml.launch import embedded
from rml.limits import MPI_TIMEOUT

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["connect"]

_STEPS = 32  # of a barrier, at most

_started: dict[str, embedded.Daemons] = {}  # by job; held until this process ends
os.register_at_fork(after_in_child=_started.clear)


def connect(
    comm: "MPI.Intracomm", name: str | None = None, *, timeout: float = MPI_TIMEOUT
) -> rml.Client:
    """A client whose `world()` has the ranks of `comm`, all of which must call this.

    It starts a daemon on each node, unless they all have one from an earlier call.
    `timeout` limits each wait for the other ranks.
    """
    from mpi4py import MPI

    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"connect takes a communicator such as MPI.COMM_WORLD, not {comm!r:.80}")
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise SetupError("MPI is not running", "call connect between MPI.Init and MPI.Finalize")
    if comm == MPI.COMM_NULL or comm.Is_inter():
        raise ValueError("connect takes a communicator of one group that has this rank in it")
    allgather = functools.partial(_allgather, comm, arguments.seconds(timeout))
    rank, size = comm.Get_rank(), comm.Get_size()
    _, socket = embedded.find_or_start(rank, size, allgather, _started)
    world = allgather("" if rank else f"mpi-{os.urandom(8).hex()}")[0]
    client = rml.connect(name, socket)
    client._engine.groups._post.launcher.assigned = world, size, rank
    return client


def _allgather(comm: "MPI.Intracomm", timeout: float, value: str) -> list[str]:
    """MPI's own wait has no limit, heeds no Ctrl-C, and spins on cores that the daemons need."""
    arrival = comm.Ibarrier()
    # Each test moves the barrier on by one step.
    if not any(arrival.Test() for _ in patience.polls(timeout) for _ in range(_STEPS)):
        raise SetupError(
            f"timed out after {timeout:g} s waiting for the communicator's other ranks",
            "have all of them call rml.mpi.connect, or raise its timeout",
        )
    return list(comm.allgather(value))
