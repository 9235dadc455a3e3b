from rml.client.core.operation cimport Operation
from rml.client.groups.collectives.arithmetic cimport Copies
from rml.client.groups.collectives.exchange cimport Exchange


cdef class Work:
    cdef public bytes call
    cdef public object data
    cdef public bint one_way
    cdef bint plain
    cdef Copies copies
    cdef object result, _steps

    cdef Operation advance(self, Exchange exchange)
    cdef stop(self)
    cdef outcome(self)
    cpdef deliver(self, result)
