cimport cython

from rml.protocol.dispatch cimport Dispatcher
from rml.protocol.links.conversation cimport Conversation
from rml.protocol.links.intake cimport Intake
from rml.protocol.links.link cimport Shared
from rml.protocol.links.scheduler cimport Scheduler

cdef long _LOOPBACK_TURN


@cython.final
cdef class DataPlane:
    cdef Intake _intake
    cdef Scheduler _scheduler
    cdef Shared _shared
    cdef Conversation _loopback
    cdef list _changed
    cdef Dispatcher _dispatcher
    cdef object _failover, _take_news

    cpdef void receive(self, carrier, data)
    cpdef bint flush(self) except -1
