"""Frames as bytes. Everything is little-endian and 8-byte aligned."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from rml.formats.copying cimport copy_long, copy_part

from rml import limits
from rml.fragment import frame as _frame
from rml.fragment.frame import MalformedFrame

cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "rml needs a little-endian processor"
    #endif
    """

cdef enum:
    TOKEN_SIZE = 24
    WORTH_LENDING = 1024  # a shorter body is copied, which costs less than a view

cdef packed struct WireHeader:
    uint8_t version
    uint8_t kind
    uint16_t probe
    uint32_t epoch
    char token[TOKEN_SIZE]
    uint64_t number
    uint64_t acknowledged
    uint32_t window
    uint32_t tail

cdef packed struct WireChunk:
    uint32_t kind
    uint32_t size
    uint64_t subject
    uint64_t argument

assert (sizeof(WireHeader), sizeof(WireChunk)) == (_frame.HEADER_SIZE, _frame.CHUNK_HEAD)

cdef uint64_t LARGEST = limits.FLOW_POSITION
cdef int WIRE_VERSION = limits.WIRE_VERSION


cdef inline Py_ssize_t padded(Py_ssize_t size) noexcept:
    return size + 7 & ~7


cdef inline bint same_secret(const char *one, const char *other) noexcept:
    """In a time that does not show where they differ."""
    cdef char difference = 0
    for at in range(<int>TOKEN_SIZE):
        difference |= one[at] ^ other[at]
    return not difference


@cython.final
@cython.no_gc
cdef class Span:
    def __cinit__(self, memory):
        self._memory = memoryview(memory)
        PyObject_GetBuffer(memory, &self._buffer, PyBUF_SIMPLE)
        self.select(0, self._buffer.len)

    def __dealloc__(self):
        PyBuffer_Release(&self._buffer)

    cpdef Span select(self, Py_ssize_t start, Py_ssize_t size):
        if not (0 <= start and 0 <= size <= self._buffer.len - start):
            raise MalformedFrame("it is cut short")
        self._data, self._start, self.size = <const char *>self._buffer.buf + start, start, size
        return self

    cpdef narrow(self, Py_ssize_t front, Py_ssize_t back):
        self.select(self._start + front, self.size - front - back)

    cpdef bytes copy(self, Py_ssize_t start, Py_ssize_t end):
        if not 0 <= start <= end <= self.size:
            raise MalformedFrame("it is cut short")
        return self._data[start:end]

    cpdef part(self, Py_ssize_t start, Py_ssize_t end):
        return self.copy(start, end) if end - start < WORTH_LENDING else self.view(start, end)

    cpdef view(self, Py_ssize_t start, Py_ssize_t end):
        if not 0 <= start <= end <= self.size:
            raise MalformedFrame("it is cut short")
        return self._memory[self._start + start : self._start + end]

    cdef uint64_t word(self, Py_ssize_t start) except? 0:
        cdef uint64_t word
        if not 0 <= start <= self.size - 8:
            raise MalformedFrame("it is cut short")
        memcpy(&word, self._data + start, 8)
        return word

    cpdef write(self, Py_ssize_t start, Chunk chunk, size_t position):
        if self._buffer.readonly or not 0 <= start <= self.size - chunk.size:
            raise ValueError("that cannot be written there")
        copy_part(<char *>self._data + start, chunk._data, chunk.size, position, &self._crossing)


cdef class Sink:
    def __init__(self, function):
        self._function = function

    cdef take(self, Span frame):
        self._function(frame.copy(0, frame.size))


@cython.final
@cython.no_gc
cdef class Chunk:
    def __init__(self, kind, subject, argument, body):
        cdef Span span = Span(body)
        self.kind, self.subject, self.argument = kind, subject, argument
        self._owner, self._data, self.size = span, span._data, span.size

    @staticmethod
    cdef Chunk of(int kind, uint64_t subject, uint64_t argument, bytes body):
        cdef Chunk chunk = Chunk.__new__(Chunk)
        chunk.kind, chunk.subject, chunk.argument = kind, subject, argument
        chunk._owner, chunk._data, chunk.size = body, body, len(body)
        return chunk

    @staticmethod
    cdef Chunk within(int kind, uint64_t subject, uint64_t argument, Span span, Py_ssize_t start,
                      Py_ssize_t size):
        if not (0 <= start and 0 <= size <= span.size - start):
            raise MalformedFrame("it is cut short")
        cdef Chunk chunk = Chunk.__new__(Chunk)
        chunk.kind, chunk.subject, chunk.argument = kind, subject, argument
        chunk._owner, chunk._data, chunk.size = span, span._data + start, size
        return chunk

    cpdef bytes copy(self):
        return self._owner if type(self._owner) is bytes else self._data[: self.size]

    cpdef body(self):
        if self.size < WORTH_LENDING or type(self._owner) is bytes:
            return self.copy()
        cdef Span span = self._owner
        cdef Py_ssize_t start = <size_t>self._data - <size_t>span._buffer.buf
        return span._memory[start : start + self.size]

    @staticmethod
    cdef list all_in(Span frame, Py_ssize_t start):
        cdef WireChunk head
        cdef list chunks = []
        while start + <Py_ssize_t>sizeof(head) <= frame.size:
            memcpy(&head, frame._data + start, sizeof(head))
            start += sizeof(head)
            if head.kind > 255 or head.argument > LARGEST:
                raise MalformedFrame("a chunk's head is wrong")
            chunk = Chunk.within(head.kind, head.subject, head.argument, frame, start, head.size)
            chunks.append(chunk)
            start += padded(head.size)
        if start != frame.size:
            raise MalformedFrame("its chunks do not end where it does")
        return chunks

    cdef Py_ssize_t footprint(self) noexcept:
        return sizeof(WireChunk) + padded(self.size)


def decode_chunks(frame, Py_ssize_t start=sizeof(WireHeader)):
    if start < 0:
        raise ValueError("chunks cannot begin before their frame")
    return Chunk.all_in(Span(frame), start)


def encode_chunks(list chunks not None):
    cdef Chunk chunk
    cdef Draft draft = Draft(bytearray(sum([chunk.footprint() for chunk in chunks])))
    draft.put_chunks(chunks, False)
    return draft.copy(0)


def fragments(data):
    cdef Py_ssize_t start, step = limits.FRAME_PAYLOAD
    view = memoryview(data)
    return [(start, view[start : start + step]) for start in range(0, len(view), step)]


@cython.final
cdef class Header:
    def __init__(self, kind=0, probe=0, epoch=0, token=b"", number=0, acknowledged=0, window=0):
        self.version, self.kind, self.probe, self.epoch = WIRE_VERSION, kind, probe, epoch
        self.token, self.number, self.acknowledged = token, number, acknowledged
        self.window = window

    cpdef bint read(self, Span frame) except -1:
        cdef WireHeader wire
        if frame.size < <Py_ssize_t>sizeof(wire):
            return False
        memcpy(&wire, frame._data, sizeof(wire))
        self.version, self.kind, self.probe = wire.version, wire.kind, wire.probe
        self.epoch, self.window, self.tail = wire.epoch, wire.window, wire.tail
        self.number, self.acknowledged = min(wire.number, LARGEST), min(wire.acknowledged, LARGEST)
        # The same object as before, if it can be: that has its hash already.
        if len(self.token) != TOKEN_SIZE or not same_secret(self.token, wire.token):
            self.token = wire.token[:TOKEN_SIZE]
        return True

    def __bytes__(self):
        cdef Draft draft = Draft(bytearray(sizeof(WireHeader)))
        draft.put_header(self)
        return draft.copy(0)


@cython.final
@cython.no_gc
cdef class Draft:
    def __cinit__(self, memory):
        self._memory = memoryview(memory)
        PyObject_GetBuffer(memory, &self._buffer, PyBUF_WRITABLE)

    def __dealloc__(self):
        PyBuffer_Release(&self._buffer)

    cpdef Span span(self):
        if self._span is None:
            self._span = Span(self._memory)
        return self._span.select(0, self.size)

    cpdef Draft clear(self):
        self.size = 0
        return self

    cdef char *_claim(self, Py_ssize_t size) except NULL:
        if not 0 <= size <= self._buffer.len - self.size:
            raise MalformedFrame(f"it is longer than {self._buffer.len} bytes")
        self.size += size
        return <char *>self._buffer.buf + self.size - size

    cpdef put(self, data):
        cdef Py_buffer buffer
        PyObject_GetBuffer(data, &buffer, PyBUF_SIMPLE)
        try:
            memcpy(self._claim(buffer.len), buffer.buf, buffer.len)
        finally:
            PyBuffer_Release(&buffer)

    cdef put_word(self, uint64_t word):
        memcpy(self._claim(8), &word, 8)

    cpdef blank_end(self, Py_ssize_t size):
        size = min(max(size, 0), self.size)
        memset(<char *>self._buffer.buf + self.size - size, 0, size)

    cpdef pad(self, Py_ssize_t left_out):
        cdef Py_ssize_t size = -(self.size + left_out) & 7
        memset(self._claim(size), 0, size)

    cpdef put_header(self, Header header):
        cdef WireHeader wire
        if len(header.token) != TOKEN_SIZE:
            raise ValueError(f"a token has {TOKEN_SIZE} bytes")
        wire.version, wire.kind, wire.probe = header.version, header.kind, header.probe
        wire.epoch, wire.window, wire.tail = header.epoch, header.window, header.tail
        wire.number, wire.acknowledged = header.number, header.acknowledged
        memcpy(wire.token, <const char *>header.token, TOKEN_SIZE)
        memcpy(self._claim(sizeof(wire)), &wire, sizeof(wire))

    cpdef put_chunks(self, list chunks, bint but_for_tail):
        cdef Chunk chunk
        cdef WireChunk head
        cdef Py_ssize_t left = len(chunks)
        for chunk in chunks:
            left -= 1
            head = WireChunk(chunk.kind, chunk.size, chunk.subject, chunk.argument)
            memcpy(self._claim(sizeof(head)), &head, sizeof(head))
            if left or not but_for_tail:
                copy_long(self._claim(chunk.size), chunk._data, chunk.size)
                self.pad(0)

    cpdef reserve(self, Py_ssize_t size):
        self._claim(size)
        if self._reserved is None or self._reserved_end != self.size or len(self._reserved) != size:
            self._reserved, self._reserved_end = self._memory[self.size - size : self.size], self.size
        return self._reserved

    cpdef view(self):
        return self._memory[: self.size]

    cpdef bytes copy(self, Py_ssize_t start):
        if not 0 <= start <= self.size:
            raise ValueError("that is outside the draft")
        return (<const char *>self._buffer.buf)[start : self.size]
