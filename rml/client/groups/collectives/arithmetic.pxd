cimport cython


@cython.final
cdef class Arithmetic:
    cdef int _element, _op

    cdef int combine(self, out, left, right) except -1
    cpdef bytes combined(self, bytes left, bytes right)
    cdef int divide(self, data, long by) except -1


@cython.final
cdef class Copies:
    cdef list _pairs

    cpdef of(self, view)
