cimport cython

from rml.fragment.codec cimport Chunk

cdef long LINK_WINDOW, _FRAME_COST, ACK_BYTES


@cython.final
@cython.no_gc
cdef class Frame:
    cdef readonly long number, size, behind
    cdef readonly list chunks
    cdef double sent_at

    @cython.locals(chunk=Chunk)
    cdef void fill(self, long number, list chunks, double now, long behind)


@cython.final
cdef class Sending:
    cdef readonly long next_number, acknowledged, in_flight, volume
    cdef public long window
    cdef readonly object unacknowledged, unsent
    cdef bint _direct
    cdef double _round_trip

    cpdef bint has_room(self) except -1
    @cython.locals(numbered=Frame)
    cpdef Frame add(self, list chunks, double now)
    @cython.locals(arrived=Frame)
    cpdef void acknowledge(self, long number, double now)
    @cython.locals(carried=long)
    cdef void _measure(self, Frame arrived, double seconds)


@cython.final
cdef class Receiving:
    cdef public long expected, owed
    cdef readonly dict early
    cdef long _early_bytes

    cpdef void hold(self, long number, data)
    cpdef next_held(self)
