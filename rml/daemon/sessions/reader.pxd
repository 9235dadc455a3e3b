cimport cython
from libc.stdint cimport uint64_t

from rml.ipc.notes cimport NoteWriter
from rml.protocol.mailboxes.mailbox cimport Mailbox

cdef long HUNGRY, NOTICES, RUN


@cython.final
cdef class Reader:
    cdef readonly object show, arena
    cdef readonly NoteWriter notices
    cdef readonly bint more
    cdef public bint ended
    cdef readonly dict routes
    cdef readonly Mailbox mailbox
    cdef object _segment, _words, _read_marks, _misbehaved
    cdef long _deferred
    cdef bint _closed

    @cython.locals(lanes=uint64_t)
    cpdef bint waits_for(self, int lane) except -1
    cdef _check_backlog(self)
