cimport cython

from rml.protocol.links.conversation cimport Conversation
from rml.protocol.timers cimport Alarm

cdef long TOPIC_OVERHEAD


@cython.final
cdef class _Edge:
    cdef Conversation conversation
    cdef readonly object outbox
    cdef public long reached, seen, silent


@cython.final
cdef class Fork:
    cdef readonly bytes tree
    cdef readonly object broken
    cdef readonly long sent, reached
    cdef readonly dict edges
    cdef object _network, _forks, _moved
    cdef Alarm _looking
    cdef double _interval

    @cython.locals(edge=_Edge)
    cpdef send(self, call, tuple fields, long size)
    @cython.locals(edge=_Edge, each=_Edge, slowest=long)
    cpdef hear(self, conversation, position)
