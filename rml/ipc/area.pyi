from collections.abc import Sequence

from rml.ipc._native import Mapping

class Area:
    size: int
    mapped: int
    view: memoryview
    """Of the first `mapped` bytes. It stays good after another has taken its place."""
    def __init__(self, anchors: Sequence[Mapping], file_size: int, size: int) -> None:
        """Each anchor maps the start of one of its files, so that no descriptor has to be kept."""
    def reach(self, end: int) -> None:
        """Maps at least so much, or raises MemoryError."""
    def part(self, offset: int, size: int) -> memoryview:
        """It reaches that far."""
    def shrink(self, needed: int) -> None:
        """If much more than that is mapped."""
    def discard(self, offset: int, size: int) -> None:
        """Gives the system the pages that are mapped, and lie wholly within the range."""
    def close(self) -> None:
        """The files end with their last view, on either side."""
