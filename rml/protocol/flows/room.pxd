cimport cython

from rml.protocol.flows.brake cimport Brake
from rml.protocol.flows.reassembly cimport Reassembly
from rml.protocol.links.conversation cimport Conversation
from rml.protocol.mailboxes.credit cimport Account, Pool
from rml.protocol.mailboxes.mail cimport Parcel

cdef long MOST_CREDIT, PARCEL_OVERHEAD, ROUTE_WINDOW, _FIRST_ADVANCE
cdef object _ALLOW, _GRANT, _RECALL


@cython.final
cdef class Room:
    cdef readonly long credit, appetite, reserved
    cdef readonly Reassembly arriving
    cdef Account _account
    cdef Pool _pool
    cdef Conversation _conversation
    cdef object _flow
    cdef Brake _brake
    cdef Reassembly _unbegun

    cdef spend(self, long cost)
    cdef long advance(self, long need) except -1
    cdef give_back(self, long credit)
    cpdef granted(self, long amount)
    cdef begin(self, Reassembly arriving, bint paid, long returned)
    cdef long _cost(self, Parcel parcel) except -1
    cdef _reserve(self, Reassembly arriving, long cost)
    cdef allow(self, Parcel parcel, long size)
    cpdef _let_begin(self)
    cdef _allow_ahead(self, Reassembly arriving)
    cdef bint make_way(self, Reassembly arriving) except -1
    cdef release(self, Reassembly arriving)
    cdef _end_aside(self, Reassembly arriving)
    cdef Reassembly end_arrival(self)
