"""Who has which pages of an area of shared memory."""

from bisect import bisect_left
from collections.abc import Iterator

from rml.limits import PAGE


def whole_pages(size: int) -> int:
    return size + PAGE - 1 & -PAGE


class Extents:
    """First fit from the bottom, so that the pages in use are few, and warm in the cache."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._free = [(0, size)]  # (start, end), sorted, never adjacent
        self._touched = 0  # no page above this has been handed out since it was trimmed
        self._recent = 0  # nor above this since the last call of trim

    @property
    def touched(self) -> bool:
        return self._touched > 0

    def allocate(self, size: int) -> int | None:
        """The offset of `size` contiguous bytes."""
        size = whole_pages(size)
        for index in range(len(self._free)):
            start, end = self._free[index]
            if end - start >= size:
                if end - start > size:
                    self._free[index] = (start + size, end)
                else:
                    del self._free[index]
                self._recent = max(self._recent, start + size)
                self._touched = max(self._touched, start + size)
                return start
        return None

    def longest(self) -> int:
        return max((end - start for start, end in self._free), default=0)

    def release(self, start: int, size: int) -> None:
        end = start + whole_pages(size)
        first = last = bisect_left(self._free, (start, end))
        if last < len(self._free) and self._free[last][0] == end:
            end = self._free[last][1]
            last += 1
        if first and self._free[first - 1][1] == start:
            first -= 1
            start = self._free[first][0]
        self._free[first:last] = [(start, end)]

    def trim(self, keep: int | None = None) -> Iterator[tuple[int, int]]:
        """The (offset, size) of free pages to give back: above `keep`, or not needed lately."""
        keep = self._recent if keep is None else keep
        touched, self._recent = self._touched, 0
        top = self._free[-1][0] if self._free and self._free[-1][1] == self._size else self._size
        self._touched = min(touched, max(top, keep))
        for start, end in self._free:
            start, end = max(start, keep), min(end, touched)
            if start < end:
                yield start, end - start
