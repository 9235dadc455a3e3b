cimport cython
from libc.stdint cimport uint64_t

from rml.client.channels.table cimport Channels
from rml.client.core.guard cimport Guard
from rml.client.core.operation cimport Agenda, Operation
from rml.client.core.port cimport Port
from rml.client.core.session cimport Session
from rml.client.core.staging cimport Staging
from rml.client.core.state cimport Life
from rml.client.mail.lane cimport Receive
from rml.client.mail.receiving cimport Receiver
from rml.client.mail.route cimport Send
from rml.client.mail.sending cimport Outlet, Sender
from rml.client.mail.sources cimport Sources
from rml.formats cimport notes
from rml.ipc.notes cimport NoteReader

cdef int UNSENT
cdef long REQUESTS
cdef object OPEN, BROKEN


@cython.final
cdef class Engine:
    cdef readonly Session session
    cdef readonly Life life
    cdef readonly Agenda agenda
    cdef readonly Guard guard
    cdef readonly Port port
    cdef readonly Staging staging
    cdef readonly Sender sender
    cdef readonly Receiver receiver
    cdef readonly Sources sources
    cdef readonly Channels channels
    cdef readonly object events, regions, transfers, groups, caller, board
    cdef readonly object publisher, subscriptions
    cdef readonly dict handlers
    cdef public Operation last_flush
    cdef bint _in_step
    cdef uint64_t _rings
    cdef NoteReader _notices
    cdef object _event_waiters
    cdef dict _unanswered_watches, _unanswered_services, _awaited_feeds

    cpdef enter(self)
    cpdef admit(self)
    cdef bint _has_news(self) except -1
    cdef refuse(self)
    @cython.locals(send=Send)
    cpdef Send send(self, Outlet outlet, to, tag, data, inspect)
    @cython.locals(send=Send)
    cdef Send send_later(self, Outlet outlet, to, tag, data)
    @cython.locals(receive=Receive)
    cpdef Receive prepare(self, tag, source, into, bint borrow)
    cpdef Receive post(self, Receive receive)
    cpdef bint expects_news(self) except -1
    cpdef advance(self)
    cdef _advance(self, bint channels)
    cdef bint has_channels(self) noexcept
    cdef bint arm(self, uint64_t seen) except -1
    cdef _catch_up(self)
    cdef _read_mail(self)
    cdef _read_notices(self, long left)
    cpdef leave(self)
    cdef _tidy_and_leave(self)
    cdef void _post_unsent(self) noexcept
    cpdef woken(self)
