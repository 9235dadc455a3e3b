cimport cython
from libc.stdint cimport uint64_t

from rml.client.channels.inbox cimport Inbox, Receive, Roamers
from rml.client.channels.wire cimport Wire
from rml.client.core.arguments cimport Buffer
from rml.client.core.operation cimport Agenda
from rml.client.mail.mail cimport Mail
from rml.client.mail.matching cimport Posted
from rml.client.mail.queues cimport Source


cdef class Crowd(Roamers):
    cdef Agenda _agenda
    cdef Inbox _own
    cdef list _inboxes
    cdef object _error
    cdef Py_ssize_t _next, _open

    cpdef add(self, Inbox inbox)
    @cython.locals(inbox=Inbox, mail=Mail)
    cdef search(self, Receive receive)
    cdef thin(self)
    @cython.locals(inbox=Inbox)
    cpdef end(self, error)


cpdef _deliver(Inbox inbox, uint64_t tag, Buffer payload)
cpdef _search(Inbox inbox, Receive receive)
