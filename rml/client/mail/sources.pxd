cimport cython

from rml.client.core.session cimport Session
from rml.client.mail.lane cimport Receive
from rml.client.mail.queues cimport Source
from rml.client.mail.receiving cimport Receiver


@cython.final
cdef class Sources:
    cdef readonly object watches
    cdef Session _session
    cdef Receiver _receiver
    cdef dict _gone
    cdef Py_ssize_t _crowded_at
    cdef long _era

    cpdef check(self, Receive receive, bint caught_up)
