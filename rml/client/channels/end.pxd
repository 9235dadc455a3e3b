cimport cython

from rml.client.channels.poller cimport Poller
from rml.client.channels.line cimport Line


@cython.final
cdef class End:
    cdef public bint of_group
    cdef readonly Line line
    cdef readonly object number, fate, site, introduction, opening
    cdef readonly bint sealed, closed, deserted, over
    cdef Poller _poller
    cdef object _session, _peer, _hatch, _wire, _card, _tally, _heard
    cdef int _answers, _troubles
    cdef double _heard_at
    cdef long _retries_then
    cdef bint _farewell
