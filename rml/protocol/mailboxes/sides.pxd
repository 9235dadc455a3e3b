from libc.stdint cimport int64_t, uint32_t, uint64_t

from rml.protocol.mailboxes.arena cimport Arena


cdef class Reader:
    cdef readonly Arena arena

    cdef bint show(self, uint32_t channel, uint64_t number, bytes label, bytes batch) except -1
    cdef list marks(self, int64_t shown)
