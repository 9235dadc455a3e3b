"""Where the pieces of large messages wait: in memory that the mailbox's client can read."""

from collections.abc import Callable, MutableSequence

from rml.formats.extents import Extents
from rml.formats.records import Bytes
from rml.fragment.codec import Span
from rml.limits import PAGE


class Piece:
    """It begins with one hold, which passes from the flow to the message. A transfer into it takes
    another. Its pages are free again when the last is released."""

    def __init__(self, memory: Bytes | bytearray) -> None:
        whole = Span(memory)
        self._place(whole, None, 0, whole.size)

    def _place(self, memory: Span, arena: "Arena | None", offset: int, size: int) -> "Piece":
        self.memory = memory
        self.arena = arena
        self.offset = offset
        self.size = size
        self._holds = 1
        return self

    @staticmethod
    def private(size: int) -> "Piece":
        return Piece(bytearray(size))

    @property
    def view(self) -> memoryview:
        return self.memory.view(self.offset, self.offset + self.size)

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
        self.arena = None

    def can_cut(self, size: int) -> bool:
        return size == self.size or (size < self.size and not size % PAGE)

    def cut(self, size: int) -> "Piece":
        """Its first bytes become a piece of their own."""
        assert self._holds == 1 and size < self.size
        first = Piece.__new__(Piece)
        first._place(self.memory, self.arena, self.offset, size)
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
    def __init__(self, memory: memoryview, discard: Callable[[int, int], None]) -> None:
        self.held = 0  # bytes
        self._memory = Span(memory)
        self._discard = discard
        self._extents = Extents(len(memory))
        self._retired = False

    @property
    def touched(self) -> bool:
        return self._extents.touched

    def give_back(self, offset: int, size: int) -> None:
        self.held -= size
        if self._retired:
            self._discard(offset, size)
        else:
            self._extents.release(offset, size)

    def allocate(self, size: int) -> Piece | None:
        offset = self._extents.allocate(size)
        if offset is None:
            return None
        self.held += size
        piece = Piece.__new__(Piece)
        return piece._place(self._memory, self, offset, size)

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
            self._discard(offset, size)

    def retire(self) -> None:
        """The client has gone. Only the pages of mail that it left stay in memory."""
        self._retired = True
        self.trim(0)


def release(pieces: MutableSequence[Piece]) -> None:
    while pieces:
        pieces.pop().release()
