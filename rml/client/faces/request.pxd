cimport cython

from rml.client.core.operation cimport Operation


@cython.no_gc_clear
cdef class Holder:
    cdef readonly object _client, _waiter
    cdef readonly Operation _operation


cdef class Taken:
    cdef readonly object _client, _message, source
    cdef public bint _answered
