# cython: nonecheck=False, overflowcheck=False
"""Reads one subscription's ring where it lies, and counts what it has missed."""

cimport cython
from libc.string cimport memcpy

from rml.client.core.port cimport load_word
from rml.ipc._native cimport Record, footprint, padded, ring_peek, ring_release

from rml.formats import objects, topics

cdef int FLOOR = topics.FLOOR, HEAD = topics.HEAD
cdef uint64_t TOPIC = topics.TOPIC


@cython.final
@cython.no_gc
cdef class Publication:
    """A message of a topic."""

    def __init__(self, str topic not None, str source not None, bytes data not None, missed=0):
        self.topic, self.source, self._data, self.missed = topic, source, data, missed

    @property
    def data(self):
        """Its bytes. Those of a large value are copied when they are first asked for."""
        if type(self._data) is not bytes:
            self._data = bytes(self._data)
        return self._data

    @property
    def view(self):
        """A read-only view of them, without that copy."""
        return memoryview(self._data)

    def obj(self, into=None):
        """The object that publish_obj sent. Its arrays fill those of `into`."""
        return objects.decode(self._data, into)

    def __repr__(self):
        return f"<rml.Publication on {self.topic!r} from {self.source}, {len(self._data)} bytes>"

    def __reduce__(self):
        return Publication, (self.topic, self.source, self.data, self.missed)


@cython.final
cdef class Cursor:
    def __init__(self, memory, bell):
        self._memory = Buffer()
        self._memory.hold_writable(memory)
        self._ring = Ring(memory[topics.RING_START :], bell)
        self._topic = self._source = ""
        self._returned = []

    cdef uint64_t _word(self, int index) noexcept:
        return load_word(<uint64_t *>self._memory.start + index)

    def is_behind(self):
        """The daemon has messages for it that the ring had no room for."""
        return self._word(HEAD) > max(self.index, self._word(FLOOR))

    cpdef bint find(self) except -1:
        """Goes to the oldest message that has not been dropped. False if there is none."""
        cdef Record record
        cdef uint64_t left, floor = self._word(FLOOR)
        while self._next != NULL or self._open_batch():
            left = self._end - self._next
            if left >= sizeof(Record):
                memcpy(&record, self._next, sizeof(Record))
            if left < sizeof(Record) or footprint(record.size) > left:
                raise ValueError("corrupt ring: a message is longer than its batch")
            self._size = record.size
            if record.tag == TOPIC:
                self._topic = (self._next + sizeof(Record))[: record.size].decode("utf-8", "replace")
                self._step()
            elif self.index < floor:
                self.pass_over()
            else:
                return True
        return False

    cdef bint _open_batch(self) except -1:
        cdef Record batch
        cdef char *payload
        cdef uint64_t[2] label
        if not ring_peek(self._ring, &batch, &payload):
            return False
        if batch.size > sizeof(label):
            memcpy(label, payload, sizeof(label))
        if batch.size <= sizeof(label) or padded(<uint32_t>label[1]) >= batch.size - sizeof(label):
            raise ValueError("corrupt ring: a batch holds no message")
        self._source = (payload + sizeof(label))[: <uint32_t>label[1]].decode("utf-8", "replace")
        self._lost, self.index, self.large = label[0], batch.tag, batch.channel != 0
        self._next = payload + sizeof(label) + padded(<uint32_t>label[1])
        self._end, self._batch_size = payload + batch.size, batch.size
        return True

    cdef void _step(self) noexcept:
        self._next += footprint(self._size)
        if self._next == self._end:
            self._next = NULL
            self._ring.position += footprint(self._batch_size)
            ring_release(self._ring)

    cpdef void pass_over(self) noexcept:
        """The message that was found. Unless it was taken, the next one counts it as missed."""
        self.index += 1
        self._step()

    cpdef Publication take(self, value):
        """The message that was found. A large one's bytes are `value`."""
        cdef Publication taken = Publication.__new__(Publication)
        taken._data = value if self.large else (self._next + sizeof(Record))[: self._size]
        taken.topic, taken.source, taken._index = self._topic, self._source, self.index
        taken.missed = self.index + self._lost - self._accounted
        self._accounted = self.index + self._lost + 1
        self.pass_over()
        return taken

    def put_back(self, Publication taken not None):
        """One that no caller has had."""
        cdef Py_ssize_t at = 0
        while at < len(self._returned) and (<Publication>self._returned[at])._index < taken._index:
            at += 1
        self._returned.insert(at, taken)

    cpdef Publication take_returned(self):
        """The oldest of those. They are dropped as the ring's messages are."""
        cdef Publication taken
        while self._returned:
            taken = self._returned.pop(0)
            if taken._index >= self._word(FLOOR):
                return taken
            if self._returned:
                (<Publication>self._returned[0]).missed += taken.missed + 1
            else:
                self._accounted -= taken.missed + 1
        return None
