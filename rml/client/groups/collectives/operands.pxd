cimport cython

cdef dict _libraries, _plans, _OP_CODES


cdef class Library:
    cpdef dtype(self, given)
    cpdef tuple shape(self, given)


cdef class NumPy(Library):
    cdef object _numpy

    cpdef dtype(self, given)
    cpdef tuple shape(self, given)


cdef class Torch(Library):
    cdef object _torch

    cpdef dtype(self, given)
    cpdef tuple shape(self, given)


@cython.final
cdef class Plan:
    cdef int given, element
    cdef bint converts, converts_back
    cdef object working, final, final_name


cdef Library library_of(given)
cdef known(given)
@cython.locals(count=Py_ssize_t, length=Py_ssize_t)
cdef Py_ssize_t count_of(tuple shape) except -1
cdef int check_op(op) except -1
cdef Plan plan_for(Library library, dtype, int op)
