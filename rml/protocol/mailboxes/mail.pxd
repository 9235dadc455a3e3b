cimport cython
from libc.stdint cimport uint64_t

from rml.formats.batches cimport Remains
from rml.protocol.mailboxes.arena cimport Piece
from rml.protocol.mailboxes.credit cimport Account

cdef long BATCH_OVERHEAD, _WORTH_SWEEPING
cdef object _NOTHING
cdef object bisect_right


@cython.final
cdef class Origin:
    cdef readonly object address, group
    cdef readonly bytes label
    cdef readonly long channel, lane
    cdef readonly Account account

    cpdef Origin variant(self, Account account, long kind)


@cython.final
cdef class Parcel:
    cdef readonly uint64_t tag
    cdef readonly long size
    cdef readonly bint streamed
    cdef public long missed, asked, forwarded, consumed
    cdef public bint matched
    cdef public list pieces
    cdef public object feed, number, saved, ahead

    @cython.locals(piece=Piece)
    cpdef release(self)
    @cython.locals(piece=Piece, end=long)
    cdef list extents(self)


# A million may wait, which would be too many for the collector to look at in one step.
@cython.final
@cython.no_gc
cdef class Entry:
    cdef public Origin origin
    cdef public long cost
    cdef public double came
    cdef readonly long count, left, number
    cdef readonly bytes data
    cdef readonly Parcel parcel
    cdef Remains _remains

    cdef fill(self, Origin origin, long count, bytes data, long cost, Parcel parcel)
    cdef strike(self, long start, long end)
    @cython.locals(remains=Remains)
    cpdef list matching(self, tag)
    cpdef long compact(self) except -1
    cpdef long renumber(self) except -1


@cython.final
cdef class Ledger:
    cdef readonly long next_number, taken
    cdef readonly dict partial
    cdef list _numbers, _entries
    cdef long _dead, _recent

    cpdef list entries(self)
    cpdef add(self, Entry entry)
    @cython.locals(entry=Entry, at=Py_ssize_t)
    cdef long _index(self, long number) except -2
    cpdef Entry find(self, number)
    @cython.locals(entry=Entry, first=long, at=Py_ssize_t)
    cpdef take(self, long start, long end, list emptied)
