cimport cython

from rml.client.core.arguments cimport Buffer, Sink


@cython.final
cdef class Arithmetic:
    cdef int _element, _op

    cdef int combine(self, out, left, right) except -1
    cpdef bytes combined(self, bytes left, bytes right)
    cdef int divide(self, data, long by) except -1


cdef class Combiner(Sink):
    cdef readonly bint has_combined
    cdef Arithmetic _arithmetic
    cdef object _out, _right

    cdef aim(self, Arithmetic arithmetic, out, right)
    cdef take(self, Buffer left)


@cython.final
cdef class Copies:
    cdef list _pairs

    cpdef of(self, view)
