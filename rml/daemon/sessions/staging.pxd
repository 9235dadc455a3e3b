from rml.protocol.flows.offers cimport Pages, Staged


cdef class Staging(Pages):
    cdef object _area, _review
    cdef long _lately, _ever

    cdef Staged piece(self, long offset, long size)
