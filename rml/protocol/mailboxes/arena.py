"""Where the pieces of large messages wait: in memory that the mailbox's client can read."""

from collections.abc import Callable, MutableSequence

from rml.formats.extents import Extents
from rml.limits import PAGE


class Piece:
    """It begins with one hold, which passes from the flow to the message. A transfer into it takes
    another. Its pages are free again when the last is released."""

    def __init__(self, view: memoryview, arena: "Arena | None" = None, offset: int = 0) -> None:
        self.view = view
        self.size = len(view)
        self.arena = arena
        self.offset = offset
        self._holds = 1

    @staticmethod
    def private(size: int) -> "Piece":
        return Piece(memoryview(bytearray(size)))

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
        first = Piece(self.view[:size], self.arena, self.offset)
        self.view, self.size, self.offset = self.view[size:], self.size - size, self.offset + size
        return first

    def leave_arena(self) -> "Piece":
        """A copy, to which the caller's hold passes."""
        if self.arena is None:
            return self
        copy = Piece(memoryview(bytes(self.view)))
        self.release()
        return copy


class Arena:
    def __init__(self, memory: memoryview, discard: Callable[[int, int], None]) -> None:
        self.held = 0  # bytes
        self._memory = memory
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
        return Piece(self._memory[offset : offset + size], self, offset)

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
                part.view[:] = rest[: len(part.view)]
                rest = rest[len(part.view) :]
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
