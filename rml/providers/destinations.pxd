cimport cython
from libc.stdint cimport uintptr_t


@cython.final
cdef class Destination:
    cdef public object address, handle, peer, last_error, failing
    cdef public bint forgotten, blocked, just_failed
    cdef public long operations, set_aside
    cdef public double blocked_until
    cdef uintptr_t peer_address
