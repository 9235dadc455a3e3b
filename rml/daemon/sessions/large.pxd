cimport cython

from rml.daemon.sessions.staging cimport Staging
from rml.protocol.flows.offers cimport Staged


@cython.final
cdef class LargeMessages:
    cdef dict _routes
    cdef Staging _staging
    cdef object _mailbox, _locate, _copies

    cdef handle(self, command, bytes body)
