cimport cython

from rml.fragment.codec cimport Chunk
from rml.protocol.mailboxes.arena cimport Piece
from rml.protocol.mailboxes.mail cimport Parcel
from rml.protocol.mailboxes.mailbox cimport Mailbox

cdef long PIECE, SLOW_BYTES
cdef double SLOW_TIME


@cython.final
cdef class Reassembly:
    cdef readonly long serial, left
    cdef public long cost, aside, stuck, allowed
    cdef public Parcel parcel
    cdef public tuple timed
    cdef Mailbox _mailbox
    cdef Piece _rest, _piece
    cdef long _filled

    cdef Piece next_piece(self, long size)
    cdef _release_rest(self)
    cpdef Piece fill(self, Chunk fragment)
