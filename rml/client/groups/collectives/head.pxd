cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Head:
    cdef int64_t serial, word, size
    cdef bytes _message

    cdef bytes pack(self, int64_t serial, int word, Py_ssize_t size, bytes call, bytes payload)
    cdef int read(self, bytes message) except -1
    cdef bint names(self, bytes call) except -1
    cdef bytes call(self)
    cdef bytes payload(self)
