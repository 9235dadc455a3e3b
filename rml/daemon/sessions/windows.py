"""Second mappings of a region. A transfer that has begun cannot be called back from a provider,
but the addresses that it was given can be made to lead elsewhere."""

import ctypes
import mmap
import os

from rml import errors
from rml.ipc import segment
from rml.ipc._native import address_of

_MOVE_TO = 1 | 2  # MREMAP_MAYMOVE | MREMAP_FIXED

_mremap = ctypes.CDLL(None, use_errno=True).mremap
_mremap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
_mremap.restype = ctypes.c_void_p


def _map_again(source: memoryview, address: int) -> None:
    """`source` is shared memory, from the start of a page. It stays where it is, too."""
    if _mremap(address_of(source), 0, len(source), _MOVE_TO, ctypes.c_void_p(address)) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Window:
    """The mapping lasts for as long as any view of it."""

    def __init__(self, memory: memoryview) -> None:
        try:
            descriptor = segment.create("rml:window", len(memory))
            try:
                self._mapping = segment.map_sealed(descriptor, len(memory))
            finally:
                os.close(descriptor)
            self.view = segment.view_of(self._mapping)
            _map_again(memory, address_of(self.view))
        except OSError as error:
            raise errors.Error(f"the daemon cannot map the region: {error.strerror}") from None
        self.severed: list[range] = []

    def sever(self, start: int, size: int) -> None:
        first = start - start % mmap.PAGESIZE
        end = min(start + size + -(start + size) % mmap.PAGESIZE, len(self.view))
        with mmap.mmap(-1, end - first) as copy, memoryview(copy) as pages:
            pages[:] = self.view[first:end]
            _map_again(pages, address_of(self.view) + first)
        self.severed.append(range(first, end))

    def blank(self) -> None:
        self._mapping.detach()
