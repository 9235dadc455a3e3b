cimport cython
from libc.stdint cimport uint64_t

from rml.ipc._native cimport Ring


@cython.final
cdef class NoteWriter:
    cdef readonly object backlog
    cdef Ring _ring

    cdef bint put(self, uint64_t kind, const void *body, size_t size) except -1
    cdef void write_words(self, uint64_t kind, const uint64_t *words, size_t count)
    cpdef void write(self, uint64_t kind, fields)
    cpdef bint flush(self)


@cython.final
cdef class NoteReader:
    cdef Py_ssize_t _longest
    cdef bytearray _parts

    cpdef tuple feed(self, bytes record)
