cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from rml.daemon.sessions.marks cimport Marks
from rml.formats.words cimport Words
from rml.ipc cimport _native
from rml.ipc._native cimport Ring
from rml.ipc.notes cimport NoteWriter
from rml.protocol.mailboxes.mailbox cimport Mailbox
from rml.protocol.mailboxes.sides cimport Reader as MailboxReader

cdef long HUNGRY, NOTICES, RUN


cdef class Reader(MailboxReader):
    cdef readonly NoteWriter notices
    cdef readonly bint more
    cdef public bint ended
    cdef readonly dict routes
    cdef readonly Mailbox mailbox
    cdef object _segment, _misbehaved
    cdef Ring _mail
    cdef Words _words
    cdef Marks _marks
    cdef long _deferred
    cdef bint _closed

    @cython.locals(lanes=uint64_t)
    cpdef bint waits_for(self, int lane) except -1
    cdef bint show(self, uint32_t channel, uint64_t number, bytes label, bytes batch) except -1
    cdef list marks(self, int64_t shown)
    cdef _check_backlog(self)
