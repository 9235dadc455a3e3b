"""Where the pieces of large messages wait: in memory that the mailbox's client can read."""

import logging
from collections.abc import MutableSequence
from typing import Protocol

from rml.formats.extents import Extents, whole_pages
from rml.formats.records import Bytes
from rml.fragment.codec import Chunk, Span
from rml.limits import PAGE

log = logging.getLogger(__name__)


class Shared(Protocol):
    """The memory of an arena, which is mapped as far as it is needed."""

    size: int
    view: memoryview

    def reach(self, end: int) -> None: ...
    def shrink(self, needed: int) -> None: ...
    def discard(self, offset: int, size: int) -> None: ...


class Piece:
    """It begins with one hold, which passes from the flow to the message. A transfer into it takes
    another. Its pages are free again when the last is released."""

    def __init__(self, memory: Bytes | bytearray) -> None:
        whole = Span(memory)
        self._place(whole, None, 0, whole.size)

    def _place(self, own: Span | None, arena: "Arena | None", offset: int, size: int) -> "Piece":
        self._own = own
        self.arena = arena
        self.offset = offset
        self.size = size
        self._holds = 1
        return self

    @staticmethod
    def private(size: int) -> "Piece":
        return Piece(bytearray(size))

    def _memory(self) -> Span:
        """An arena's moves as it grows and shrinks."""
        memory = self._own if self.arena is None else self.arena.memory
        assert memory is not None
        return memory

    @property
    def view(self) -> memoryview:
        return self._memory().view(self.offset, self.offset + self.size)

    def write(self, start: int, chunk: Chunk, position: int) -> None:
        self._memory().write(self.offset + start, chunk, position)

    def hold(self) -> "Piece":
        assert self._holds
        self._holds += 1
        return self

    def release(self) -> None:
        assert self._holds
        self._holds -= 1
        if not self._holds and self.arena is not None:
            self.arena.give_back(self.offset, self.size)

    def forsake(self) -> None:
        """Its client has gone, but may still be reading it. The pages end with their mappings."""
        if self.arena is not None:
            self.arena.held -= self.size
        self._own, self.arena = self._memory(), None

    def can_cut(self, size: int) -> bool:
        return size == self.size or (size < self.size and not size % PAGE)

    def cut(self, size: int) -> "Piece":
        """Its first bytes become a piece of their own."""
        assert self._holds == 1 and size < self.size
        first = Piece.__new__(Piece)
        first._place(self._own, self.arena, self.offset, size)
        self.offset, self.size = self.offset + size, self.size - size
        return first

    def leave_arena(self) -> "Piece":
        """A copy, to which the caller's hold passes."""
        if self.arena is None:
            return self
        copy = Piece(bytes(self.view))
        self.release()
        return copy


class Arena:
    def __init__(self, shared: Shared) -> None:
        self.held = 0  # bytes
        self.overdue = 0  # of those, what a flow has waited for in vain
        self.memory = Span(shared.view)
        self._shared = shared
        self._extents = Extents(shared.size)
        self._retired = False

    @property
    def touched(self) -> bool:
        return self._extents.touched > 0

    def warm(self) -> int:
        """About so many bytes are free, and need no fresh pages."""
        return self._extents.touched - self.held

    def give_back(self, offset: int, size: int) -> None:
        self.held -= size
        self.overdue = max(self.overdue - size, 0)
        if self._retired:
            self._shared.discard(offset, whole_pages(size))
        else:
            self._extents.release(offset, size)

    def allocate(self, size: int) -> Piece | None:
        offset = self._extents.allocate(size)
        if offset is None:
            return None
        start = offset
        if start + size > self.memory.size and not self._reach(start + whole_pages(size)):
            self._extents.release(start, size)
            return None
        self.held += size
        piece = Piece.__new__(Piece)
        return piece._place(None, self, start, size)

    def _reach(self, end: int) -> bool:
        try:
            self._shared.reach(end)
        except MemoryError as error:
            log.warning("mail is held up, as the daemon %s", error)
            return False
        self.memory = Span(self._shared.view)
        return True

    def adopt(self, pieces: list[Piece]) -> list[Piece] | None:
        """The same bytes, all in this arena, split further where its free pages are scattered.

        The caller's holds pass to them, unless there is no room."""
        here = size = 0
        for piece in pieces:
            here += piece.arena is self
            size += piece.size
        if here == len(pieces):
            return pieces
        if not here and (whole := self.allocate(size)) is not None:
            for piece in pieces:
                whole.view[whole.size - size :][: piece.size] = piece.view
                size -= piece.size
            release(pieces)
            return [whole]
        adopted, copied = [], []
        copies: list[Piece] = []
        for piece in pieces:
            if piece.arena is self:
                adopted.append(piece)
                continue
            rest = piece.view
            copied.append(piece)
            while rest:
                part = self.allocate(len(rest)) or self._largest()
                if part is None:
                    release(copies)
                    return None
                part.view[:] = rest[: part.size]
                rest = rest[part.size :]
                adopted.append(part)
                copies.append(part)
        release(copied)
        return adopted

    def _largest(self) -> Piece | None:
        size = self._extents.longest()
        return self.allocate(size) if size else None

    def trim(self, keep: int | None = None) -> None:
        for offset, size in self._extents.trim(keep):
            self._shared.discard(offset, size)
        self._shared.shrink(self._extents.touched)
        self.memory = Span(self._shared.view)

    def retire(self) -> None:
        """The client has gone. Only the pages of mail that it left stay in memory."""
        self._retired = True
        self.trim(0)


def release(pieces: MutableSequence[Piece]) -> None:
    while pieces:
        pieces.pop().release()
