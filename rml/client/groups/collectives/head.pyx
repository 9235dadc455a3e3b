"""The first message of a collective on an edge: the call's place among the group's, a word, the
payload's size, the call's signature, and the payload itself if that is small."""

cimport cython
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.string cimport memcmp, memcpy

from rml.client.groups.collectives import calls

cdef struct Words:
    int64_t serial, word, size

cdef Py_ssize_t CALL_SIZE = calls.SIGNATURE.size, HEAD_SIZE = sizeof(Words) + CALL_SIZE
SIZE = HEAD_SIZE


@cython.final
cdef class Head:
    """Shows the latest that it has read."""

    cdef bytes pack(self, int64_t serial, int word, Py_ssize_t size, bytes call, bytes payload):
        cdef Words words = Words(serial, word, size)
        cdef bytes message = PyBytes_FromStringAndSize(NULL, HEAD_SIZE + len(payload))
        cdef char *start = PyBytes_AsString(message)
        assert len(call) == CALL_SIZE
        memcpy(start, &words, sizeof(Words))
        memcpy(start + sizeof(Words), PyBytes_AsString(call), CALL_SIZE)
        memcpy(start + HEAD_SIZE, PyBytes_AsString(payload), len(payload))
        return message

    cdef int read(self, bytes message) except -1:
        cdef Words words
        if len(message) < HEAD_SIZE:
            raise ValueError("a member sent a head that is cut short")
        memcpy(&words, PyBytes_AsString(message), sizeof(Words))
        self.serial, self.word, self.size = words.serial, words.word, words.size
        self._message = message
        return 0

    cdef bint names(self, bytes call) except -1:
        cdef char *theirs = PyBytes_AsString(self._message) + sizeof(Words)
        return len(call) == CALL_SIZE and not memcmp(theirs, PyBytes_AsString(call), CALL_SIZE)

    cdef bytes call(self):
        return self._message[sizeof(Words) : HEAD_SIZE]

    cdef bytes payload(self):
        """None if it follows in parts."""
        if len(self._message) - HEAD_SIZE != self.size:
            return None
        return PyBytes_FromStringAndSize(PyBytes_AsString(self._message) + HEAD_SIZE, self.size)
