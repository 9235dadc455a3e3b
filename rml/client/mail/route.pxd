cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from rml.client.core.arguments cimport Buffer
from rml.client.core.operation cimport Operation
from rml.client.core.port cimport Port
from rml.client.core.session cimport Session
from rml.client.core.staging cimport Staging
from rml.formats.pieces cimport next_piece

cdef Py_ssize_t EAGER_LIMIT, _RECORD_HEAD
cdef uint64_t _PIECE, _WHOLE
cdef object _BEGIN, _WANT


cdef class Send(Operation):
    cdef readonly uint64_t tag
    cdef readonly Py_ssize_t size
    cdef readonly object destination, cause
    cdef readonly Route route
    cdef int64_t ordinal
    cdef Buffer data
    cdef object inspect, piece, told, loan
    cdef bint begun, ahead

    @cython.final
    cdef succeed(self)
    cpdef _conclude(self)
    cpdef collect(self)
    cpdef hold(self)


@cython.final
cdef class Route:
    cdef readonly object destination, queue, resume
    cdef readonly str address
    cdef readonly uint32_t id
    cdef readonly int64_t limit, written, sent, stored, stored_count, wanted
    cdef readonly bint opened, closed
    cdef readonly list spellings, ahead
    cdef readonly dict lent
    cdef dict calls
    cdef public bint retired
    cdef bint busy, _lends
    cdef int64_t _asked_at, _loans
    cdef object _staged, _locate
    cdef Session _session
    cdef Staging _staging
    cdef Port _port

    cpdef bint settled(self) except -1
    cpdef ask_when_settled(self)
    cdef add(self, Send send)
    @cython.locals(send=Send)
    cpdef write(self)
    cdef bint _write(self, Send send) except -1
    cdef bint _has_window(self, Py_ssize_t size) except -1
    cdef bint _want(self, Py_ssize_t size) except -1
    cdef bint _write_whole(self, Send send) except -1
    @cython.locals(size=Py_ssize_t, room=bint, flowing=bint, told=bint)
    cdef bint _write_pieces(self, Send send) except -1
    cdef bint _passes(self, Send send, view) except -1
    cdef bint _lend(self, Send send) except -1
    cpdef bint withdraw(self, Send send) except -1
    cdef _undo(self, Send send)
    cdef _unstage(self, Send send)
    @cython.locals(send=Send)
    cpdef on_window(self, int64_t limit, int64_t stored, int64_t count)
    @cython.locals(send=Send)
    cpdef cost_before(self, tags)
    @cython.locals(send=Send)
    cpdef list close(self)


cdef Py_ssize_t _footprint(Py_ssize_t size) noexcept
