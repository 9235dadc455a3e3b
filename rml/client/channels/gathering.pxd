cimport cython
from libc.stdint cimport int64_t, uint64_t

cdef enum:
    MOST_OWED = 32


cdef struct Socket:
    int fd
    uint64_t inode  # zero until it is found


@cython.final
cdef class Connection:
    cdef Socket socket
    cdef uint64_t port  # from which it was dialled
    cdef bint found_by_peer
    cdef uint64_t _missed, _patience

    cdef bint is_agreed(self) noexcept
    cdef bint is_worth_asking_for(self) noexcept


@cython.final
cdef class Gatherer:
    cdef Connection _target
    cdef long _run
    cdef bint _gathers
    cdef int64_t _sent_at, _due
    cdef Socket[MOST_OWED] _owed
    cdef int _debts

    cdef bint joins(self, Connection target) noexcept
    cdef void sent(self, bint mark_is_written) noexcept
    cdef void stop(self) noexcept nogil
    cdef void owe(self, Socket socket) noexcept
    cdef void wait(self, bint for_long) noexcept nogil
    cdef void _acknowledge(self) noexcept nogil
