cimport cython
from libc.stdint cimport int64_t

from rml.ipc._native cimport Bell, Habits

ctypedef int (*Hook)(void *argument) noexcept nogil


@cython.final
cdef class Source:
    cdef readonly object work, arm
    cdef public bint always_hot, active, just_cooled
    cdef readonly Bell bell
    cdef Hook _hook
    cdef void *_argument
    cdef bint _ready
    cdef Habits _habits

    cdef void come_again(self) noexcept


@cython.final
cdef class Spinner:
    cdef list _sources
    cdef void **_watched
    cdef Py_ssize_t _count, _next
    cdef Source _descriptors, _latest
    cdef int _fd, _cut_short
    cdef int64_t _descriptors_due

    cdef bint look(self) noexcept nogil
    cdef bint wait(self, double window, double limit) noexcept
    cdef Source next_ready(self)
    cdef bint resting(self) noexcept
