cimport cython


@cython.final
cdef class Area:
    cdef readonly Py_ssize_t size, mapped
    cdef readonly object view
    cdef char *start
    cdef list _anchors
    cdef Py_ssize_t _file_size

    cpdef reach(self, Py_ssize_t end)
    cpdef part(self, Py_ssize_t offset, Py_ssize_t size)
    cdef _map(self, Py_ssize_t size)
