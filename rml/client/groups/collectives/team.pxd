cimport cython
from libc.stdint cimport int64_t

from rml.client.core.operation cimport Operation
from rml.client.core.session cimport Session
from rml.client.groups.collectives.exchange cimport Exchange
from rml.client.groups.collectives.moving cimport Work

cdef int _BEGUN, _FINISHED


cdef class Collective(Operation):
    cdef bytes call
    cdef Work work, callers_work
    cdef readonly int64_t serial
    cdef bint blocking, attended, begun, worked
    cdef Collective after
    cdef Team team
    cdef object _roll

    cpdef _conclude(self)
    @cython.final
    cdef _deliver(self, Work work, result)
    cpdef collect(self)


@cython.final
cdef class Team:
    cdef readonly Session session
    cdef readonly object number, member, rank
    cdef readonly str context
    cdef readonly bint local
    cdef readonly tuple members
    cdef readonly dict ranks, channels
    cdef readonly Collective running
    cdef Collective _split
    cdef Exchange exchange
    cdef object _layout, _queue, _departure, _tally
    cdef double _allowed
    cdef int64_t _begun, _finished
    cdef str _mismatch

    @cython.locals(collective=Collective)
    cdef Collective _begin(self, Work work, bint blocking)
    @cython.locals(awaited=Operation)
    cdef Operation advance(self, Collective collective)
    cdef _mark_if_broken(self)
