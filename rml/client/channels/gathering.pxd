cimport cython
from libc.stdint cimport int64_t, uint64_t


cdef struct Socket:
    int fd
    uint64_t inode


@cython.final
cdef class Connections:
    cdef Socket *_sockets  # once they are known
    cdef long _count

    cdef bint are_known(self) noexcept
    cdef learn(self, list found)
    cdef bint _have_sent_all(self) noexcept
    cdef void _set(self, int option, int value) noexcept nogil


@cython.final
cdef class Gatherer:
    cdef Connections _target, _creditor
    cdef long _run
    cdef int64_t _sent_at, _due  # zero if no acknowledgement is owed
    cdef bint _gathers

    cdef bint joins(self, Connections target) noexcept
    cdef void sent(self, bint mark_is_written) noexcept
    cdef void stop(self) noexcept nogil
    cdef void owe(self, Connections creditor) noexcept
    cdef void wait(self, bint for_long) noexcept nogil
    cdef void _acknowledge(self) noexcept nogil
