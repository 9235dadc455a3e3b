"""What a rank learns from `rml-cli run` or `rml.mpi`, and what it tells the former."""

import os
import sys

from rml import address, errors
from rml.client.core import arguments
from rml.client.core.operation import Operation
from rml.client.core.state import Life
from rml.client.mail.destination import Destination
from rml.client.mail.sending import Sender
from rml.formats import records

_IN_A_SPAWNED_CHILD = (
    "multiprocessing is running this module again in a child, which is no rank of the job; "
    "call world() under `if __name__ == '__main__':`"
)
_NO_WORLD = (
    "there is no world: start this program with rml-cli run, "
    "or under mpiexec or srun take the client from rml.mpi.connect(comm)"
)


def bystander_tag(rank: int) -> int:
    return 1 << 32 | rank


def waiting_tag(rank: int, restart: int) -> int:
    """A message with this tag says that `world` waits to be taken in; an empty one, no longer."""
    return restart << 33 | rank


class Launcher:
    def __init__(self, sender: Sender, life: Life) -> None:
        self._life = life
        self._sender = sender
        self._report: tuple[Destination, int] | None = None  # where to, and with which tag
        self._told = False
        self._waiting_tag = 0
        self.restart = 0  # how often this rank has been
        self.assigned: tuple[str, int, int] | None = None  # a world, in place of the job's

    def world(self) -> tuple[str, int, int]:
        """Its name and size, and our rank."""
        processes = sys.modules.get("multiprocessing.process")
        if processes and getattr(processes.current_process(), "_inheriting", False):
            raise errors.Error(_IN_A_SPAWNED_CHILD)
        if self.assigned is not None:
            return self.assigned
        try:
            name, size, rank = (os.environ[f"RML_{v}"] for v in ("WORLD", "WORLD_SIZE", "RANK"))
        except KeyError:
            raise errors.Error(_NO_WORLD) from None
        name = address.check_name(name, "group name")
        place = arguments.integer(int(rank), "RML_RANK")
        self.restart = arguments.integer(int(os.environ.get("RML_RESTART") or 0), "RML_RESTART")
        self._waiting_tag = waiting_tag(place, self.restart)
        if node := os.environ.get("RML_RUN_NODE"):
            run = Destination(address.check_node(node), name, records.MAIL, None)
            self._report = run, bystander_tag(place)
        return name, int(size), place

    def tell_of_waiting(self, seat: Operation) -> None:
        """If all the others end, a restarted copy would wait for ever."""
        if self._report and self.restart:
            self._sender.post(self._report[0], self._waiting_tag, b"waits")
            seat.when_done(self._tell_of_end_of_waiting)

    def _tell_of_end_of_waiting(self) -> None:
        if self._report and self._life.state.refusal is None:
            self._sender.post(self._report[0], self._waiting_tag, b"")

    def tell_of_broken_group(self) -> None:
        """If this copy fails now, another may be the cause."""
        if self._report and not self._told:
            self._told = True
            self._sender.post(*self._report, b"")
