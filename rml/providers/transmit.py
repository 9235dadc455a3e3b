"""Transmit slots: a fixed number of buffers for large frames, shared by all destinations."""

from rml.fragment.codec import Chunk, Draft
from rml.fragment.frame import INTACT
from rml.fragment.transmitter import NO_SLOT, Transmitter
from rml.limits import (
    BUFFERS_PER_SLOT,
    IDLE_BUFFER_TIME,
    MAX_FRAME,
    SEND_PATIENCE,
    SET_ASIDE_BUFFERS,
    SMALL_FRAME,
)
from rml.providers.destinations import Destination
from rml.providers.memory import Buffer, Registrar
from rml.providers.operations import Operations
from rml.providers.pyfabric.library import AGAIN, FabricError
from rml.providers.pyfabric.objects import Access


class TransmitBuffer(Buffer):
    def __init__(self, registrar: Registrar) -> None:
        super().__init__(registrar, MAX_FRAME, Access.SEND)
        self.operation = -1
        self.slot = NO_SLOT  # so also once it is set aside
        self.noticed: float | None = None  # when `maintain` first saw this send
        self.draft = Draft(self.view)
        self.destination: Destination | None = None  # while it is being sent
        self.tail: Chunk | None = None  # keeps it mapped while the provider reads it


class TransmitPool(Transmitter):
    """A slot is a right to BUFFERS_PER_SLOT buffers, which are made on demand and reused warm."""

    def __init__(self, operations: Operations, registrar: Registrar, slots: int) -> None:
        self._operations = operations
        self._registrar = registrar
        self.in_flight = [0] * slots
        self.sending = 0  # the sum of those
        self._free: list[TransmitBuffer] = []
        self._calls = operations.port.calls
        self._buffers: dict[int, TransmitBuffer] = {}  # by operation
        self._blocked: set[Destination] = set()
        self._quarantine: list[TransmitBuffer] = []
        self._active = False
        self._last_active = 0.0

    @property
    def set_aside(self) -> int:
        return len(self._buffers) - len(self._free) - self.sending

    def _sending(self) -> list[tuple[TransmitBuffer, Destination]]:
        return [(each, each.destination) for each in self._buffers.values() if each.destination]

    def send_small(self, to: Destination, frame: bytes) -> bool:
        destination = to
        result = self._calls.send_small(destination.peer_address, frame)
        if not result:
            return True
        if len(frame) > SMALL_FRAME:
            raise ValueError(f"a small frame holds at most {SMALL_FRAME} bytes")
        if result != AGAIN:
            self._operations.failed("fi_send", result, destination)
        return False

    def slot_ready(self, slot: int) -> bool:
        busy = self.in_flight[slot]
        return busy < BUFFERS_PER_SLOT

    def draft(self, slot: int, to: Destination) -> Draft | None:
        destination = to
        if not self.slot_ready(slot) or destination.blocked or destination.forgotten:
            return None
        if not self._free and not self._add_buffer(destination):
            return None
        buffer = self._free[-1]
        return buffer.draft.clear()

    def send_draft(self, slot: int, to: Destination, tail: Chunk | None, tail_at: int) -> bool:
        destination, buffer = to, self._free[-1]
        draft, peer = buffer.draft, destination.peer_address
        if tail is not None and not 0 <= tail_at <= draft.size <= MAX_FRAME - tail.size:
            raise ValueError(f"a frame holds at most {MAX_FRAME} bytes, its tail included")
        descriptor = buffer._descriptor()
        result = self._calls.send(buffer.operation, peer, draft, descriptor, tail, tail_at)
        if result:
            if result != AGAIN:
                self._operations.failed("fi_send", result, destination)
            return False
        self._free.pop()
        buffer.slot, buffer.noticed = slot, None
        buffer.destination, buffer.tail = destination, tail
        self._count(slot, 1)
        destination.operations += 1
        self._active = True
        return True

    def _count(self, slot: int, change: int) -> None:
        busy = self.in_flight[slot]
        self.in_flight[slot] = busy + change
        self.sending += change

    def void_tails(self, destination: Destination) -> None:
        for buffer, to in self._sending():
            if to is destination and buffer.tail is not None:
                buffer.draft.blank_end(len(INTACT))

    def maintain(self, now: float) -> bool:
        """True if so many buffers are stuck that the endpoint should be reopened."""
        for buffer, destination in self._sending():
            if buffer.noticed is None:
                buffer.noticed = now
            elif buffer.slot != NO_SLOT and now - buffer.noticed >= SEND_PATIENCE:
                self._count(buffer.slot, -1)
                buffer.slot = NO_SLOT
                self._block(destination, now)

        # rxm never completes a send that was cut off, even if the peer comes back. So a blocked
        # destination gets another try, and waits longer for each buffer that it has cost.
        for destination in [each for each in self._blocked if now >= each.blocked_until]:
            self._unblock(destination)

        if self._active:
            self._active, self._last_active = False, now
        elif now - self._last_active >= IDLE_BUFFER_TIME:
            self._discard_free()
        return self.set_aside > SET_ASIDE_BUFFERS

    def reset(self) -> None:
        """The endpoint has closed, so the provider has let go of every buffer."""
        # But rxm forgets to withdraw the key of an unfinished send, so its addresses stay blank.
        for buffer, _ in self._sending():
            buffer.blank()
            buffer.destination = buffer.tail = None
            self._quarantine.append(buffer)
            self._free.append(buffer)
        self._blocked.clear()
        self.in_flight[:], self.sending = [0] * len(self.in_flight), 0
        self._discard_free()

    def _block(self, destination: Destination, now: float) -> None:
        destination.set_aside += 1
        destination.blocked = True
        destination.blocked_until = now + 2 * SEND_PATIENCE * destination.set_aside
        self._blocked.add(destination)

    def _unblock(self, destination: Destination) -> None:
        destination.blocked = False
        self._blocked.discard(destination)

    def _add_buffer(self, destination: Destination) -> bool:
        if self.set_aside > SET_ASIDE_BUFFERS:
            return False
        try:
            buffer = TransmitBuffer(self._registrar)
        except (FabricError, OSError) as error:
            self._operations.counters["errors"] += 1
            destination.last_error = f"no memory for a transmit buffer: {error}"
            return False
        buffer.operation = self._operations.claim(None)
        self._buffers[buffer.operation] = buffer
        self._free.append(buffer)
        return True

    def _discard_free(self) -> None:
        for buffer in self._free:
            self._operations.release(buffer.operation)
            del self._buffers[buffer.operation]
            buffer.close()
        self._free.clear()

    def completed(self, operation: int, status: int) -> bool:
        """False if the operation is not one of its own."""
        buffer = self._buffers.get(operation)
        if buffer is None:
            return False
        destination, buffer.destination = buffer.destination, None
        if status:
            self._operations.failed("a send", status, destination)
        if destination is None:  # rxm can report one failure twice
            return True
        destination.operations -= 1
        buffer.tail = None
        if buffer.slot != NO_SLOT:
            self._count(buffer.slot, -1)
        else:
            destination.set_aside -= 1
            if not destination.set_aside:
                self._unblock(destination)
        self._free.append(buffer)
        return True
