cimport cython
from cpython.pythread cimport PyThread_type_lock

cdef extern from "<pthread.h>":
    size_t pthread_self()


@cython.final
cdef class Guard:
    cdef unsigned long _owner
    cdef PyThread_type_lock _turn
    cdef int _queued, _starved
    cdef bint _called
    cdef object _interrupt

    cdef inline bint take(self) noexcept:
        """False if this thread is at work already, as under a finalizer."""
        cdef unsigned long me = <unsigned long>pthread_self()
        if self._owner:
            if self._owner == me:
                return False
            self._await_turn()
        self._owner = me
        return True

    cdef inline void give(self) noexcept:
        self._owner = 0
        if self._queued or self._interrupt is not None:
            self._hand_on()

    cdef bint take_if_free(self) noexcept
    cdef void _await_turn(self) noexcept
    cdef void _hand_on(self) noexcept
    cpdef void hold_back(self, interrupt) noexcept
    cpdef int look_for_signals(self) except -1
