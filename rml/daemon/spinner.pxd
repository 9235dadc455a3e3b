cimport cython
from libc.stdint cimport int64_t

from rml.ipc._native cimport Bell, Habits

ctypedef int (*Hook)(void *argument) noexcept nogil

cdef enum:
    SLICE = 64  # bells. Each is on a page of its own, so a thousand take longer than a round trip
    RECENT = 8


@cython.final
cdef class Source:
    cdef readonly object work, arm
    cdef public object polls_on
    cdef public bint always_hot, active, just_cooled
    cdef readonly Bell bell
    cdef Hook _hook
    cdef void *_argument
    cdef Habits _habits
    cdef int64_t _noted_in  # the look that found it last

    cpdef void come_again(self) noexcept


@cython.final
cdef class Spinner:
    cdef list _sources
    cdef void **_watched  # those with bells come first
    cdef void **_ready
    cdef void *_recent[RECENT]  # of a crowd, the last ones served
    cdef Py_ssize_t _count, _bells, _cursor, _found, _next, _remembered
    cdef Source _descriptors, _latest
    cdef int _fd, _cut_short
    cdef int64_t _descriptors_due, _looks

    cdef bint look(self) noexcept nogil
    cdef void _look_at_a_slice(self) noexcept nogil
    cdef void _ask_hooks(self) noexcept nogil
    cdef void _note(self, void *source) noexcept nogil
    cdef void _remember(self, void *source) noexcept
    cdef bint wait(self, double window, double limit) noexcept
    cdef Source next_ready(self)
    cdef bint resting(self) noexcept
