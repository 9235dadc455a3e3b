cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.channels.inbox cimport Inbox, Receive
from rml.client.channels.outbox cimport Fate, Outbox, Send
from rml.client.channels.poller cimport Poller
from rml.client.channels.wire cimport Polled, Wire
from rml.client.core.arguments cimport Checks
from rml.client.core.session cimport Session

cdef uint32_t HELLO, READY, PING, MESSAGE, BEGIN, PIECE, VOID, ASK, TAKEN, CREDIT, SYNC, ARRIVED, SOCKET
cdef int _FRAMES_A_STEP
cdef uint64_t _LARGEST


@cython.final
cdef class Line:
    cdef readonly Wire wire
    cdef readonly Inbox inbox
    cdef readonly Outbox outbox
    cdef readonly uint64_t heard
    cdef readonly bint ready, closed, exhausted
    cdef public bint reads_on_send
    cdef public object after_step
    cdef Session _session
    cdef Poller _poller
    cdef Fate _fate
    cdef Checks _checks
    cdef object _broke
    cdef long _retries

    @cython.locals(send=Send)
    cdef Send send(self, tag, data)
    cdef _refusal(self, Send send)
    cdef Receive receive(self, tag, into, bint copy, bint peek)
    @cython.locals(checked=uint64_t)
    cdef Receive prepare(self, tag, into, bint copy, bint peek)
    @cython.locals(wire=Wire, receipt=object)
    cdef take(self, Receive receive)
    cdef bint _is_idle(self) noexcept
    cdef bint awaits_frame(self) except -1
    cdef bint has_frame(self) except -1
    cdef Receive post(self, Receive receive)
    cpdef advance(self)
    cdef _look(self)
    @cython.locals(endpoint=Polled)
    cdef _refresh_endpoints(self)
    cdef _step(self, Receive new)
    cdef _read(self)
    cdef _pass_frame(self, Wire wire)
    cdef bint _sends(self) noexcept
    cdef _dispatch(self, Wire wire)
    cdef _begin(self, Wire wire, Py_ssize_t size, uint64_t address)
    cdef _await_confirmation(self)
