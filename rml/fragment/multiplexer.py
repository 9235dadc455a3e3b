"""Chunks that wait for one link. Control goes first, and the senders take turns.

One that comes with a single small chunk does not wait for the turns of all who have more.
"""

from collections import deque
from collections.abc import Callable

from rml.fragment.codec import Chunk

Outbox = deque[Chunk]  # one sender's chunks, which keep their order

_SMALL = 16 * 1024


class Multiplexer:
    def __init__(self, wake: Callable[[], object]) -> None:
        self.control: Outbox = deque()
        self.queued = 0  # bytes
        self._newcomers: deque[Outbox] = deque()
        self._turns: deque[Outbox] = deque()
        self._overtaken = False  # newcomers left no room in the last frame
        self._wake = wake

    def post(self, outbox: Outbox, chunk: Chunk) -> None:
        if not outbox and outbox is not self.control:
            (self._newcomers if chunk.size <= _SMALL else self._turns).append(outbox)
        outbox.append(chunk)
        self.queued += chunk.footprint()
        self._wake()

    def take(self, capacity: int, control_only: bool) -> list[Chunk]:
        """The next chunks, as many as fit in `capacity` bytes."""
        chunks: list[Chunk] = []
        room = capacity
        while self.control:
            chunk = self.control[0]
            if chunk.footprint() > room:
                break
            room -= chunk.footprint()
            chunks.append(self.control.popleft())
        # Nothing overtakes control: a flow's first call may depend on it.
        if not (self.control or control_only):
            if not self._overtaken:
                room = self._serve_newcomers(chunks, room)
            left = self._serve_in_turn(chunks, room)
            self._overtaken = left == room and bool(chunks) and bool(self._turns)
            room = self._serve_newcomers(chunks, left)
        self.queued -= capacity - room
        return chunks

    def _serve_newcomers(self, chunks: list[Chunk], room: int) -> int:
        """Each may send as much as one small chunk, and then waits for its turn."""
        while self._newcomers:
            outbox, share = self._newcomers[0], _SMALL
            chunk = outbox[0]
            if chunk.footprint() > room:
                break
            self._newcomers.popleft()
            while chunk.size <= share and chunk.footprint() <= room:
                room -= chunk.footprint()
                share -= chunk.footprint()
                chunks.append(outbox.popleft())
                if not outbox:
                    break
                chunk = outbox[0]
            else:
                self._turns.append(outbox)
        return room

    def _serve_in_turn(self, chunks: list[Chunk], room: int) -> int:
        while self._turns:
            outbox = self._turns[0]
            chunk = outbox[0]
            if chunk.footprint() > room:
                break
            room -= chunk.footprint()
            chunks.append(self._turns.popleft().popleft())
            if outbox:
                self._turns.append(outbox)
        return room
