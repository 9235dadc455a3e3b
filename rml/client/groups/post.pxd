cimport cython

from rml.client.core.session cimport Session
from rml.client.mail.lane cimport Lane, Receive
from rml.client.mail.queues cimport Source
from rml.client.mail.receiving cimport Receiver
from rml.client.mail.sending cimport Sender


@cython.final
cdef class Post:
    cdef readonly Session session
    cdef readonly Sender sender
    cdef readonly Lane lane
    cdef readonly object launcher
    cdef readonly set broken
    cdef Receiver _receiver

    cpdef Receive receive(self, tag, Source source, into, bint copy)
