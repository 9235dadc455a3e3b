from rml.protocol.flows.offers cimport Pages


cdef class Staging(Pages):
    cdef object _mapping
