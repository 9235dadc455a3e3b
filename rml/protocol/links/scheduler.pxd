cimport cython

from rml.fragment.sequence cimport Frame
from rml.protocol.links.link cimport Link, Shared
from rml.protocol.links.paths cimport Path
from rml.protocol.timers cimport Alarm, Timers

cdef long ACK_BYTES, FRAME_CAPACITY, SMALL_CAPACITY


@cython.final
cdef class _Tenancy:
    cdef object slot, carrier
    cdef double active_at
    cdef long used


@cython.final
cdef class Scheduler:
    cdef readonly dict blocked
    cdef Shared _shared
    cdef dict _awake, _tenants, _waiting, _refused
    cdef Timers _timers
    cdef long _quota
    cdef list _free
    cdef Alarm _retry

    cdef void flush(self)
    cdef void _pump(self, Link link)
    @cython.locals(tenancy=_Tenancy)
    cdef void _pump_in_bulk(self, Link link, Path path)
    cdef void _send_small(self, Link link, Path path, list chunks)
    cdef bint _has_frames(self, Link link) except -1
    @cython.locals(numbered=Frame)
    cdef long _send_one(self, Link link, Path path, slot) except -1
    @cython.locals(tenancy=_Tenancy)
    cdef _Tenancy _tenancy(self, Link link, carrier)
    @cython.locals(tenancy=_Tenancy)
    cdef void _reclaim(self)
    @cython.locals(tenancy=_Tenancy)
    cdef void _evict(self, Link link)
    @cython.locals(link=Link)
    cpdef void _try_again(self)
