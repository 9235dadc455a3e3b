"""The pages from which a client sends. Its session has the first hold on them."""

from rml.ipc import segment
from rml.protocol.flows.offers import Pages, Staged


class Staging(Pages):
    def __init__(self, shared: segment.Segment) -> None:
        super().__init__(shared.staging, 1)
        self._mapping = shared.mapping

    def part(self, offset: int, size: int) -> memoryview:
        return Staged(self, offset, size).view

    def let_go(self) -> None:
        """Mail in the arena may keep the segment mapped for much longer."""
        self._mapping.discard(segment.STAGING_START, self.memory.size)
