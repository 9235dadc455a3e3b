cimport cython

cdef double _TURN, _WARM


@cython.final
cdef class Pacing:
    cdef public double worked_at, turn_ends, review_at, gather_from, next_turn
    cdef public bint slept
    cdef double _hot_window, _window, _longest_sleep, _longest_turn, _latest_end, _cooled_at

    cpdef bint begin_turn(self, double now) except -1
    cpdef bint review(self, double now, bint in_bulk) except -1
    cpdef double poll_time(self, double now) except? -1
    cpdef double poll_limit(self, double now, double deadline) except? -1
    cpdef nap_time(self, double now, double deadline, double poll_interval)
    cpdef woken(self, double now)
    cpdef gathered(self, double now, bint more_came)
