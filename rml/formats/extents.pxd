cimport cython

cdef long PAGE

cpdef long whole_pages(long size) except? -1


@cython.final
cdef class Extents:
    cdef long _size, _touched, _recent
    cdef list _free

    @cython.locals(start=long, end=long)
    cpdef allocate(self, long size)
    @cython.locals(first=Py_ssize_t, last=Py_ssize_t, end=long)
    cpdef void release(self, long start, long size)
