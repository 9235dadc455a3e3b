cimport cython
from libc.stdint cimport uint64_t


cdef class Batches:
    @staticmethod
    cdef Py_ssize_t count(bytes batch) noexcept
    @staticmethod
    cdef bytes describe(uint64_t tag, uint64_t size, list pieces, long missed)


@cython.final
@cython.no_gc
cdef class Remains:
    cdef readonly long left
    cdef bytearray _fates

    cpdef strike(self, long start, long end)
    cpdef bytes compact(self, bytes batch)
    cpdef list runs(self, bytes batch, tag)
