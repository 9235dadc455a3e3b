cimport cython

from rml.protocol.links.conversation cimport Traffic
from rml.protocol.links.paths cimport Path


@cython.final
cdef class Staged:
    cdef readonly object view, pages
    cdef readonly long size
    cdef long position
    cdef object registration


@cython.final
cdef class Offers:
    cdef object _rma, _pieces

    cdef tuple offer(self, Path path, long position, Staged piece)
    cdef keep(self, long position, Staged piece)
    @cython.locals(piece=Staged)
    cdef settle(self, long stored, Traffic traffic)
    @cython.locals(piece=Staged)
    cpdef reclaim(self, position)
    cdef _withdraw(self, Staged piece)
