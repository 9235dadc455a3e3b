"""Where the pieces of large messages wait: in memory that the mailbox's client can read."""

from collections.abc import Callable

from rml.formats.extents import Extents


class Piece:
    """Its pages are free again when the last reference to it goes, and no sooner. So whoever
    lets the fabric write to `view` only has to hold on to the piece."""

    __slots__ = ("arena", "offset", "view")

    def __init__(self, view: memoryview, arena: "Arena | None" = None, offset: int = 0) -> None:
        self.view = view
        self.arena = arena
        self.offset = offset

    @classmethod
    def private(cls, size: int) -> "Piece":
        return cls(memoryview(bytearray(size)))

    def outside_arena(self) -> "Piece":
        return self if self.arena is None else Piece(memoryview(bytes(self.view)))

    def __del__(self) -> None:
        if self.arena is not None:
            self.arena.give_back(self.offset, len(self.view))


class Arena:
    def __init__(self, memory: memoryview, discard: Callable[[int, int], None]) -> None:
        self._memory = memory
        self._discard = discard
        self._extents = Extents(len(memory))
        self._returned: list[tuple[int, int]] = []  # the collector may call at any moment
        self._retired = False

    @property
    def touched(self) -> bool:
        return self._extents.touched

    def give_back(self, offset: int, size: int) -> None:
        if self._retired:
            self._discard(offset, size)
        else:
            self._returned.append((offset, size))

    def _collect(self) -> None:
        while self._returned:
            self._extents.release(*self._returned.pop())

    def allocate(self, size: int) -> Piece | None:
        self._collect()
        offset = self._extents.allocate(size)
        return None if offset is None else Piece(self._memory[offset : offset + size], self, offset)

    def adopt(self, pieces: list[Piece]) -> list[Piece] | None:
        """The same bytes, all in this arena, split further where its free pages are scattered."""
        adopted = []
        for piece in pieces:
            if piece.arena is self:
                adopted.append(piece)
                continue
            rest = piece.view
            while rest:
                part = self.allocate(len(rest)) or self._largest()
                if part is None:
                    return None
                part.view[:] = rest[: len(part.view)]
                rest = rest[len(part.view) :]
                adopted.append(part)
        return adopted

    def _largest(self) -> Piece | None:
        size = self._extents.longest()
        return self.allocate(size) if size else None

    def trim(self, keep: int | None = None) -> None:
        self._collect()
        for offset, size in self._extents.trim(keep):
            self._discard(offset, size)

    def retire(self) -> None:
        """The client has gone. Only the pages of mail that it left stay in memory."""
        self._retired = True
        self.trim(0)
