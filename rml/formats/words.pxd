cimport cython
from libc.stdint cimport uint64_t


@cython.final
cdef class Words:
    cdef Py_buffer _memory

    cdef uint64_t *_at(self, Py_ssize_t index) except NULL
    cdef uint64_t load(self, Py_ssize_t index) except? 0
    cdef int store(self, Py_ssize_t index, uint64_t value) except -1
