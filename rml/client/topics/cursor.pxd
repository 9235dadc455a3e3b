cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.core.arguments cimport Buffer
from rml.ipc._native cimport Ring


@cython.final
@cython.no_gc
cdef class Publication:
    cdef readonly str topic, source
    cdef readonly uint64_t missed
    cdef uint64_t _index
    cdef object _data


@cython.final
cdef class Cursor:
    cdef readonly bint large
    cdef readonly uint64_t index
    cdef Ring _ring
    cdef Buffer _memory
    cdef const char *_next
    cdef const char *_end
    cdef uint32_t _batch_size, _size
    cdef uint64_t _lost, _accounted
    cdef str _topic, _source
    cdef list _returned

    cdef uint64_t _word(self, int index) noexcept
    cpdef bint find(self) except -1
    cdef bint _open_batch(self) except -1
    cdef void _step(self) noexcept
    cpdef void pass_over(self) noexcept
    cpdef Publication take(self, value)
    cpdef Publication take_returned(self)
