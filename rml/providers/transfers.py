"""RMA reads and writes in flight."""

from collections.abc import Callable

from rml.fragment.codec import Span
from rml.limits import TRANSFERS_IN_FLIGHT
from rml.providers.destinations import Destination
from rml.providers.memory import Registrar, Registration
from rml.providers.operations import Operations
from rml.providers.pyfabric.library import AGAIN, FabricError
from rml.providers.pyfabric.objects import Access
from rml.providers.pyfabric.port import CANCELLED

Done = Callable[[str | None], None]

_READ, _WRITE = Access.READ, Access.WRITE  # an enum's members are slow to look up


class _Transfer:
    destination: Destination
    done: Done
    writing: bool
    memory: Span | None  # keeps it mapped
    registration: Registration | None
    problem: str | None  # why it never started


class Transfers:
    def __init__(self, operations: Operations, registrar: Registrar) -> None:
        self._operations = operations
        self._calls = operations.port.calls
        self._registrar = registrar
        self._in_flight: dict[int, _Transfer] = {}

    def __len__(self) -> int:
        return len(self._in_flight)

    def start(
        self,
        writing: bool,
        destination: Destination,
        local: memoryview,
        key: int,
        remote: int,
        done: Done,
    ) -> bool:
        if local.readonly and not writing:
            raise ValueError("cannot read into read-only memory")
        if len(self._in_flight) >= TRANSFERS_IN_FLIGHT:
            return False
        memory, transfer = Span(local), _Transfer.__new__(_Transfer)
        transfer.destination, transfer.done, transfer.writing = destination, done, writing
        transfer.memory, transfer.registration = memory, None
        transfer.problem = "the peer has been given up" if destination.forgotten else None
        if self._registrar.registers_local and memory.size and not transfer.problem:
            try:
                access = _WRITE if writing else _READ
                transfer.registration = self._registrar.cover(memory, access)
            except FabricError as error:
                transfer.problem = str(error)

        number, peer, result = self._operations.claim(None), destination.peer_address, CANCELLED
        descriptor = 0 if transfer.registration is None else transfer.registration.descriptor
        if not transfer.problem:
            result = self._calls.transfer(number, peer, memory, descriptor, key, remote, writing)
        self._in_flight[number] = transfer
        destination.operations += 1
        if result == AGAIN:
            self._finish(number)
        elif result:
            self._operations.port.fail(number, result)
        return result != AGAIN

    def only_abandoned(self) -> bool:
        """Whether some wait on forgotten peers, and a reopening would fail no others."""
        transfers = self._in_flight.values()
        return bool(transfers) and all(each.destination.forgotten for each in transfers)

    def take_all(self) -> list[Done]:
        """The endpoint has closed. Returns the callbacks that are still to be told."""
        return [self._finish(number).done for number in list(self._in_flight)]

    def _finish(self, number: int) -> _Transfer:
        transfer = self._in_flight.pop(number)
        self._operations.release(number)
        transfer.destination.operations -= 1
        if transfer.registration is not None:
            transfer.registration.close()
        transfer.memory = None  # the callback may want to unmap the memory
        return transfer

    def completed(self, number: int, status: int) -> bool:
        """False if the operation is not one of its own."""
        if number not in self._in_flight:
            return False
        transfer = self._finish(number)
        call = "fi_writemsg" if transfer.writing else "fi_readmsg"
        error = self._operations.failed(call, status) if status else None
        transfer.done(transfer.problem or error)
        return True
