cimport cython
from libc.stdint cimport int64_t, uintptr_t


@cython.final
cdef class Calls:
    cdef readonly long operation, start, length, status
    cdef void *_port
    cdef int64_t *_stash
    cdef uintptr_t _poll, _send_small, _may_sleep
    cdef object _owner

    cpdef bint poll(self) noexcept
    cpdef bint may_sleep(self) noexcept
    cdef long send_small(self, uintptr_t peer, bytes frame) except? -1
    cdef bint read(self, long index) noexcept
    cdef void clear(self) noexcept
