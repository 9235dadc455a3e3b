cimport cython

from rml.fragment.codec cimport Chunk

cdef long _SMALL


@cython.final
cdef class Multiplexer:
    cdef readonly object control
    cdef readonly long queued
    cdef object _newcomers, _turns, _wake
    cdef bint _overtaken

    cpdef void post(self, outbox, Chunk chunk)
    @cython.locals(chunk=Chunk)
    cpdef list take(self, long capacity, bint control_only)
    @cython.locals(chunk=Chunk, share=long)
    cdef long _serve_newcomers(self, list chunks, long room) except -1
    @cython.locals(chunk=Chunk)
    cdef long _serve_in_turn(self, list chunks, long room) except -1
