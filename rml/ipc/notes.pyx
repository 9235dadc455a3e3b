"""Notes as records on channel 0 of a ring. A long one travels in parts."""

cimport cython
from libc.string cimport memcpy

from rml.formats.notes cimport pack
from rml.ipc._native cimport Record, ring_commit, ring_reserve

from collections import deque

from rml.limits import CONTROL_RECORD

cdef Py_ssize_t step = CONTROL_RECORD

cdef enum:
    HEAD = 8  # bytes: the kind, or zeros in every part but the last


cdef bint put_record(Ring ring, uint64_t kind, const void *body, size_t size) noexcept:
    cdef char *place = ring_reserve(ring, Record(HEAD + size, 0, 0))
    if place == NULL:
        return False
    memcpy(place, &kind, HEAD)
    memcpy(place + HEAD, body, size)
    ring_commit(ring, HEAD + size)
    return True


@cython.final
cdef class NoteWriter:
    def __init__(self, Ring ring not None):
        self.backlog = deque()  # parts that the ring had no room for, with their kinds
        self._ring = ring

    cdef bint put(self, uint64_t kind, const void *body, size_t size) except -1:
        """Writes a short note, unless it would have to wait."""
        return not self.backlog and put_record(self._ring, kind, body, size)

    cdef void write_words(self, uint64_t kind, const uint64_t *words, size_t count):
        if not self.put(kind, words, 8 * count):
            self.backlog.append((kind, (<const char *>words)[:8 * count]))

    cpdef void write(self, uint64_t kind, fields):
        cdef bytes body = pack(kind, fields)
        cdef Py_ssize_t start, size = len(body)
        if size <= step and self.put(kind, <const char *>body, size):
            return
        for start in range(0, size, step):
            self.backlog.append((kind if start + step >= size else 0, body[start : start + step]))
        self.flush()

    def write_now(self, uint64_t kind, fields):
        cdef bytes body = pack(kind, fields)
        return self.put(kind, <const char *>body, len(body))

    cpdef bint flush(self):
        cdef bytes body
        while self.backlog:
            kind, body = self.backlog[0]
            if not put_record(self._ring, kind, <const char *>body, len(body)):
                return False
            self.backlog.popleft()
        return True


@cython.final
cdef class NoteReader:
    def __init__(self, longest):
        self._longest = longest
        self._parts = bytearray()

    cpdef tuple feed(self, bytes record):
        cdef uint64_t kind = 0
        cdef Py_ssize_t size = len(record)
        if size >= HEAD:
            memcpy(&kind, <const char *>record, HEAD)
        if kind and not self._parts:
            return kind, (<const char *>record)[HEAD:size]
        self._parts += record[HEAD:]
        if size <= HEAD or len(self._parts) > self._longest:
            raise ValueError("a command is malformed or too long")
        if not kind:
            return None
        body, self._parts = bytes(self._parts), bytearray()
        return kind, body
