cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from rml.client.channels.outbox cimport Fate
from rml.client.channels.wire cimport Wire
from rml.client.core.arguments cimport Buffer, Sink
from rml.client.core.operation cimport Agenda
from rml.client.mail.mail cimport Mail
from rml.client.mail.matching cimport Asking, Backlog, Posted
from rml.client.mail.queues cimport Source
from rml.client.mail.receipts cimport Receipts

cdef uint32_t ASK, TAKEN, CREDIT
cdef int BY_TAG
cdef Py_ssize_t UNASKED, WINDOW
cdef int64_t _turns


@cython.final
cdef class Arrival:
    cdef Mail mail
    cdef Receive receive
    cdef Buffer target
    cdef Py_ssize_t filled
    cdef uint64_t address
    cdef bint flows


cdef class Receive(Asking):
    cdef Inbox inbox
    cdef Buffer buffer, into
    cdef Sink sink
    cdef Mail mail
    cdef Arrival arrival
    cdef bint peek, borrows, roams

    @cython.final
    cdef bint fits(self, Py_ssize_t size) noexcept
    cpdef hold(self)
    @cython.final
    cdef void let_go(self) noexcept
    cpdef _conclude(self)
    cpdef collect(self)


cdef class Roamers:
    cdef dict ranks
    cdef Posted posted

    cdef search(self, Receive receive)
    cdef thin(self)


@cython.final
cdef class Inbox:
    cdef readonly Fate fate
    cdef readonly uint64_t whole
    cdef Agenda _agenda
    cdef Wire _wire
    cdef Source _peer
    cdef Backlog _backlog
    cdef Posted _posted
    cdef Receipts _receipts
    cdef Receive _spare
    cdef Mail _spare_mail
    cdef dict _arrivals
    cdef Py_ssize_t _gathering
    cdef Roamers _crowd
    cdef int64_t _charged, _taken, _reported
    cdef uint64_t _numbers
    cdef bint _ended

    cdef Py_ssize_t wanted(self) noexcept
    @cython.locals(receive=Receive)
    cdef Receive prepare(self, bint by_tag, uint64_t tag, into, bint copy, bint peek)
    cdef void reuse(self, Receive receive) noexcept
    cdef bint is_idle(self) noexcept
    @cython.locals(mail=Mail)
    cdef hand_over(self, Receive receive, uint64_t tag, Buffer payload)
    cdef search(self, Receive receive)
    @cython.locals(receive=Receive)
    cdef _offer(self, Mail mail)
    cdef Receive _taker(self, Mail mail)
    cdef Posted _posted_with(self, Receive receive)
    cpdef Mail oldest(self, uint64_t tag)
    cpdef drop(self, Mail mail)
    @cython.locals(arrival=Arrival)
    cdef bint _match(self, Receive receive, Mail mail) except -1
    cdef _unlist(self, Mail mail)
    cdef _fill(self, Receive receive, Mail mail)
    cdef _complete(self, Receive receive, Mail mail)
    cdef _finish(self, Receive receive, Mail mail)
    cdef _receipt(self, Receive receive, Mail mail)
    cpdef put_back(self, Mail mail, Receive receive)
    cpdef unpost(self, Receive receive)
    @cython.locals(mail=Mail)
    cdef Mail _admit(self, uint64_t tag, Py_ssize_t size)
    cdef Mail _admit_whole(self, uint64_t tag, Buffer payload)
    cdef _give_credit(self, Mail mail)
    cdef bint is_full(self) noexcept
    cdef report(self)
    cdef on_message(self, uint64_t tag, Buffer payload)
    @cython.locals(arrival=Arrival, mail=Mail)
    cdef uint64_t on_begin(self, uint64_t tag, Py_ssize_t size, uint64_t address) except 0
    @cython.locals(arrival=Arrival)
    cdef on_piece(self, uint64_t number, Buffer payload, bint recalled)
    @cython.locals(arrival=Arrival)
    cdef on_void(self, uint64_t number)
    cdef Buffer _allocate(self, Mail mail)
    cdef _move(self, Arrival arrival, Buffer target)
    cdef bint _bind(self, Receive receive, Arrival arrival) except -1
    cdef _unbind(self, Arrival arrival)
    @cython.locals(address=uint64_t)
    cdef _fetch(self, Arrival arrival)
    cdef _arrived(self, Arrival arrival)
    @cython.locals(arrival=Arrival, receive=Receive)
    cdef end(self)
    @cython.locals(arrival=Arrival)
    cdef list receives(self)
