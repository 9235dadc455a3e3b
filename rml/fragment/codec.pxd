cimport cython
from libc.stdint cimport uint64_t

from rml.formats.copying cimport Crossing


# The collector would clear a memoryview from under whoever holds its buffer.
@cython.final
@cython.no_gc
cdef class Span:
    cdef readonly Py_ssize_t size
    cdef const char *_data
    cdef Py_ssize_t _start
    cdef object _memory
    cdef Py_buffer _buffer
    cdef Crossing _crossing

    cpdef Span select(self, Py_ssize_t start, Py_ssize_t size)
    cpdef narrow(self, Py_ssize_t front, Py_ssize_t back)
    cpdef bytes copy(self, Py_ssize_t start, Py_ssize_t end)
    cpdef part(self, Py_ssize_t start, Py_ssize_t end)
    cpdef view(self, Py_ssize_t start, Py_ssize_t end)
    cdef uint64_t word(self, Py_ssize_t start) except? 0
    cpdef write(self, Py_ssize_t start, Chunk chunk, size_t position)


cdef class Sink:
    cdef object _function

    cdef take(self, Span frame)


@cython.final
@cython.no_gc
cdef class Chunk:
    cdef readonly int kind
    cdef readonly uint64_t subject, argument
    cdef readonly Py_ssize_t size
    cdef const char *_data
    cdef object _owner

    @staticmethod
    cdef Chunk of(int kind, uint64_t subject, uint64_t argument, bytes body)
    @staticmethod
    cdef Chunk within(int kind, uint64_t subject, uint64_t argument, Span span, Py_ssize_t start,
                      Py_ssize_t size)
    cpdef bytes copy(self)
    cpdef body(self)
    @staticmethod
    cdef list all_in(Span frame, Py_ssize_t start)
    cdef Py_ssize_t footprint(self) noexcept


@cython.final
cdef class Header:
    cdef public int version, kind, probe
    cdef public long epoch, number, acknowledged, window, tail
    cdef public bytes token

    cpdef bint read(self, Span frame) except -1


@cython.final
@cython.no_gc
cdef class Draft:
    cdef readonly Py_ssize_t size
    cdef object _memory
    cdef Py_buffer _buffer
    cdef Span _span
    cdef object _reserved  # the latest such view, as frames are so often alike
    cdef Py_ssize_t _reserved_end

    cpdef Span span(self)
    cpdef Draft clear(self)
    cdef char *_claim(self, Py_ssize_t size) except NULL
    cpdef put(self, data)
    cdef put_word(self, uint64_t word)
    cpdef blank_end(self, Py_ssize_t size)
    cpdef pad(self, Py_ssize_t left_out)
    cpdef put_header(self, Header header)
    cpdef put_chunks(self, list chunks, bint but_for_tail)
    cpdef reserve(self, Py_ssize_t size)
    cpdef view(self)
    cpdef bytes copy(self, Py_ssize_t start)
