cimport cython

from rml.protocol.links.conversation cimport Conversation
from rml.protocol.links.paths cimport Path
from rml.protocol.links.signals cimport Signals
from rml.protocol.links.spread cimport Rail
from rml.protocol.timers cimport Alarm, Timers

cdef long READ_WINDOW
cdef double _NEXT_TURN, _RETRY


cdef class Operation:
    cdef readonly Rma rma
    cdef readonly Conversation conversation
    cdef readonly Path path
    cdef readonly bint stranded, _started
    cdef public double patience
    cdef public object first_since
    cdef bint rationed, _finished, _write
    cdef Rail _rail
    cdef long _size, _ticket
    cdef object _local, _key, _address

    cpdef start(self, Path path, local, key, address, bint write)
    @cython.final
    cdef bint attempt(self) except -1
    @cython.final
    cdef _leave(self)


@cython.final
cdef class Rma:
    cdef readonly Timers timers
    cdef Signals _signals
    cdef Alarm _retry
    cdef object _contacts
    cdef dict _refused, _buried
    cdef bint _room_made

    cdef submit(self, Operation operation)
    cdef bint _try(self, Operation operation) except -1
    cdef made_room(self)
    cdef lend(self, Path path, view)
