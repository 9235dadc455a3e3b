"""Finds the writes that meet another, without a look at those elsewhere in the region."""

from collections import OrderedDict
from collections.abc import Iterator

from rml.protocol.regions.accesses import Access

Cell = OrderedDict[Access, None]  # oldest first


class Spans:
    """A write of up to 2**level bytes is in that level's cell for its first byte."""

    def __init__(self) -> None:
        self._levels: dict[int, dict[int, Cell]] = {}

    def add(self, access: Access) -> None:
        level = _level(access)
        cells = self._levels.setdefault(level, {})
        cells.setdefault(access.offset >> level, OrderedDict())[access] = None

    def remove(self, access: Access) -> None:
        level = _level(access)
        cells, place = self._levels[level], access.offset >> level
        del cells[place][access]
        if not cells[place]:
            del cells[place]
            if not cells:
                del self._levels[level]

    def earlier(self, access: Access, is_newest: bool) -> Access | None:
        """Another client's write that came before `access`, to some of the same bytes.

        The newest gets a late one, so that rivals form a chain and each end wakes one of them."""
        start, end = access.offset, access.offset + access.size
        for cell in self._cells_near(start, end):
            for other in reversed(cell) if is_newest else cell:
                if other.serial > access.serial:
                    break
                meets = other.offset < end and start < other.offset + other.size
                if meets and other.client is not access.client:
                    return other
        return None

    def _cells_near(self, start: int, end: int) -> Iterator[Cell]:
        for level, cells in self._levels.items():
            near = range(start - (1 << level) + 1 >> level, (end - 1 >> level) + 1)
            for place in near if len(near) < len(cells) else cells:
                if place in near and place in cells:
                    yield cells[place]


def _level(access: Access) -> int:
    return max(access.size - 1, 0).bit_length()
