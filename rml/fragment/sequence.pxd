cimport cython

from rml.fragment.codec cimport Chunk, Span
from rml.fragment.fifo cimport Fifo

cdef long LINK_WINDOW, _FRAME_COST


@cython.final
@cython.no_gc
cdef class Frame:
    cdef readonly long number, size, behind
    cdef readonly list chunks
    cdef double sent_at

    @cython.locals(chunk=Chunk)
    cdef fill(self, long number, list chunks, double now, long behind)


@cython.final
cdef class Sending:
    cdef readonly long next_number, acknowledged, in_flight, unsent, volume
    cdef public long window
    cdef readonly Fifo unacknowledged
    cdef bint _direct
    cdef double _round_trip

    cpdef bint has_room(self) except -1
    @cython.locals(numbered=Frame)
    cpdef add(self, list chunks, double now)
    cdef Frame next_unsent(self)
    @cython.locals(arrived=Frame)
    cpdef acknowledge(self, long number, double now)
    @cython.locals(carried=long)
    cdef _measure(self, Frame arrived, double seconds)


@cython.final
cdef class Receiving:
    cdef public long expected, owed
    cdef readonly dict early
    cdef long _early_bytes

    cpdef hold(self, long number, Span frame)
    cpdef Span next_held(self)
