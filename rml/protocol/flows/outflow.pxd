cimport cython

from rml.fragment.codec cimport Chunk
from rml.protocol.flows.offers cimport Offers, Staged
from rml.protocol.flows.queue cimport Abort, Batch, Begin, Item, Part
from rml.protocol.links.conversation cimport Conversation
from rml.protocol.links.link cimport Link
from rml.protocol.links.paths cimport Path
from rml.protocol.timers cimport Alarm

cdef long BATCH_OVERHEAD, FLOW_POSITION, FRAGMENT, PARCEL_OVERHEAD, RECORDS, ROUTE_WINDOW

cdef long _within_reason(long room) except -1


@cython.final
cdef class Outflow:
    cdef readonly object key, debt
    cdef public object writer
    cdef readonly long accepted, accepted_count, stored, stored_count, unwritten, dispatched
    cdef public long wanted
    cdef readonly Offers offers
    cdef object _network, _table, _outbox, _queue, _barriers, _failure
    cdef list _untold
    cdef Link _link
    cdef Conversation _conversation
    cdef long _id, _credit, _serial, _allowed, _synced, _idle_mark
    cdef bint _used, _asked
    cdef Alarm _idle_alarm

    cdef long covered(self) except -1
    cdef long window(self) except -1
    cpdef void send(self, long count, bytes data)
    cpdef void begin(self, tag, long size)
    cpdef void piece(self, Staged piece)
    @cython.locals(path=Path)
    cdef void whole(self, tag, Staged piece)
    cpdef void want(self, long size)
    cdef void _enqueue(self, Item item)
    cdef long _dequeue(self, Item item) except -1
    cdef void _tell(self, call, tuple fields)
    cpdef void advance(self)
    cdef bint _dispatch(self, Conversation conversation, Item item) except -1
    cdef bint _pay_and_post(self, long count, bytes data) except -1
    cdef void _send_piece(self, Conversation conversation, Staged piece)
    cdef void _ask(self, long need)
    cdef void _announce(self, Begin begin)
    cpdef void grant(self, long credit)
    cpdef void allow(self, long serial, long size)
    cpdef void confirm(self, long stored, long count, long credit)
    cdef void _count_stored(self, long count)
    cdef void _moved_on(self)
    cdef void _leave(self, Conversation conversation)
