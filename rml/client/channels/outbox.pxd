cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.channels.poller cimport Poller
from rml.client.channels.wire cimport Wire
from rml.client.core.arguments cimport Buffer
from rml.client.core.operation cimport Agenda, Operation
from rml.formats.pieces cimport cut

cdef uint32_t MESSAGE, BEGIN, PIECE, VOID, SYNC
cdef Py_ssize_t SMALL, UNASKED, WINDOW, OVERHEAD, _FRAMES_A_STEP, _LEAST_LAST_PIECE


@cython.final
cdef class Fate:
    cdef readonly str peer
    cdef public object error
    cdef public bint told

    cdef Py_ssize_t cost(self, Py_ssize_t size) noexcept


cdef class Send(Operation):
    cdef Outbox outbox
    cdef Buffer data
    cdef uint64_t tag, frames
    cdef readonly uint64_t number
    cdef Py_ssize_t size
    cdef bint queued, offered, flows

    @cython.final
    cdef succeed(self)
    cpdef _conclude(self)
    cpdef collect(self)


@cython.final
cdef class Outbox:
    cdef readonly Fate fate
    cdef readonly Py_ssize_t unfinished, failed
    cdef readonly uint64_t delivered, confirmed
    cdef readonly bint flushes
    cdef Send _spare
    cdef Agenda _agenda
    cdef Poller _poller
    cdef Wire _wire
    cdef uint64_t _numbers, _spent, _limit, _synced
    cdef object _confirmations, _queue, _flowing, _leaving
    cdef dict _begun
    cdef bint _ended

    @cython.locals(send=Send)
    cdef Send prepare(self, uint64_t tag, data)
    cdef void reuse(self, Send send) noexcept
    cdef start(self, Send send)
    @cython.locals(send=Send)
    cdef push(self)
    @cython.locals(send=Send)
    cdef bint _begin_next(self) except -1
    @cython.locals(number=uint64_t, cost=uint64_t)
    cdef bint _begin(self, Send send) except -1
    cdef bint _announce(self, Send send, uint64_t number, uint64_t address) except -1
    cdef _let_flow(self, Send send)
    cdef bint _flow(self, Send send) except -1
    @cython.locals(send=Send)
    cdef _end_flow(self)
    cdef _recall(self, Send send)
    @cython.locals(left=Py_ssize_t, size=Py_ssize_t)
    cdef bint _put_piece(self, uint32_t kind, uint64_t word, Send send) except -1
    cdef _handed_over(self, Send send)
    cpdef bint withdraw(self, Send send) except -1
    cdef on_credit(self, uint64_t taken)
    @cython.locals(send=Send)
    cdef on_ask(self, uint64_t number)
    @cython.locals(send=Send)
    cdef on_taken(self, uint64_t number)
    cdef confirm(self, uint64_t count)
    @cython.locals(send=Send)
    cdef end(self, uint64_t arrived)
