"""Chunks that wait for one link. Their senders take turns, and control goes first."""

from collections import deque
from collections.abc import Callable

from rml.fragment.frame import CHUNK, Chunk

Outbox = deque[Chunk]  # one sender's chunks, which keep their order

_OVERHEAD = CHUNK.size + 7


class Multiplexer:
    def __init__(self, wake: Callable[[], object]) -> None:
        self.control: Outbox = deque()
        self.queued = 0  # bytes, rounded up
        self._turns: deque[Outbox] = deque()
        self._wake = wake

    def post(self, outbox: Outbox, chunk: Chunk) -> None:
        if not outbox and outbox is not self.control:
            self._turns.append(outbox)
        outbox.append(chunk)
        self.queued += len(chunk[3]) + _OVERHEAD
        self._wake()

    def take(self, capacity: int, control_only: bool = False) -> list[Chunk]:
        """The next chunks, as many as fit in `capacity` bytes."""
        chunks = []
        room, control, turns = capacity, self.control, self._turns
        while control and len(control[0][3]) + _OVERHEAD <= room:
            chunks.append(control.popleft())
            room -= len(chunks[-1][3]) + _OVERHEAD
        # Nothing overtakes control: a flow's first call may depend on it.
        while turns and not control and not control_only:
            size = len(turns[0][0][3]) + _OVERHEAD
            if size > room:
                break
            room -= size
            outbox = turns.popleft()
            chunks.append(outbox.popleft())
            if outbox:
                turns.append(outbox)
        self.queued -= capacity - room
        return chunks
