cimport cython

from rml.fragment.codec cimport Chunk
from rml.fragment.fifo cimport Fifo
from rml.protocol.flows.offers cimport Offers, Staged
from rml.protocol.flows.queue cimport Abort, Batch, Begin, Item, Part, Totals
from rml.protocol.links.conversation cimport Conversation
from rml.protocol.links.link cimport Link
from rml.protocol.timers cimport Alarm

cdef long BATCH_OVERHEAD, FLOW_POSITION, FRAGMENT, FRAME_PAYLOAD, PARCEL_OVERHEAD, RECORDS
cdef long ROUTE_WINDOW, WIDEST_WINDOW, _ITEM_OVERHEAD, _MERGE_BELOW
cdef double FLOW_IDLE
cdef object _ASK, _BEGIN, _GIVE_BACK, _OFFER, _SYNC, _WHOLE
cdef long _within_reason(long room) except -1


@cython.final
cdef class Outflow:
    cdef readonly object key, debt
    cdef public object writer
    cdef readonly long accepted, accepted_count, stored, stored_count, unwritten, dispatched
    cdef public long wanted
    cdef readonly Offers offers
    cdef object _network, _table, _queue, _barriers, _failure
    cdef Fifo _outbox
    cdef Totals _totals
    cdef list _untold
    cdef Link _link
    cdef Conversation _conversation
    cdef long _id, _credit, _serial, _allowed, _synced, _idle_mark
    cdef bint _used, _asked
    cdef Alarm _idle_alarm

    cdef long covered(self) except -1
    cdef long window(self) except -1
    cpdef send(self, long count, bytes data)
    cpdef begin(self, tag, long size)
    cpdef piece(self, Staged piece)
    cdef whole(self, tag, Staged piece)
    cpdef want(self, long size)
    cdef _enqueue(self, Item item)
    cdef long _dequeue(self, Item item) except -1
    cdef _tell(self, call, tuple fields)
    cpdef advance(self)
    cdef bint _dispatch(self, Conversation conversation, Item item) except -1
    cdef bint _pay_and_post(self, long count, bytes data) except -1
    cdef bint _send_piece(self, Staged piece) except -1
    cdef _ask(self, long need)
    cdef _announce(self, tag, long size)
    cpdef grant(self, long credit)
    cpdef allow(self, long serial, long size)
    cpdef confirm(self, long stored, long count, long credit)
    cdef _count_stored(self, long count)
    cdef _moved_on(self)
    cdef _leave(self, Conversation conversation)
