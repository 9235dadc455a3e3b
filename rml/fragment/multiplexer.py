"""Chunks that wait for one link. Control goes first, and the senders take turns.

One that comes with a single small chunk does not wait for the turns of all who have more.
"""

from typing import Any, TypeAlias

from rml.fragment.codec import Chunk
from rml.fragment.fifo import Fifo
from rml.fragment.frame import SMALLEST_TAIL

Outbox: TypeAlias = "Fifo[Chunk]"  # one sender's chunks, which keep their order

_SMALL = 16 * 1024


class Sleeper:
    """It joins those that are `awake` when there may be something to send."""

    def __init__(self, awake: "Fifo[Any]") -> None:
        self.is_awake = False
        self._awake = awake

    def wake(self) -> None:
        if not self.is_awake:
            self.is_awake = True
            self._awake.push(self)


class Multiplexer:
    def __init__(self, owner: Sleeper) -> None:
        self.control: Outbox = Fifo()
        self.queued = 0  # bytes
        self._newcomers: Fifo[Outbox] = Fifo()
        self._turns: Fifo[Outbox] = Fifo()
        self._overtaken = False  # newcomers left no room in the last frame
        self._owner = owner

    def post(self, outbox: Outbox, chunk: Chunk) -> None:
        if not outbox.length and outbox is not self.control:
            (self._newcomers if chunk.size <= _SMALL else self._turns).push(outbox)
        outbox.push(chunk)
        self.queued += chunk.footprint()
        self._owner.wake()

    def take(self, capacity: int, control_only: bool) -> list[Chunk]:
        """The next chunks, as many as fit in `capacity` bytes."""
        chunks: list[Chunk] = []
        room = capacity
        while self.control.length:
            chunk = self.control.at(0)
            if chunk.footprint() > room:
                break
            room -= chunk.footprint()
            chunks.append(self.control.pop())
        # Nothing overtakes control: a flow's first call may depend on it.
        if not (self.control.length or control_only):
            if not self._overtaken:
                room = self._serve_newcomers(chunks, room)
            left = self._serve_in_turn(chunks, room)
            self._overtaken = left == room and self._turns.length > 0 and room < capacity
            room = left if _ends_in_a_tail(chunks) else self._serve_newcomers(chunks, left)
        self.queued -= capacity - room
        return chunks

    def _serve_newcomers(self, chunks: list[Chunk], room: int) -> int:
        """Each may send as much as one small chunk, and then waits for its turn."""
        while self._newcomers.length:
            outbox, share = self._newcomers.at(0), _SMALL
            chunk = outbox.at(0)
            if chunk.footprint() > room:
                break
            self._newcomers.pop()
            while chunk.size <= share and chunk.footprint() <= room:
                room -= chunk.footprint()
                share -= chunk.footprint()
                chunks.append(outbox.pop())
                if not outbox.length:
                    break
                chunk = outbox.at(0)
            else:
                self._turns.push(outbox)
        return room

    def _serve_in_turn(self, chunks: list[Chunk], room: int) -> int:
        while self._turns.length:
            outbox = self._turns.at(0)
            chunk = outbox.at(0)
            if chunk.footprint() + self._companion(outbox, chunks) > room:
                break
            room -= chunk.footprint()
            self._turns.pop()
            chunks.append(outbox.pop())
            if outbox.length:
                self._turns.push(outbox)
        return room

    def _companion(self, outbox: Outbox, chunks: list[Chunk]) -> int:
        """The room for the next chunk but one, if the next alone would only spoil a tail."""
        first, second = outbox.at(0), outbox.at(1) if outbox.length > 1 else None
        if second is None or first.size >= SMALLEST_TAIL or not _ends_in_a_tail(chunks):
            return 0
        return second.footprint()


def _ends_in_a_tail(chunks: list[Chunk]) -> bool:
    last = chunks[-1] if chunks else None
    return last is not None and last.size >= SMALLEST_TAIL
