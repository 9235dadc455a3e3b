cimport cython

from rml.client.channels.line cimport Line
from rml.client.channels.poller cimport Poller
from rml.client.channels.wire cimport Polled, Wire
from rml.client.core.session cimport Session


@cython.final
cdef class Channels:
    cdef readonly Poller poller
    cdef readonly dict ends
    cdef Session _session
    cdef dict _exchanges
    cdef readonly object numbers
    cdef object _echo
    cdef int _unanswered
    cdef double _check_at

    @cython.locals(endpoint=Polled, wire=Wire, line=Line)
    cdef advance(self)
    cdef woken(self)
    cdef bint arm(self) except -1
