cimport cython

from rml.formats.extents cimport Extents
from rml.fragment.codec cimport Chunk, Span

cdef long PAGE


@cython.final
cdef class Piece:
    cdef Span _own
    cdef readonly Arena arena
    cdef readonly long offset, size
    cdef long _holds

    cdef Piece _place(self, Span own, Arena arena, long offset, long size)
    cdef Span _memory(self)
    cdef write(self, long start, Chunk chunk, long position)
    cpdef Piece hold(self)
    cpdef release(self)
    cdef bint can_cut(self, long size) except -1
    @cython.locals(first=Piece)
    cdef Piece cut(self, long size)
    cpdef Piece leave_arena(self)


@cython.final
cdef class Arena:
    cdef readonly long held
    cdef readonly long overdue
    cdef Span memory
    cdef object _shared
    cdef Extents _extents
    cdef bint _retired

    cdef long warm(self) except? -1
    cdef give_back(self, long offset, long size)
    @cython.locals(piece=Piece, start=long)
    cpdef Piece allocate(self, long size)
    @cython.locals(piece=Piece, here=long, size=long)
    cpdef list adopt(self, list pieces)
