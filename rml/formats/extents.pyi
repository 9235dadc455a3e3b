def whole_pages(size: int) -> int: ...

class Extents:
    """First fit from the bottom, so that the pages in use are few, and warm in the cache."""

    def __init__(self, size: int) -> None: ...
    @property
    def touched(self) -> int:
        """No page above this is in use, or has been since it was trimmed."""
    def allocate(self, size: int) -> int | None:
        """The offset of `size` contiguous bytes."""
    def longest(self) -> int: ...
    def release(self, start: int, size: int) -> None: ...
    def trim(self, keep: int | None = None) -> list[tuple[int, int]]:
        """The (offset, size) of free pages to give back: above `keep`, or not needed lately."""
