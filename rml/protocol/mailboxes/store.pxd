cimport cython

from rml.protocol.mailboxes.credit cimport Pool


@cython.final
cdef class Store:
    cdef readonly object timers, bounds
    cdef readonly Pool pool, returns_pool
    cdef readonly long messages_delivered, messages_dropped
    cdef Pool _side_pool
