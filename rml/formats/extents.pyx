"""Who has which pages of an area of shared memory."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.string cimport memmove

from rml import limits

cdef long PAGE = limits.PAGE


cpdef long whole_pages(long size) except? -1:
    return size + PAGE - 1 & -PAGE


@cython.final
cdef class Extents:
    def __cinit__(self, long size):
        self._size = size
        self._insert(0, 0, size)  # the free stretches are sorted, and never adjacent
        self.touched = 0  # no page above this has been handed out since it was trimmed
        self._recent = 0  # nor above this since the last call of trim

    def __dealloc__(self):
        PyMem_Free(self._free)

    cdef _insert(self, Py_ssize_t index, long start, long end):
        cdef void *larger
        if self._count == self._capacity:
            larger = PyMem_Realloc(self._free, (2 * self._capacity + 4) * sizeof(Stretch))
            if larger == NULL:
                raise MemoryError
            self._free, self._capacity = <Stretch *>larger, 2 * self._capacity + 4
        memmove(self._free + index + 1, self._free + index, (self._count - index) * sizeof(Stretch))
        self._free[index] = Stretch(start, end)
        self._count += 1

    cdef void _remove(self, Py_ssize_t index) noexcept:
        self._count -= 1
        memmove(self._free + index, self._free + index + 1, (self._count - index) * sizeof(Stretch))

    cpdef allocate(self, long size):
        size = whole_pages(size)
        for index in range(self._count):
            start = self._free[index].start
            if self._free[index].end - start >= size:
                self._free[index].start += size
                if start + size == self._free[index].end:
                    self._remove(index)
                self._recent = max(self._recent, start + size)
                self.touched = max(self.touched, start + size)
                return start
        return None

    def longest(self):
        sizes = [self._free[at].end - self._free[at].start for at in range(self._count)]
        return max(sizes, default=0)

    cpdef release(self, long start, long size):
        cdef long end = start + whole_pages(size)
        cdef Py_ssize_t after = 0, high = self._count, middle
        while after < high:
            middle = (after + high) // 2
            if self._free[middle].start < start:
                after = middle + 1
            else:
                high = middle
        if after < self._count and self._free[after].start == end:
            end = self._free[after].end
            self._remove(after)
        if after and self._free[after - 1].end == start:
            self._free[after - 1].end = end
        else:
            self._insert(after, start, end)

    def trim(self, keep=None):
        cdef long kept = self._recent if keep is None else keep
        cdef long touched = self.touched, top = self._size
        if self._count and self._free[self._count - 1].end == self._size:
            top = self._free[self._count - 1].start
        self.touched, self._recent = min(touched, max(top, kept)), 0
        unneeded = []
        for index in range(self._count):
            start, end = max(self._free[index].start, kept), min(self._free[index].end, touched)
            if start < end:
                unneeded.append((start, end - start))
        return unneeded
