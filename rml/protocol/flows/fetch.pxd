cimport cython

from rml.protocol.links.paths cimport Path
from rml.protocol.links.rma cimport Operation
from rml.protocol.links.spread cimport Rail, Spread
from rml.protocol.mailboxes.arena cimport Piece
from rml.protocol.mailboxes.mailbox cimport Mailbox

cdef double SLOW_READ


@cython.final
cdef class Fetch(Operation):
    cdef readonly Piece piece
    cdef Piece _being_read
    cdef Mailbox _mailbox
    cdef tuple _place
    cdef long _senders_ticket
    cdef double _began
    cdef object _fetched

    @cython.locals(path=Path, rail=Rail, spread=Spread)
    cdef take_up(self, unsigned long long way, key, base, fetched)
    cpdef _answered(self, result)
