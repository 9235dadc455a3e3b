cimport cython

from rml.fragment.codec cimport Span
from rml.protocol.links.conversation cimport Traffic
from rml.protocol.links.paths cimport Path
from rml.protocol.links.rma cimport Rma

cdef long _SMALLEST_OFFER
cdef double _PROMPT


cdef class Pages:
    cdef readonly Span memory
    cdef readonly long holds

    cpdef hold(self)
    cpdef release(self)


@cython.final
cdef class Staged:
    cdef readonly Pages pages
    cdef readonly long offset, size
    cdef long position
    cdef double sent_at
    cdef object registration


@cython.final
cdef class Offers:
    cdef Rma _rma
    cdef object _pieces
    cdef bint _prompt

    cdef tuple offer(self, Path path, long position, Staged piece)
    cdef keep(self, long position, Staged piece)
    @cython.locals(piece=Staged)
    cdef settle(self, long stored, Traffic traffic)
    @cython.locals(piece=Staged)
    cpdef reclaim(self, position)
    cdef _withdraw(self, Staged piece)
