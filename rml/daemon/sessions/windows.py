"""Second mappings of a region. A transfer that has begun cannot be called back from a provider,
but the addresses that it was given can be made to lead elsewhere."""

import mmap

from rml import errors
from rml.ipc import segment, shortage
from rml.ipc._native import Mapping


class Window:
    """The mapping lasts for as long as any view of it."""

    def __init__(self, memory: memoryview) -> None:
        try:
            self._mapping = Mapping.again(memory, len(memory))
        except OSError as error:
            text = f"the daemon cannot map the region: {shortage.reason(error)}"
            raise errors.Error(text) from None
        self.view = segment.view_of(self._mapping)
        self.severed: list[range] = []

    def sever(self, start: int, size: int) -> None:
        first = start - start % mmap.PAGESIZE
        end = min(start + size + -(start + size) % mmap.PAGESIZE, len(self.view))
        with mmap.mmap(-1, end - first) as copy, memoryview(copy) as pages:
            pages[:] = self.view[first:end]
            self._mapping.overlay(first, pages, len(pages))
        self.severed.append(range(first, end))

    def blank(self) -> None:
        self._mapping.detach()
