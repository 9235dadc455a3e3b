cimport cython

from rml.formats.pieces cimport next_piece
from rml.protocol.flows.offers cimport Staged
from rml.protocol.flows.outflow cimport Outflow
from rml.protocol.flows.queue cimport Totals

cdef long FLOW_POSITION, FRAME_PAYLOAD, PIECE, ROUTE_WINDOW, _WORTH_TELLING
cdef object _WINDOW


@cython.final
cdef class Route:
    cdef readonly long start_count
    cdef Totals _totals
    cdef object _key, _failure, _debt, _seeking, _copier, _number, _notify, _wanted
    cdef object _message_limit
    cdef Outflow _flow
    cdef long _unconfirmed, _start, _limit, _staged, _told_stored
    cdef bint _tell_when_settled

    cpdef open(self, Outflow flow, long ahead)
    cpdef send(self, long count, bytes data)
    cpdef begin(self, tag, size)
    cpdef piece(self, Staged piece)
    cpdef whole(self, tag, Staged piece)
    cdef _stage(self, long position)
    cpdef long _reach(self, Outflow flow) except -1
    @cython.locals(step=long)
    cpdef update(self)
    cdef _tell(self, Outflow flow)
