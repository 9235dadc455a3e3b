cimport cython

from rml.fragment.codec cimport Chunk, Header, Span
from rml.fragment.fifo cimport Fifo
from rml.fragment.multiplexer cimport Multiplexer, Sleeper
from rml.fragment.sequence cimport Frame, Receiving, Sending
from rml.protocol.links.conversation cimport Conversation, Traffic
from rml.protocol.links.paths cimport Path, Peer
from rml.protocol.links.relay cimport RelayQueue, RelayTotals
from rml.protocol.links.signals cimport Signals
from rml.protocol.links.spread cimport Rail, Spread
from rml.protocol.timers cimport Alarm, Timers

cdef long ACK_BYTES, DATA, FRAME_PAYLOAD, HEADER_SIZE, MAX_FRAME, NO_SLOT, SMALL_CAPACITY
cdef long SMALLEST_TAIL
cdef double ACK_DELAY


@cython.final
cdef class Shared:
    cdef readonly Timers timers
    cdef readonly Signals signals
    cdef readonly RelayTotals relayed
    cdef public long window
    cdef readonly Fifo awake
    cdef readonly dict stirred


@cython.final
cdef class Link(Sleeper):
    cdef readonly Peer peer
    cdef readonly object provider
    cdef public long epoch
    cdef readonly Traffic traffic
    cdef readonly RelayQueue forwarded
    cdef readonly Path arrival, path
    cdef public bint alert, given_up
    cdef public object problem
    cdef readonly Sending sending
    cdef readonly Receiving receiving
    cdef readonly Conversation conversation
    cdef Shared _shared
    cdef int _flag
    cdef Alarm _ack_alarm
    cdef bint _ack_due
    cdef Header _header
    cdef dict _sent_in_place

    @cython.locals(size=long)
    cdef Path next_path(self, Path path)
    @cython.locals(sent=bint, bulk=bint, rail=Rail)
    cdef long transmit(self, Path path, long slot) except -1
    cdef Header _head(self, Path path, int kind, int probe, long number)
    cpdef signal(self, Path path, int kind, int probe=*)
    cdef list receive(self, long number, Span data)
    cdef heard(self, long acknowledged, long window, long size)
    cdef bint owes_much(self) except -1
    cdef acknowledge_now(self)
