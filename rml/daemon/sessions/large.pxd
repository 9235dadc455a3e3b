cimport cython

from rml.daemon.sessions.staging cimport Staging
from rml.formats.fields cimport Fields
from rml.protocol.flows.route cimport Route

cdef dict _HANDLERS, _LAYOUTS


@cython.final
cdef class LargeMessages:
    cdef dict _routes
    cdef Staging _staging
    cdef object _mailbox, _locate, _copies

    @cython.locals(layout=Fields)
    cdef handle(self, command, bytes body)
    cdef Route _route(self, number)
