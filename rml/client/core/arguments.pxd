cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t

from rml.formats.copying cimport Crossing


cdef extern from "message.h":
    object message_of(kind, source, uint64_t tag, data, uint32_t missed)


@cython.final
@cython.no_gc
cdef class Buffer:
    cdef readonly Py_ssize_t size
    cdef char *start
    cdef Py_buffer *_parts
    cdef Py_buffer _only
    cdef bytes _bytes
    cdef Py_ssize_t _count, _part, _offset

    cpdef int hold(self, data) except -1
    cpdef int hold_writable(self, buffer) except -1
    cdef int _hold_parts(self, data) except -1
    cdef int _hold_next(self, part) except -1
    cpdef void release(self) noexcept
    cpdef size_t address(self) noexcept
    cdef int read(self, char *target, Py_ssize_t size, Crossing *crossing) except -1
    cdef int _read(self, char *target, Py_ssize_t size, Crossing *crossing) except -1 nogil
    cdef char *pass_over(self, Py_ssize_t size) noexcept
    cdef bytes allocate(self, Py_ssize_t size)
    cdef int fill_at(self, Py_ssize_t offset, Buffer source) except -1
    cdef int fill(self, Buffer source, Py_ssize_t size) except -1
    cpdef int write(self, Py_ssize_t offset, data) except -1
    cpdef int write_part(self, Py_ssize_t offset, data) except -1
    cpdef int settle(self) except -1
    cdef int store(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1
    cdef int scatter(self, Py_ssize_t offset, const char *source, Py_ssize_t size) except -1 nogil
    cpdef bytes copy(self, Py_ssize_t size)
    cpdef bytes detach(self)


@cython.final
cdef class Checks:
    cdef inline double seconds(self, timeout) except -1:
        return INFINITY if timeout is None else self._seconds(timeout)

    cdef double _seconds(self, timeout) except -1
    cdef uint64_t tag(self, tag) except? 0xBAD7A6
    cdef str text(self, text, what)


cdef class Sink:
    cdef take(self, Buffer message)
