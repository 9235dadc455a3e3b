cimport cython

from rml.protocol.links.paths cimport Path


@cython.final
cdef class RelayTotals:
    cdef readonly long frames, drops, queued


@cython.final
cdef class RelayQueue:
    cdef readonly long size
    cdef public bint used
    cdef object _frames
    cdef RelayTotals _totals

    cdef accept(self, Path path, data, long hops)
    cdef bint _pass_at_once(self, Path path, data, long hops) except -1
    cdef long forward_one(self, Path path, long slot) except -1
    cdef _count(self, long size)
