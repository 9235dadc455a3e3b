cimport cython

from rml.client.groups.collectives.arithmetic cimport Arithmetic

cdef dict _libraries, _plans, _OP_CODES


cdef class Library:
    cdef Plan latest

    cpdef dtype(self, given)
    cpdef tuple shape(self, given)


cdef class NumPy(Library):
    cdef object _numpy

    cpdef dtype(self, given)
    cpdef tuple shape(self, given)


cdef class CuPy(NumPy):
    cdef object _cupy


cdef class Torch(Library):
    cdef object _torch

    cpdef dtype(self, given)
    cpdef tuple shape(self, given)


@cython.final
cdef class Plan:
    cdef int given, op, _kind
    cdef bint converts, converts_back
    cdef object dtype, working, final, final_name
    cdef Arithmetic arithmetic
    cdef bytes _call
    cdef Py_ssize_t _place, _count

    cdef bytes call(self, int kind, Py_ssize_t place, Py_ssize_t count)


cdef Library library_of(given)
cdef known(given)
@cython.locals(count=Py_ssize_t, length=Py_ssize_t)
cdef Py_ssize_t count_of(tuple shape) except -1
cdef int check_op(op) except -1
@cython.locals(plan=Plan)
cdef Plan plan_for(Library library, dtype, int op)
