cimport cython
from libc.stdint cimport uint64_t, int64_t

from rml.client.channels.wire cimport Polled, Wire
from rml.client.core.guard cimport Guard
from rml.client.core.port cimport Port
from rml.ipc._native cimport Habits


@cython.final
cdef class Poller:
    cdef readonly list hot, endpoints
    cdef readonly int fd
    cdef readonly long retries
    cdef public bint unread
    cdef public double longest_sleep
    cdef object _epoll
    cdef dict _by_descriptor
    cdef int _timer
    cdef double _timer_due, _retry_at, _pause
    cdef int64_t _tick
    cdef void **_watched
    cdef Py_ssize_t _count
    cdef bint _changed
    cdef Habits _habits
    cdef Port _port
    cdef Guard _guard

    cdef inline int heat(self, Wire wire) except -1:
        wire.active = True
        return 0 if wire.hot else self._heat(wire)

    cdef int _heat(self, Wire wire) except -1
    cpdef double now(self) noexcept
    cdef bint ticked(self) noexcept
    cdef bint tick_is_due(self) noexcept
    cdef void tick_again(self) noexcept
    cdef look_at_descriptors(self)
    cdef cool(self)
    cdef void retry_soon(self) noexcept
    cdef void retry_later(self) noexcept
    cdef bint _retry_is_due(self) noexcept nogil
    cdef void wake_by(self, double deadline) noexcept
    cdef bint arm(self, double deadline) except -1
    cdef bint spin(self, uint64_t seen, bint for_mail, double window, double limit) except -1
    cdef int _list_watched(self) except -1
    cdef bint _has_news(self) noexcept nogil
