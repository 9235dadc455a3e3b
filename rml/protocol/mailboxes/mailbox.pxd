cimport cython

from rml.formats.batches cimport Batches
from rml.protocol.mailboxes.arena cimport Piece
from rml.protocol.mailboxes.credit cimport Account
from rml.protocol.mailboxes.mail cimport Entry, Ledger, Origin, Parcel
from rml.protocol.mailboxes.sides cimport Reader
from rml.protocol.timers cimport Timers

cdef long BATCH_OVERHEAD, KEEP, LARGE, TAKEN, _COMPACTED_AT_ONCE, _REAP_AFTER
cdef long _SHOWN_AT_ONCE
cdef double STALL, _NEXT_TURN
cdef _add(dict freed, Account account, long amount)
cdef bint _is_emptied(item) except -1


@cython.final
cdef class Mailbox:
    cdef readonly object name, streams
    cdef readonly Reader reader
    cdef readonly dict senders, accounts
    cdef readonly long detachments
    cdef public bint keep
    cdef public long clearings, landed
    cdef object _store, _waiting
    cdef Timers _timers
    cdef Ledger _shown
    cdef dict _kept, _streamed, _announced
    cdef long _emptied, _held, _unreaped, _count
    cdef bint _stall_told, _shows_soon

    @cython.locals(entry=Entry)
    cdef list _wait_again(self, list items, dict freed)
    cdef deliver(self, Entry entry)
    @cython.locals(entry=Entry, left=long)
    cpdef show_waiting(self)
    cdef bint _show(self, Entry entry) except -1
    cdef Piece in_arena(self, long size)
    cpdef Piece allocate(self, long size)
    cdef reap_in_time(self)
    @cython.locals(kind=long, start=long, end=long)
    cpdef reap(self)
    @cython.locals(entry=Entry)
    cdef _forget(self, list received)
    @cython.locals(account=Account, amount=long)
    cdef _release(self, dict freed)
    @cython.locals(entry=Entry, parcel=Parcel, account=Account, cost=long)
    cdef _drop(self, list entries)
    @cython.locals(entry=Entry, copied=long)
    cpdef bint compact(self) except -1
    @cython.locals(entry=Entry)
    cpdef long purge(self, list entries, tag, source) except -1
    @cython.locals(entry=Entry, start=long, end=long)
    cdef long _remove(self, list entries, tag) except -1
    @cython.locals(start=long, end=long)
    cdef _shrink(self, Entry entry, tag, dict freed, list dropped)
