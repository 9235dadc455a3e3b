"""The pool of multi-receive buffers.

A buffer is *posted* until it is *spent*: released, or too full for another frame. Where a provider
fills them in order, a frame in a later one shows that too. A spare is then posted at once.

Providers can release a buffer while an earlier message is still landing in it, so a spent one
becomes a *spare* only when it is released, covered by completions with no gap, and too full for
another frame to be landing at its end. A sender that died in mid-message leaves it spent until the
endpoint closes. A provider that pads always leaves gaps, and its release is taken at its word.
"""

from collections.abc import Sized
from contextlib import suppress

from rml.fragment.codec import Sink, Span
from rml.limits import IDLE_BUFFER_TIME, MAX_FRAME, RECEIVE_PATIENCE, SPARE_RECEIVE_BUFFERS
from rml.providers.memory import Buffer, Registrar
from rml.providers.operations import Operations
from rml.providers.pyfabric.calls import Calls
from rml.providers.pyfabric.library import AGAIN, FabricError
from rml.providers.pyfabric.objects import Access
from rml.providers.pyfabric.port import RELEASED
from rml.providers.quirks import Quirks

_UNKNOWN_SENDERS = 4  # those that we have not sent to yet


class ReceiveBuffer(Buffer):
    def __init__(self, registrar: Registrar, size: int) -> None:
        super().__init__(registrar, size, Access.RECEIVE)
        self.span = Span(self.view)
        self.operation = -1
        self.clear()

    def post(self, calls: Calls, multi: bool) -> int:
        return calls.receive(self.operation, self.span, self._descriptor(), multi)

    def clear(self) -> None:
        self.covered = 0  # bytes in completed messages
        self.end = 0  # of the furthest of them
        self.released = False
        self.spent_since: float | None = None


class ReceivePool:
    def __init__(
        self, operations: Operations, registrar: Registrar, count: int, size: int, quirks: Quirks
    ) -> None:
        self._operations = operations
        self._calls = operations.port.calls
        self._registrar = registrar
        self.sink: Sink | None = None
        self._by_operation: dict[int, ReceiveBuffer] = {}
        self._count = count
        self._size = size
        self._in_order, self._padded = not quirks.rotates, quirks.padding > 0
        self.last_start = size - MAX_FRAME - quirks.padding  # filled beyond this, it takes no more
        self.posted: list[ReceiveBuffer] = []  # the oldest first
        self._spent: list[ReceiveBuffer] = []
        self._spares: list[ReceiveBuffer] = []
        self.untidy = True  # `settle` has work to do
        self.posts = 0
        self.stuck = 0
        self._posts_seen = 0
        self._last_active = 0.0

    def fill(self) -> None:
        """Posts buffers until enough are, as far as the limit on their number allows."""
        while len(self.posted) < self._count:
            if not self._spares:
                if len(self.posted) + len(self._spent) >= self._count + SPARE_RECEIVE_BUFFERS:
                    return
                self._spares.append(self._new_buffer())
            buffer = self._spares[-1]
            result = buffer.post(self._calls, True)
            if result == AGAIN:
                return
            if result:
                raise FabricError("fi_recvmsg", self._operations.provider, result)
            self.posted.append(self._spares.pop())
            self.posts += 1

    def settle(self) -> None:
        """Recycles and replaces buffers. No frame in them may still be in use."""
        posted, overtaken = self.posted, False
        for index in range(len(posted) - 1, -1, -1):
            buffer = posted[index]
            if overtaken or buffer.released or buffer.end > self.last_start:
                self._spent.append(posted.pop(index))
            if buffer.end or buffer.released:
                overtaken = self._in_order
        for index in range(len(self._spent) - 1, -1, -1):
            buffer = self._spent[index]
            if buffer.released and (self._padded or buffer.covered == buffer.end > self.last_start):
                buffer.clear()
                self._spares.append(self._spent.pop(index))
        self.fill()
        self.untidy = len(posted) < self._count

    def maintain(self, now: float) -> bool:
        """True if so many buffers are stuck that the endpoint should be reopened."""
        for buffer in self._spent:
            if buffer.spent_since is None:
                buffer.spent_since = now
        since = [buffer.spent_since for buffer in self._spent if buffer.spent_since is not None]
        self.stuck = sum(now - each >= RECEIVE_PATIENCE for each in since)

        if self.posts != self._posts_seen:
            self._posts_seen, self._last_active = self.posts, now
        elif now - self._last_active >= IDLE_BUFFER_TIME:
            self._discard(self._spares)
        return self.stuck >= SPARE_RECEIVE_BUFFERS // 2

    def cancel(self) -> None:
        """Asks for the buffers back, so that no further frame starts to land."""
        for buffer in self.posted + self._spent:
            if not buffer.released:
                with suppress(FabricError):  # the provider may have used it up already
                    self._operations.port.cancel(buffer.operation)

    def reset(self) -> None:
        """The endpoint has closed, so the provider has let go of every buffer."""
        for buffers in self.posted, self._spent, self._spares:
            self._discard(buffers)
        self.untidy = True
        self.stuck = 0

    def _new_buffer(self) -> ReceiveBuffer:
        buffer = ReceiveBuffer(self._registrar, self._size)
        buffer.operation = self._operations.claim(None)
        self._by_operation[buffer.operation] = buffer
        return buffer

    def _discard(self, buffers: list[ReceiveBuffer]) -> None:
        for buffer in buffers:
            self._operations.release(buffer.operation)
            del self._by_operation[buffer.operation]
            buffer.close()
        buffers.clear()

    def deliver(self, frame: Span) -> None:
        assert self.sink is not None
        self.sink.take(frame)

    def completed(self, operation: int, start: int, length: int, status: int) -> bool:
        """False if the operation is not one of its own."""
        buffer = self.posted[0] if self.posted else None
        if buffer is None or buffer.operation != operation:
            buffer = self._by_operation.get(operation)
        if buffer is None:
            return False
        if status or buffer.released or start + length > self.last_start:
            self.untidy = True
        elif self._in_order and not self.untidy:
            self.untidy = buffer is not self.posted[0]
        if status & RELEASED:
            buffer.released = True
        if error := status & ~RELEASED:
            self._operations.failed("a receive", error)
        elif length:
            buffer.covered += length
            buffer.end = max(buffer.end, start + length)
            if 0 <= start <= self._size - length:
                self.deliver(buffer.span.select(start, length))
            else:
                self._operations.counters["errors"] += 1
        return True


class Nudger:
    """Wakes the senders that a provider left waiting when it ran out of buffers.

    Such a provider serves one of them for each receive posted, and does not show whether more
    wait. So once buffers have turned over, an extra receive is posted and cancelled again, once
    for every possible sender. It has room for a frame, in case one gets there first.
    """

    def __init__(self, operations: Operations, registrar: Registrar, pool: ReceivePool) -> None:
        self._operations = operations
        self._pool = pool
        self._buffer = ReceiveBuffer(registrar, MAX_FRAME)
        self._buffer.operation = operations.claim(self._completed)
        self._posted = False
        self._owed = 0
        self._posts_seen = 0

    def run(self, senders: Sized) -> None:
        if self._pool.posts != self._posts_seen:
            self._posts_seen = self._pool.posts
            self._owed = len(senders) + _UNKNOWN_SENDERS
        self._nudge()

    def reset(self) -> None:
        self._posted = False

    def _nudge(self) -> None:
        if self._posted or not self._owed:
            return
        if not self._buffer.post(self._pool._calls, False):
            self._posted = True
            self._owed -= 1
            self._operations.port.cancel(self._buffer.operation)

    def _completed(self, start: int, length: int, status: int) -> None:
        self._posted = False
        if not status:
            self._owed += 1
            self._pool.deliver(self._buffer.span.select(0, length))
        self._nudge()
