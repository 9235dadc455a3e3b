"""Frames as bytes. Everything is little-endian and 8-byte aligned."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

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


@cython.final
@cython.no_gc
cdef class Chunk:
    def __init__(self, kind, subject, argument, body):
        self.kind, self.subject, self.argument, self.body = kind, subject, argument, body
        self.size = len(body)

    @staticmethod
    cdef Chunk of(int kind, uint64_t subject, uint64_t argument, body):
        cdef Chunk chunk = Chunk.__new__(Chunk)
        chunk.kind, chunk.subject, chunk.argument, chunk.body = kind, subject, argument, body
        chunk.size = len(body)
        return chunk

    @staticmethod
    cdef list all_in(frame, Py_ssize_t start):
        cdef Py_buffer buffer
        cdef WireChunk head
        cdef list chunks = []
        cdef const char *data
        cdef Py_ssize_t end
        PyObject_GetBuffer(frame, &buffer, PyBUF_SIMPLE)
        try:
            data = <const char *>buffer.buf
            while start + <Py_ssize_t>sizeof(head) <= buffer.len:
                memcpy(&head, data + start, sizeof(head))
                start += sizeof(head)
                end = start + <Py_ssize_t>head.size
                if end > buffer.len or head.kind > 255 or head.argument > LARGEST:
                    raise MalformedFrame("a chunk's head is wrong")
                body = data[start:end] if head.size < WORTH_LENDING else frame[start:end]
                chunks.append(Chunk.of(head.kind, head.subject, head.argument, body))
                start += padded(head.size)
            if start != buffer.len:
                raise MalformedFrame("its chunks do not end where it does")
        finally:
            PyBuffer_Release(&buffer)
        return chunks

    cdef Py_ssize_t footprint(self) noexcept:
        return sizeof(WireChunk) + padded(self.size)


def decode_chunks(frame, Py_ssize_t start=sizeof(WireHeader)):
    if start < 0:
        raise ValueError("chunks cannot begin before their frame")
    return Chunk.all_in(frame, start)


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

    cpdef bint read(self, frame) except -1:
        cdef Py_buffer buffer
        cdef WireHeader wire
        PyObject_GetBuffer(frame, &buffer, PyBUF_SIMPLE)
        cdef bint long_enough = buffer.len >= <Py_ssize_t>sizeof(wire)
        if long_enough:
            memcpy(&wire, buffer.buf, sizeof(wire))
        PyBuffer_Release(&buffer)
        if not long_enough:
            return False
        self.version, self.kind, self.probe = wire.version, wire.kind, wire.probe
        self.epoch, self.window, self.tail = wire.epoch, wire.window, wire.tail
        self.number, self.acknowledged = min(wire.number, LARGEST), min(wire.acknowledged, LARGEST)
        self.token = wire.token[:TOKEN_SIZE]
        return True

    def __bytes__(self):
        cdef Draft draft = Draft(bytearray(sizeof(WireHeader)))
        draft.put_header(self)
        return draft.copy(0)


@cython.final
cdef class Draft:
    def __cinit__(self, memory):
        self._memory = memoryview(memory)
        PyObject_GetBuffer(memory, &self._buffer, PyBUF_WRITABLE)

    def __dealloc__(self):
        PyBuffer_Release(&self._buffer)

    cpdef Draft clear(self):
        self.size = 0
        return self

    cdef char *_claim(self, Py_ssize_t size) except NULL:
        if not 0 <= size <= self._buffer.len - self.size:
            raise MalformedFrame(f"it is longer than {self._buffer.len} bytes")
        self.size += size
        return <char *>self._buffer.buf + self.size - size

    cpdef void put(self, data):
        cdef Py_buffer buffer
        PyObject_GetBuffer(data, &buffer, PyBUF_SIMPLE)
        try:
            memcpy(self._claim(buffer.len), buffer.buf, buffer.len)
        finally:
            PyBuffer_Release(&buffer)

    cpdef void pad(self, Py_ssize_t left_out):
        cdef Py_ssize_t size = -(self.size + left_out) & 7
        memset(self._claim(size), 0, size)

    cpdef void put_header(self, Header header):
        cdef WireHeader wire
        if len(header.token) != TOKEN_SIZE:
            raise ValueError(f"a token has {TOKEN_SIZE} bytes")
        wire.version, wire.kind, wire.probe = header.version, header.kind, header.probe
        wire.epoch, wire.window, wire.tail = header.epoch, header.window, header.tail
        wire.number, wire.acknowledged = header.number, header.acknowledged
        memcpy(wire.token, <const char *>header.token, TOKEN_SIZE)
        memcpy(self._claim(sizeof(wire)), &wire, sizeof(wire))

    cpdef void put_chunks(self, list chunks, bint but_for_tail):
        cdef Chunk chunk
        cdef WireChunk head
        cdef Py_ssize_t left = len(chunks)
        for chunk in chunks:
            left -= 1
            head = WireChunk(chunk.kind, chunk.size, chunk.subject, chunk.argument)
            memcpy(self._claim(sizeof(head)), &head, sizeof(head))
            if left or not but_for_tail:
                self.put(chunk.body)
                self.pad(0)

    cpdef reserve(self, Py_ssize_t size):
        self._claim(size)
        return self._memory[self.size - size : self.size]

    cpdef view(self):
        return self._memory[: self.size]

    cpdef bytes copy(self, Py_ssize_t start):
        if not 0 <= start <= self.size:
            raise ValueError("that is outside the draft")
        return (<const char *>self._buffer.buf)[start : self.size]
