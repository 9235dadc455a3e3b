cimport cython
from cpython.pythread cimport PyThread_type_lock


@cython.final
cdef class Sleeper:
    cdef PyThread_type_lock _lock
    cdef bint _woken

    cpdef sleep(self, double seconds)


cpdef double now() noexcept
cpdef bint sleep_on(list sockets, double seconds) except -1
