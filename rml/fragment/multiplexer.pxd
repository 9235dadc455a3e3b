cimport cython

from rml.fragment.codec cimport Chunk
from rml.fragment.fifo cimport Fifo

cdef long _SMALL, SMALLEST_TAIL

@cython.locals(last=Chunk)
cdef bint _ends_in_a_tail(list chunks) except -1


cdef class Sleeper:
    cdef bint is_awake
    cdef Fifo _awake

    cdef wake(self)


@cython.final
cdef class Multiplexer:
    cdef readonly Fifo control
    cdef readonly long queued
    cdef Fifo _newcomers, _turns
    cdef Sleeper _owner
    cdef bint _overtaken

    cpdef post(self, Fifo outbox, Chunk chunk)
    @cython.locals(chunk=Chunk)
    cpdef list take(self, long capacity, bint control_only)
    @cython.locals(chunk=Chunk, outbox=Fifo, share=long)
    cdef long _serve_newcomers(self, list chunks, long room) except -1
    @cython.locals(chunk=Chunk, outbox=Fifo)
    cdef long _serve_in_turn(self, list chunks, long room) except -1
    @cython.locals(first=Chunk, second=Chunk)
    cdef long _companion(self, Fifo outbox, list chunks) except -1
