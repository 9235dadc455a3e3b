cimport cython


@cython.final
cdef class Staging:
    cdef readonly object view
    cdef readonly long _holds
    cdef object _mapping

    cpdef part(self, offset, size)
