cimport cython

from rml.client.core.arguments cimport Buffer, Sink


@cython.final
cdef class Arithmetic:
    cdef int _element, _op

    cpdef bytes combined(self, bytes left, bytes right)
    cdef int divide(self, data, long by) except -1


cdef class Combiner(Sink):
    cdef readonly bint has_combined
    cdef bint ours_first
    cdef Arithmetic _arithmetic
    cdef object _out, _ours

    cdef aim(self, Arithmetic arithmetic, out, ours)
    cdef combine(self, theirs)
    cdef take(self, Buffer theirs)


@cython.final
cdef class Copies:
    cdef dict _pairs

    cpdef of(self, view)
