cimport cython
from libc.stdint cimport int64_t

from rml.client.core.operation cimport Operation
from rml.client.core.session cimport Session
from rml.client.groups.collectives.arithmetic cimport Copies
from rml.client.groups.collectives.head cimport Head
from rml.client.groups.collectives.layout cimport Layout
from rml.client.groups.links cimport Link

cdef int _HEADS, _PARTS, _DATA, _QUERY, _KNOCK, _ANSWER, _WAITING


@cython.final
cdef class Edge:
    cdef readonly object rank
    cdef readonly Link link
    cdef Py_ssize_t ahead
    cdef bint outward, turned


@cython.final
cdef class Exchange:
    cdef readonly Layout layout
    cdef readonly int64_t serial
    cdef public bint after_broadcast
    cdef Session _session
    cdef object _link_to, _calls, _sends, _scratch, _payload, _rest
    cdef Head _head
    cdef str _me
    cdef dict _edges
    cdef Copies _copies
    cdef bint _fills
    cdef Py_ssize_t _lead, _step, _inline
    cdef bytes _call
    cdef Operation _receive
    cdef Edge _awaited, _latest_edge
    cdef int _wanted
    cdef long _reminders

    @cython.locals(edge=Edge)
    cdef Edge edge(self, rank)
    cdef end(self)
    cdef begin(self, bytes call, Copies copies)
    cpdef own(self, view)
    cdef _pour_part(self, Link link, part)
    cdef finish(self, bint one_way)
    cpdef send(self, rank, payload)
    cdef _send(self, Edge edge, int word, payload)
    cdef Operation _send_head(self, Edge edge, int word, Py_ssize_t size, bytes payload)
    @cython.locals(start=Py_ssize_t)
    cpdef pour(self, rank, data)
    cdef _keep(self, Link link, Operation send, part=*)
    cdef _remark(self, Edge edge, int word)
    @cython.locals(send=Operation)
    cdef Operation unsettled(self, Py_ssize_t spared)
    cdef scratch(self, Py_ssize_t size)
    @cython.locals(heard=bint)
    cdef Operation fetch(self, rank, into)
    cdef fetched(self)
    cdef int _offer(self, Edge edge, payload) except -1
    cdef int _word_for(self, Edge edge, Py_ssize_t size) except -1
    cdef Operation _listen(self, Edge edge, int wanted)
    cdef bint _heard(self, Edge edge, int wanted) except -1
    cdef bint _is_wanted(self, Edge edge, bytes message, int wanted) except -1
