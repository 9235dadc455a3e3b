cimport cython

from rml.formats.extents cimport Extents


@cython.final
cdef class Piece:
    cdef readonly object view
    cdef readonly Arena arena
    cdef readonly long offset, size
    cdef long _holds

    cpdef Piece hold(self)
    cpdef release(self)
    cdef bint can_cut(self, long size) except -1
    cdef Piece cut(self, long size)
    cpdef Piece leave_arena(self)


@cython.final
cdef class Arena:
    cdef readonly long held
    cdef object _memory, _discard
    cdef Extents _extents
    cdef bint _retired

    cdef give_back(self, long offset, long size)
    cpdef Piece allocate(self, long size)
    @cython.locals(piece=Piece, here=long, size=long)
    cpdef list adopt(self, list pieces)
