cimport cython


@cython.final
cdef class PatientClock:
    cdef readonly double longest_sleep
    cdef double _longest_step, _last, _paused

    cpdef double now(self) noexcept
