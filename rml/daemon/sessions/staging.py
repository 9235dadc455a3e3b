"""The pages from which a client sends. Its session has the first hold on them."""

from rml.ipc import segment


class Staging:
    def __init__(self, shared: segment.Segment) -> None:
        self.view = shared.staging
        self._mapping = shared.mapping
        self._holds = 1

    def part(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.view):
            raise ValueError("it names memory outside its staging area")
        return self.view[offset : offset + size]

    def hold(self) -> None:
        self._holds += 1

    def release(self) -> None:
        """Mail in the arena may keep the segment mapped for much longer."""
        assert self._holds
        self._holds -= 1
        if not self._holds:
            self._mapping.discard(segment.STAGING_START, len(self.view))
