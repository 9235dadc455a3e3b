cimport cython
from libc.stdint cimport int64_t, uint64_t

from rml.ipc._native cimport Ring

cdef struct Run:
    int64_t start, end

cdef enum:
    OPEN_RUNS = 32  # that a later one may yet join


@cython.final
cdef class Marks:
    cdef Ring _ring
    cdef object _misbehaved
    cdef uint64_t _open_run
    cdef Run _known  # of that
    cdef Run[OPEN_RUNS] _runs
    cdef int _count

    cpdef list read(self, uint64_t open_run, int64_t shown)
    cdef _read_ring(self, list marks, int64_t shown)
    cdef _add(self, list marks, uint64_t word, int64_t shown)
    cdef _close_runs(self, list marks)
