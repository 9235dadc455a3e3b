cimport cython
from libc.stdint cimport uint64_t

from rml.client.core.arguments cimport Buffer


@cython.final
@cython.no_gc
cdef class Loan:
    cdef Buffer _memory
    cdef object _ended
    cdef uint64_t _number
