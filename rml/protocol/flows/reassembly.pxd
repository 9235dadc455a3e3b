cimport cython

from rml.protocol.mailboxes.arena cimport Piece
from rml.protocol.mailboxes.mail cimport Parcel
from rml.protocol.mailboxes.mailbox cimport Mailbox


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
    cpdef Piece fill(self, long piece_size, body)
