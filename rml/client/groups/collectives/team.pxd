cimport cython
from libc.stdint cimport int64_t

from rml.client.core.operation cimport Operation
from rml.client.core.session cimport Session
from rml.client.groups.collectives.exchange cimport Exchange
from rml.client.groups.collectives.layout cimport Layout
from rml.client.groups.collectives.moving cimport Work
from rml.client.groups.collectives.reducing cimport Reduction
from rml.formats.words cimport Words

cdef int _BEGUN, _FINISHED, _ALLREDUCE


cdef class Collective(Operation):
    cdef bytes call
    cdef Work work, callers_work
    cdef readonly int64_t serial
    cdef bint blocking, attended, begun, worked
    cdef Collective after
    cdef Team team
    cdef object _roll

    @cython.locals(awaited=Operation)
    @cython.final
    cdef resume(self)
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
    cdef Layout _layout
    cdef Words _tally
    cdef object _queue, _departure
    cdef double _allowed
    cdef int64_t _begun, _finished
    cdef str _mismatch

    @cython.locals(reduction=Reduction)
    cdef Work _reduction(self, int kind, array, op, out, root)
    @cython.locals(collective=Collective)
    cdef Collective _begin(self, Work work, bint blocking)
    @cython.locals(awaited=Operation)
    cdef Operation advance(self, Collective collective)
    cdef _mark_if_broken(self)
