cimport cython

from rml.fragment.codec cimport Sink, Span
from rml.protocol.dispatch cimport Dispatcher
from rml.protocol.links.conversation cimport Conversation
from rml.protocol.links.intake cimport Intake
from rml.protocol.links.link cimport Shared
from rml.protocol.links.scheduler cimport Scheduler

cdef long RECEIPT, SMALLEST_TAIL, _LOOPBACK_TURN


@cython.final
cdef class DataPlane:
    cdef bint in_bulk
    cdef Intake _intake
    cdef Scheduler _scheduler
    cdef Shared _shared
    cdef Conversation _loopback
    cdef list _changed
    cdef Dispatcher _dispatcher
    cdef object _failover, _take_news

    cpdef receive(self, carrier, Span data)
    cpdef bint flush(self) except -1


cdef class Inlet(Sink):
    cdef DataPlane _plane
    cdef object _carrier

    cdef take(self, Span frame)
