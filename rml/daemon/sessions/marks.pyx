# cython: overflowcheck=False
"""Reads which messages a client has taken, kept or let go of."""

cimport cython
from libc.stdint cimport uint32_t

from rml.ipc._native cimport Record, footprint, ring_peek, ring_release

from rml import limits
from rml.formats import records

cdef uint32_t TAKEN = records.TAKEN
cdef long A_RINGFUL = limits.TAKEN_RING // 16
cdef uint64_t LOW_BITS = (1 << 48) - 1  # all that a run holds of a message's number


@cython.final
cdef class Marks:
    def __init__(self, Ring ring not None, misbehaved):
        self._ring, self._misbehaved = ring, misbehaved

    cpdef list read(self, uint64_t open_run, int64_t shown):
        cdef list marks = []
        try:
            self._read_ring(marks, shown)
        except ValueError as error:
            self._misbehaved(error)
        if open_run != self._open_run:
            self._add(marks, open_run, shown)
            self._open_run, self._known = open_run, run_of(open_run, shown)
        self._close_runs(marks)
        return marks

    cdef _read_ring(self, list marks, int64_t shown):
        cdef Record record
        cdef char *payload
        cdef long left = A_RINGFUL
        while left and ring_peek(self._ring, &record, &payload):
            self._ring.position += footprint(record.size)
            left -= 1
            if record.channel == TAKEN:
                self._add(marks, record.tag, shown)
            elif record.tag >= <uint64_t>shown:
                raise ValueError("it marked a message that it has not been shown")
            else:
                self._close_runs(marks)
                marks.append((record.channel, record.tag, 0))
        if left < A_RINGFUL:
            ring_release(self._ring)

    cdef _add(self, list marks, uint64_t word, int64_t shown):
        """Messages that are taken a little out of order still make one run in the end."""
        cdef Run last, run = run_of(word, shown)
        if run.start == self._known.start:
            run.start = self._known.end
        if run.start >= run.end:
            return
        while self._count:
            last = self._runs[self._count - 1]
            if last.end != run.start and last.start != run.end:
                break
            run = Run(min(last.start, run.start), max(last.end, run.end))
            self._count -= 1
        if self._count == OPEN_RUNS:
            self._close_runs(marks)
        self._runs[self._count] = run
        self._count += 1

    cdef _close_runs(self, list marks):
        cdef int index, count = self._count
        self._count = 0
        for index in range(count):
            marks.append((TAKEN, self._runs[index].start, self._runs[index].end))


cdef Run run_of(uint64_t word, int64_t shown) noexcept:
    cdef int64_t start = shown - <int64_t>((<uint64_t>shown - (word >> 16)) & LOW_BITS)
    return Run(start, min(start + <int64_t>(word & 0xFFFF), shown))
