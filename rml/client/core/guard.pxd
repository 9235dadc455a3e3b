cimport cython
from cpython.pythread cimport PyThread_type_lock


@cython.final
cdef class Guard:
    cdef unsigned long _owner
    cdef PyThread_type_lock _turn
    cdef int _queued, _starved
    cdef bint _called
    cdef object _interrupt

    cpdef bint take(self) noexcept
    cdef bint take_if_free(self) noexcept
    cdef void _await_turn(self) noexcept
    cpdef void give(self) noexcept
    cpdef void hold_back(self, interrupt) noexcept
    cpdef int look_for_signals(self) except -1
