cimport cython
from libc.stdint cimport uint64_t

from rml.protocol.flows.offers cimport Staged

cdef long BATCH_OVERHEAD, OPENING_WINDOW, OUTBOUND_POOL, PARCEL_OVERHEAD, _MOST_AHEAD


@cython.final
cdef class Totals:
    cdef public long flows, messages_sent, queued

    cpdef long allowance(self) except -1


cdef class Item:
    cdef readonly long size


@cython.final
cdef class Batch(Item):
    cdef readonly bytes data
    cdef readonly long messages
    cdef object _tags


@cython.final
cdef class Begin(Item):
    cdef readonly uint64_t tag
    cdef readonly long length


@cython.final
cdef class Part(Item):
    cdef readonly Staged piece


@cython.final
cdef class Abort(Item):
    cdef readonly long skipped
