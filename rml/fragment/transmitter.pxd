from rml.fragment.codec cimport Chunk, Draft


cdef class Transmitter:
    cdef object _plain

    cdef bint send_small(self, to, bytes frame) except -1
    cdef bint slot_ready(self, long slot) except -1
    cdef Draft draft(self, long slot, to)
    cdef bint send_draft(self, long slot, to, Chunk tail, long tail_at) except -1
