cimport cython

from rml.formats.batches cimport Batches
from rml.fragment.codec cimport Chunk
from rml.protocol.flows.brake cimport Brake
from rml.protocol.flows.fetch cimport Fetch
from rml.protocol.flows.reassembly cimport Reassembly
from rml.protocol.flows.room cimport Room
from rml.protocol.links.conversation cimport Conversation
from rml.protocol.mailboxes.arena cimport Piece
from rml.protocol.mailboxes.credit cimport Account
from rml.protocol.mailboxes.mail cimport Entry, Origin, Parcel
from rml.protocol.mailboxes.mailbox cimport Mailbox
from rml.protocol.mailboxes.store cimport Store
from rml.protocol.timers cimport Alarm

cdef long BATCH_OVERHEAD, FLOW_POSITION, FRAME_PAYLOAD, MAIL, PARCEL_OVERHEAD, PIECE
cdef long ROUTE_WINDOW, _REPORT_BYTES, _REPORT_WHILE_BUSY
cdef object _STORED, partial


@cython.final
cdef class _Step:
    cdef object action
    cdef readonly object piece, message
    cdef bint ready


@cython.final
cdef class Inflow:
    cdef readonly Origin origin
    cdef object _rma, _mailboxes, _id, _gap, _steps
    cdef Store _totals
    cdef Mailbox _mailbox
    cdef Conversation _conversation
    cdef Account _account
    cdef Room _room
    cdef Alarm _report_alarm
    cdef dict _streams
    cdef long _stored, _stored_count, _announced, _reported, _prepaid
    cdef Brake _brake
    cdef bint _after_gap, _report_due, _overdrawn, _closed

    @cython.locals(batch=bytes, count=long, entry=Entry)
    cdef records(self, Chunk chunk)
    cdef _store(self, Entry entry, long size)
    cpdef _report_in_time(self)
    cdef bint _braked(self) except -1
    cpdef _store_reserved(self, Entry entry, long size)
    cdef _Step _then(self, _Step step)
    cpdef _ready(self, _Step step)
    @cython.locals(step=_Step)
    cdef _take_steps(self)
    cpdef report(self)
    cdef _note_wait(self)
    cdef Reassembly _arriving(self)
    cdef fragment(self, Chunk chunk)
    @cython.locals(parcel=Parcel, entry=Entry)
    cpdef _store_whole(self, Fetch fetch, tag, long size, long cost)
    cdef Fetch _fetch(self, Piece piece)
    cdef _make_way(self, Reassembly arriving, long size)
    cdef _Step _expect(self, Reassembly arriving, long size, piece)
    @cython.locals(piece=Piece, entry=Entry)
    cpdef _store_piece(self, Reassembly arriving, brought, bint last)
