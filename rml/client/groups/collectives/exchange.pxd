cimport cython
from libc.stdint cimport int64_t

from rml.client.core.operation cimport Operation
from rml.client.core.session cimport Session
from rml.client.groups.links cimport Link

cdef int _HEADS, _PARTS, _DATA, _QUERY, _KNOCK, _ANSWER, _WAITING
cdef Py_ssize_t _HEAD_SIZE
cdef object _pack, _unpack


@cython.final
cdef class Edge:
    cdef readonly object rank
    cdef readonly Link link
    cdef Py_ssize_t ahead
    cdef bint outward, turned


@cython.final
cdef class Exchange:
    cdef readonly object layout
    cdef readonly int64_t serial
    cdef public bint after_broadcast
    cdef Session _session
    cdef object _link_to, _calls, _sends, _scratch
    cdef str _me
    cdef dict _edges
    cdef Py_ssize_t _lead, _step, _inline
    cdef bytes _call
    cdef Operation _receive
    cdef Edge _awaited
    cdef int _wanted
    cdef long _reminders

    cdef Edge edge(self, rank)
    cdef begin(self, bytes call)
    cdef heard_from_all(self)
    cpdef send(self, rank, payload)
    cdef _send(self, Edge edge, int word, payload)
    cpdef pour(self, rank, data)
    cdef _keep(self, Operation send)
    cdef _remark(self, Edge edge, int word)
    cdef Py_ssize_t unsent(self) except -1
    cdef int _offer(self, Edge edge, payload) except -1
    cdef int _word_for(self, Edge edge, Py_ssize_t size) except -1
    cdef Operation _listen(self, Edge edge, int wanted)
    @cython.locals(head=bytes, word=int)
    cdef tuple _heard(self, Edge edge, int wanted)
