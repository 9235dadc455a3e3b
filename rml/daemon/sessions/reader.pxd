cimport cython
from libc.stdint cimport uint64_t

from rml.ipc.notes cimport NoteWriter
from rml.protocol.mailboxes.mailbox cimport Mailbox

cdef long HUNGRY, NOTICES, RUN, TAKEN, _A_RINGFUL, _RUN_NUMBERS


@cython.final
cdef class Reader:
    cdef readonly object show, arena
    cdef readonly NoteWriter notices
    cdef readonly bint more
    cdef public bint ended
    cdef readonly dict routes
    cdef readonly Mailbox mailbox
    cdef object _segment, _words, _read_mark, _misbehaved
    cdef uint64_t _open_run
    cdef long _known_start, _known_end, _deferred
    cdef bint _closed

    @cython.locals(open_run=uint64_t)
    cpdef list marks(self, long shown)
    @cython.locals(low_bits=long)
    cdef long _start_of(self, uint64_t run, long shown) except? -1
    @cython.locals(count=long, end=long)
    cdef tuple _news_in(self, uint64_t run, long shown)
    @cython.locals(lanes=uint64_t)
    cpdef bint waits_for(self, int lane) except -1
    cdef _check_backlog(self)
