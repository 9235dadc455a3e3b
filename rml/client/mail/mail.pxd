cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from rml.client.core.arguments cimport Buffer
from rml.client.mail.queues cimport Source


@cython.final
@cython.no_gc
cdef class Followers:
    cdef char *_bytes
    cdef Py_ssize_t count, _pushed, _start, _end, _capacity

    cdef bint push(self, const char *data, Py_ssize_t size) except -1
    cdef bytes pop(self)


@cython.final
@cython.no_gc
cdef class Mail:
    cdef readonly uint64_t number, tag
    cdef readonly Source source
    cdef readonly Py_ssize_t size
    cdef readonly uint32_t missed
    cdef readonly int place
    cdef readonly object data
    cdef readonly Buffer lent
    cdef readonly bytes description
    cdef Followers _followers
    cdef public uint8_t taken, slow  # a bint takes four bytes, and a million may wait
    cdef readonly uint8_t uncollected

    cpdef bint streamed(self) except -1
    cpdef keep(self, data)
    cpdef own(self)
    cdef bint is_plain(self) noexcept
    cdef Py_ssize_t length(self) noexcept
    cdef bint absorb(self, Mail mail) except -1
    cdef Mail split(self)
