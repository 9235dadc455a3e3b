"""Shared memory for large messages. It takes address space only as far as it is used."""

cimport cython

import mmap

from rml import limits
from rml.ipc import shortage
from rml.ipc._native import Mapping, address_of

_NOTHING = memoryview(b"")
cdef char _NOWHERE  # even an empty copy may not name a null pointer


@cython.final
cdef class Area:
    def __init__(self, anchors, Py_ssize_t file_size, Py_ssize_t size):
        self._anchors, self._file_size, self.size = list(anchors), file_size, size
        self._map(0)

    cpdef reach(self, Py_ssize_t end):
        if end <= self.mapped:
            return
        if end > self.size:
            raise ValueError("it names memory outside the shared area")
        try:
            self._map(min(max(end, 2 * self.mapped, limits.MIB), self.size))
        except OSError as error:
            text = f"cannot map the memory for a large message: {shortage.reason(error)}"
            raise MemoryError(text) from None

    cpdef part(self, Py_ssize_t offset, Py_ssize_t size):
        self.reach(offset + size)
        return self.view[offset : offset + size]

    def shrink(self, Py_ssize_t needed):
        if 4 * needed < self.mapped:
            try:
                self._map(needed)
            except OSError:  # there is no room for both at once, and the larger serves as well
                return

    cdef _map(self, Py_ssize_t size):
        cdef Py_ssize_t index, step = self._file_size
        if not size:
            self.view, self.start, self.mapped = _NOTHING, &_NOWHERE, 0
            return
        mapping = Mapping.again(self._anchors[0], size)
        for index in range(1, (size + step - 1) // step):
            mapping.overlay(index * step, self._anchors[index], min(size - index * step, step))
        self.view = memoryview(mapping)
        self.start, self.mapped = <char *><size_t>address_of(mapping), size

    def discard(self, Py_ssize_t offset, Py_ssize_t size):
        cdef Py_ssize_t page = mmap.PAGESIZE, end = min(offset + size, self.mapped)
        offset, end = offset + page - 1 & -page, end & -page
        if offset < end:
            self.view.obj.discard(offset, end - offset)

    def close(self):
        self._anchors, self.size = [], 0
        self._map(0)
