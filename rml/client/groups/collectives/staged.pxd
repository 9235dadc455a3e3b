cimport cython


@cython.final
cdef class Staged:
    cdef readonly object memory, source
    cdef object _target
    cdef Py_ssize_t _stored
