cimport cython

from rml.protocol.mailboxes.arena cimport Arena
from rml.protocol.mailboxes.mailbox cimport Mailbox
from rml.protocol.timers cimport Alarm, Timers

cdef long LEAST_LEAD
cdef double BRAKING, FRESH_PAGES, _LOOK, inf


@cython.final
cdef class Brake:
    cdef Timers _timers
    cdef Mailbox _mailbox
    cdef Alarm _alarm
    cdef double _until

    cpdef bint holds(self, long size, long lead) except -1
    cdef bint _worth_waiting(self, Arena arena, long size, long lead) except -1
