cimport cython

from rml.client.core.operation cimport Operation
from rml.client.core.session cimport Session
from rml.client.topics.cursor cimport Cursor, Publication


@cython.final
cdef class Feed:
    cdef readonly str pattern
    cdef readonly object number, keep
    cdef readonly Cursor cursor
    cdef readonly dict waiters
    cdef public bint unsubscribed
    cdef Session _session
    cdef dict _awaited
    cdef object _hatch

    cpdef Publication take(self)
    cpdef Operation next(self)
