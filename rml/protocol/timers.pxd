cimport cython

cdef object heappop, heappush
cdef double inf


@cython.final
cdef class Timers:
    cdef public double now, deadline
    cdef list _heap
    cdef long _order

    cdef add(self, Alarm alarm)
    @cython.locals(alarm=Alarm, due=double)
    cpdef run(self, double now)


@cython.final
cdef class Alarm:
    cdef Timers _timers
    cdef public object action
    cdef public double due

    cpdef within(self, double seconds)
