cimport cython
from libc.stdint cimport uint64_t


@cython.final
cdef class Fields:
    cdef readonly Py_ssize_t count
    cdef uint64_t _counts  # a bit for each field

    cpdef bytes pack(self, tuple values)
    cpdef tuple unpack(self, bytes body, first)
