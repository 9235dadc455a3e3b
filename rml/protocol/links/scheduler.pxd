cimport cython

from rml.fragment.fifo cimport Fifo
from rml.protocol.links.link cimport Link, Shared
from rml.protocol.links.paths cimport Path
from rml.protocol.timers cimport Alarm, Timers

cdef long FRAME_CAPACITY, NO_SLOT, SMALL_CAPACITY


@cython.final
cdef class _Tenancy:
    cdef object carrier
    cdef double active_at
    cdef long slot, used


@cython.final
cdef class Scheduler:
    cdef readonly dict blocked
    cdef Shared _shared
    cdef Fifo _awake
    cdef dict _tenants, _waiting, _refused
    cdef Timers _timers
    cdef long _quota
    cdef list _free
    cdef Alarm _retry

    @cython.locals(link=Link)
    cdef flush(self)
    @cython.locals(link=Link)
    cdef _wake_blocked(self)
    @cython.locals(link=Link)
    cdef _wake_next_in_turn(self)
    cdef _pump(self, Link link)
    @cython.locals(tenancy=_Tenancy)
    cdef _pump_in_bulk(self, Link link, Path path)
    cdef _send_small(self, Link link, Path path, list chunks)
    cdef bint _has_frames(self, Link link) except -1
    @cython.locals(size=long)
    cdef long _send_one(self, Link link, Path path, long slot) except -1
    @cython.locals(tenancy=_Tenancy)
    cdef _Tenancy _tenancy(self, Link link, Path path)
    @cython.locals(tenancy=_Tenancy)
    cdef _reclaim(self)
    @cython.locals(tenancy=_Tenancy)
    cdef _evict(self, Link link)
    @cython.locals(link=Link)
    cpdef _try_again(self)
