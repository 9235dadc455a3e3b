cimport cython

from rml.fragment.fifo cimport Fifo
from rml.protocol.links.paths cimport Path
from rml.protocol.timers cimport Timers

cdef long SMALLEST_TAIL, _TICKETS
cdef double _MEMORY, _TRIAL, inf


@cython.final
@cython.no_gc
cdef class _Load:
    cdef long size

    cdef fill(self, long size)


@cython.final
cdef class Rail:
    cdef readonly Path path
    cdef readonly object signal
    cdef public bint up, failed
    cdef public double failed_at, rest
    cdef readonly double heard_at, waiting_since
    cdef readonly long carried
    cdef Timers _timers
    cdef Fifo _loads
    cdef long _cleared, _last_frame, _queued, _refused
    cdef double _seconds, _bytes, _unloaded_at

    cdef int next_ticket(self) except -1
    @cython.locals(load=_Load, ticket=int)
    cpdef int load(self, long size) except -1
    cdef load_frame(self, long size)
    cdef refuse(self, long size)
    @cython.locals(count=long, size=long)
    cpdef receipt(self, long ticket)
    @cython.locals(load=_Load, size=long)
    cdef long _unload(self, long count) except -1
    cdef double _idle(self) except? -1
    cdef double _duration(self, long size) except? -1
    @cython.locals(ahead=long)
    cdef double finish(self, long size) except? -1


@cython.final
cdef class Spread:
    cdef readonly list rails

    @cython.locals(rail=Rail, best=Path, soonest=double, finish=double)
    cpdef Path quickest(self, long size, Path otherwise)
    @cython.locals(rail=Rail)
    cpdef Rail on(self, Path path)
    @cython.locals(rail=Rail)
    cdef Rail reading_from(self, card_id)
