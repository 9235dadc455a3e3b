"""RMA reads and writes in flight."""

from collections.abc import Callable
from dataclasses import dataclass

from rml.limits import TRANSFERS_IN_FLIGHT
from rml.providers.destinations import Destination
from rml.providers.memory import Registrar, Registration
from rml.providers.operations import Operations
from rml.providers.pyfabric.library import AGAIN, CData, FabricError
from rml.providers.pyfabric.objects import Access
from rml.providers.pyfabric.port import CANCELLED, NO_DESCRIPTOR, pointer_to

Done = Callable[[str | None], None]


@dataclass(slots=True)
class _Transfer:
    destination: Destination
    done: Done
    writing: bool
    pointer: CData  # keeps the memory alive
    registration: Registration | None
    problem: str | None  # why it never started


class Transfers:
    def __init__(self, operations: Operations, registrar: Registrar) -> None:
        self._operations = operations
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
        if not (0 <= key < 1 << 64 and 0 <= remote < 1 << 64):
            raise ValueError("a key and a remote address are unsigned 64-bit numbers")
        if len(self._in_flight) >= TRANSFERS_IN_FLIGHT:
            return False
        operations, pointer = self._operations, pointer_to(local)
        problem = "the peer has been given up" if destination.forgotten else None
        registration = None
        if self._registrar.registers_local and len(pointer) and not problem:
            try:
                access = Access.WRITE if writing else Access.READ
                registration = Registration(self._registrar, local, access)
            except FabricError as error:
                problem = str(error)

        number = operations.claim_numbered(self._completed)
        descriptor = registration.descriptor if registration else NO_DESCRIPTOR
        result = CANCELLED
        if not problem:
            result = operations.port.transfer(
                number, destination.peer, pointer, len(pointer), descriptor, key, remote, writing
            )
        if result == AGAIN:
            operations.release(number)
            if registration:
                registration.close()
            return False
        self._in_flight[number] = _Transfer(
            destination, done, writing, pointer, registration, problem
        )
        destination.operations += 1
        if result:
            operations.port.fail(number, result)
        return True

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
        if transfer.registration:
            transfer.registration.close()
        transfer.pointer = None  # the callback may want to unmap the memory
        return transfer

    def _completed(self, number: int, start: int, length: int, status: int) -> None:
        transfer = self._finish(number)
        call = "fi_writemsg" if transfer.writing else "fi_readmsg"
        error = self._operations.failed(call, status) if status else None
        transfer.done(transfer.problem or error)
