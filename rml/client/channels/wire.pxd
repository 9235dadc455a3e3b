cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from rml.client.core.arguments cimport Buffer
from rml.formats.copying cimport Crossing
from rml.ipc._native cimport Record


cdef class Polled:
    cdef bint news(self) noexcept nogil
    cdef bint arm(self) except -1
    cdef bint woken(self) except -1
    cdef refresh(self)


cdef class Wire(Polled):
    cdef readonly uint32_t kind
    cdef readonly uint64_t word, sent, departed
    cdef readonly Buffer payload
    cdef readonly Py_ssize_t piece
    cdef readonly long lent
    cdef readonly bint single_copy, immediate, recalled
    cdef readonly object problem
    cdef public bint mute
    cdef public object owner
    cdef bint hot, active
    cdef list _debts
    cdef Crossing *_crossing  # NULL unless another process reads the frames where they lie

    cdef char *reserve(self, Record record, bint urgent) except? NULL
    cdef int commit(self, size_t size) except -1
    cdef bint peek(self) except -1
    cdef skip(self)
    cdef bint put_piece(self, uint32_t kind, uint64_t word, Buffer data, Py_ssize_t size) except -1
    cdef bint recall(self) except -1
    cdef uint64_t offer(self, uint64_t number, Buffer data) noexcept
    cdef bint retract(self, uint64_t number) noexcept
    cdef bint copy(self, uint64_t number, uint64_t address, Buffer into, size_t size) noexcept
    cpdef greet(self)
    cpdef uint64_t greeted(self) except? 0
    cpdef agreed(self, uint64_t answer)

    @cython.final
    cdef char *_place(self, Record record) except? NULL
    @cython.final
    cdef bint _is_clear(self) except -1
    @cython.final
    cdef size_t _fields_of(self, uint32_t kind) noexcept
    @cython.final
    cdef void _put_size(self, char *place, size_t fields, Buffer data) noexcept
    @cython.final
    cdef bint put(self, uint32_t kind, uint64_t word, Buffer data, Py_ssize_t size) except -1
    @cython.final
    cdef bint put_words(self, uint32_t kind, uint64_t word, uint64_t a, uint64_t b) except -1
    @cython.final
    cdef uint64_t field(self, int index) except? 0
    @cython.final
    cdef Buffer beyond_fields(self)
    @cython.final
    cdef tell(self, uint32_t kind, uint64_t word)
    @cython.final
    cdef pay_debts(self)
    @cython.final
    cdef bint _put_word(self, uint32_t kind, uint64_t word) except -1
