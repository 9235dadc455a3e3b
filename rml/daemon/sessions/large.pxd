cimport cython

from rml.daemon.sessions.staging cimport Staging
from rml.protocol.flows.route cimport Route

cdef dict _HANDLERS, _UNPACKERS


@cython.final
cdef class LargeMessages:
    cdef dict _routes
    cdef Staging _staging
    cdef object _mailbox, _locate, _copies

    cdef handle(self, command, bytes body)
    cdef Route _route(self, number)
