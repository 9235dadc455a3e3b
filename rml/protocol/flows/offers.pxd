cimport cython

from rml.fragment.codec cimport Span
from rml.fragment.fifo cimport Fifo
from rml.protocol.links.conversation cimport Conversation, Traffic
from rml.protocol.links.paths cimport Path
from rml.protocol.links.rma cimport Rma
from rml.protocol.links.spread cimport Rail

cdef long _SMALLEST_OFFER
cdef double _PROMPT


cdef class Pages:
    cdef readonly Span memory
    cdef readonly long holds

    cpdef hold(self)
    cpdef release(self)


@cython.final
cdef class Staged:
    cdef Span memory
    cdef readonly Pages pages
    cdef readonly long offset, size
    cdef long position
    cdef double sent_at
    cdef object registration


@cython.final
cdef class Offers:
    cdef Rma _rma
    cdef Fifo _pieces
    cdef bint _prompt

    @cython.locals(path=Path, rail=Rail, ticket=long)
    cdef tuple offer(self, Conversation conversation, long position, Staged piece)
    cdef keep(self, long position, Staged piece)
    @cython.locals(piece=Staged)
    cdef settle(self, long stored, Traffic traffic)
    @cython.locals(piece=Staged)
    cpdef reclaim(self, position)
    cdef _withdraw(self, Staged piece)
    @cython.locals(piece=Staged)
    cpdef pin(self)
