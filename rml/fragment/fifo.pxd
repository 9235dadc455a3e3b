cimport cython
from cpython.object cimport PyObject


@cython.final
@cython.no_gc
cdef class Fifo:
    cdef readonly Py_ssize_t length
    cdef PyObject **_items
    cdef Py_ssize_t _head, _capacity

    cpdef push(self, item)
    cpdef at(self, Py_ssize_t index)
    cpdef pop(self)
