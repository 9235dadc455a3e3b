from libc.stdint cimport uint64_t

from rml.client.channels.line cimport Line
from rml.client.core.arguments cimport Sink
from rml.client.core.operation cimport Operation
from rml.client.groups.post cimport Post
from rml.client.mail.mail cimport Mail
from rml.client.mail.queues cimport Source


cdef class Link:
    cdef readonly str address
    cdef readonly bint lends

    cdef Operation send(self, tag, data)
    cdef Operation receive(self, tag, into, bint copy)
    cdef bytes take(self, tag)
    cdef Operation receive_part(self, tag, into, Sink sink)
    cdef reuse_send(self, send)
    cdef reuse_receive(self, receive)
    cdef Mail oldest(self, uint64_t tag)
    cdef drop(self, Mail mail)


cdef class MailLink(Link):
    cdef readonly object destination
    cdef Source source
    cdef Post _post

    cdef Operation send(self, tag, data)
    cdef Operation receive(self, tag, into, bint copy)
    cdef reuse_send(self, send)
    cdef reuse_receive(self, receive)
    cdef Mail oldest(self, uint64_t tag)
    cdef drop(self, Mail mail)


cdef class ChannelLink(Link):
    cdef Line _line

    cdef Operation send(self, tag, data)
    cdef Operation receive(self, tag, into, bint copy)
    cdef bytes take(self, tag)
    cdef Operation receive_part(self, tag, into, Sink sink)
    cdef reuse_send(self, send)
    cdef reuse_receive(self, receive)
    cdef Mail oldest(self, uint64_t tag)
    cdef drop(self, Mail mail)


cdef class DeadLink(Link):
    cdef object _error

    cdef Operation send(self, tag, data)
    cdef Operation receive(self, tag, into, bint copy)
    cdef Mail oldest(self, uint64_t tag)
