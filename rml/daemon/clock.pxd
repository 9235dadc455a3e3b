cimport cython

cdef object monotonic


@cython.final
cdef class PatientClock:
    cdef readonly double longest_sleep
    cdef double _longest_step, _last, _paused

    @cython.locals(now=double)
    cpdef double now(self) except? -1
