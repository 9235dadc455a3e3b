cimport cython
from libc.stdint cimport uint32_t, uint64_t


@cython.final
cdef class Receipts:
    cdef object _envelope, _source
    cdef uint64_t _tag
    cdef Py_ssize_t _size

    cdef message(self, str source, uint64_t tag, data, uint32_t missed)
    cdef envelope(self, str source, uint64_t tag, Py_ssize_t size, uint32_t missed)
    cdef from_member(self, dict ranks, str source, uint64_t tag, Py_ssize_t size, data)
