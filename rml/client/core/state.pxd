cimport cython


@cython.final
cdef class State:
    cdef readonly str name
    cdef readonly object refusal
    cdef readonly bint attached, hung_up, before_parting


@cython.final
cdef class Life:
    cdef public State state
    cdef readonly str reason

    cpdef bint closed_here(self) except -1
