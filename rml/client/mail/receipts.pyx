"""Makes what a receive returns, without the bytecode of a named tuple's constructor."""

cimport cython
from cpython.ref cimport Py_INCREF

from rml.client.core.arguments cimport message_of

from rml.client.core import results
from rml.ipc import _native

cdef extern from "Python.h":
    object allocate "PyType_GenericAlloc"(void *kind, Py_ssize_t items)
    int PyTuple_SetItem(items, Py_ssize_t index, item) except -1

cdef extern from "message.h":
    ctypedef struct MessageFields "Message":
        int rank

cdef object Message = _native.Message
cdef object Envelope = results.Envelope


cdef tuple_of(kind, first, second, third):
    made = allocate(<void *>kind, 3)
    Py_INCREF(first)
    PyTuple_SetItem(made, 0, first)
    Py_INCREF(second)
    PyTuple_SetItem(made, 1, second)
    Py_INCREF(third)
    PyTuple_SetItem(made, 2, third)
    return made


@cython.final
cdef class Receipts:
    cdef message(self, str source, uint64_t tag, data, uint32_t missed):
        return message_of(Message, source, tag, data, missed)

    cdef envelope(self, str source, uint64_t tag, Py_ssize_t size, uint32_t missed):
        """A plain one cannot change, so it serves for as long as the messages are alike."""
        if missed:
            envelope = tuple_of(results.EnvelopeAfterGap, source, tag, size)
            envelope.missed = missed
            return envelope
        if source is not self._source or tag != self._tag or size != self._size:
            self._envelope = tuple_of(Envelope, source, tag, size)
            self._source, self._tag, self._size = source, tag, size
        return self._envelope

    cdef from_member(self, dict ranks, str source, uint64_t tag, Py_ssize_t size, data):
        """An envelope if there is no `data`."""
        if data is None:
            envelope = tuple_of(results.EnvelopeWithRank, source, tag, size)
            envelope.rank = ranks[source]
            return envelope
        message = message_of(Message, source, tag, data, 0)
        (<MessageFields *><void *>message).rank = ranks[source]
        return message
