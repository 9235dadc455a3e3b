cimport cython


@cython.final
cdef class Operations:
    cdef readonly object port, provider, counters
    cdef readonly dict handlers
    cdef list _free

    cpdef claim(self, handler)
    cpdef release(self, number)
