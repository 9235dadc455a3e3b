cimport cython
from libc.stdint cimport int64_t, uint64_t

from rml.client.core.arguments cimport Buffer
from rml.client.core.operation cimport Agenda
from rml.client.core.session cimport Session
from rml.client.mail.mail cimport Mail
from rml.client.mail.matching cimport Asking, Backlog, Posted
from rml.client.mail.queues cimport Source
from rml.client.mail.receipts cimport Receipts
from rml.client.mail.streams cimport Stream
from rml.client.mail.taking cimport Takings

cdef int BY_TAG, _BY_ADDRESS


cdef class Receive(Asking):
    cdef readonly Lane lane
    cdef readonly Mail mail
    cdef readonly Stream stream
    cdef readonly Buffer into
    cdef Buffer buffer
    cdef public bint postponed, borrows
    cdef bint peek, unowned, taken_on_sight

    cpdef hold(self)
    cpdef noticed(self)
    cdef dropped(self)
    cpdef collect(self)
    @cython.locals(mail=Mail)
    @cython.final
    cdef _take(self)
    @cython.final
    cdef void _let_go(self) noexcept
    @cython.final
    cdef succeed(self, result)


@cython.final
cdef class Lane:
    cdef readonly int kind
    cdef readonly Session session
    cdef readonly Takings takings
    cdef readonly Backlog backlog, slow
    cdef readonly Posted posted, restless
    cdef readonly dict streams, gatherers
    cdef list unowned
    cdef Agenda _agenda
    cdef Receipts _receipts
    cdef Receive _spare
    cdef int64_t _turns
    cdef bint _hands_back

    @cython.locals(receive=Receive)
    cpdef Receive prepare(self, bint by_tag, uint64_t tag, Source source, into)
    cdef int hunger(self) noexcept
    cdef void reuse(self, Receive receive) noexcept
    cpdef forget(self, Mail mail)
    cdef _unpost(self, Receive receive)
    cpdef bint search(self, Receive receive) except -1
    @cython.locals(receive=Receive)
    cpdef offer(self, Mail mail)
    cdef Receive _taker(self, Mail mail)
    cdef _offer_soon(self, Mail mail)
    cpdef _offer_again(self, Mail mail)
    cdef bint _match(self, Receive receive, Mail mail) except -1
    cdef bint _copy_out(self, Receive receive, Mail mail) except -1
    cdef hand_over(self, Receive receive, Mail mail)
    cdef bint _fits(self, Receive receive, Mail mail) noexcept
    cdef _receipt(self, Receive receive, Mail mail)
    cdef collect_unowned(self)
    cdef _fill(self, Receive receive, Mail mail)
    cdef _complete(self, Receive receive, Mail mail)
    cdef await_collection(self, Receive receive, Mail mail)
    @cython.locals(stream=Stream)
    cdef _bind(self, Receive receive, Mail mail)
    @cython.locals(receive=Receive)
    cdef _unbind(self, Stream stream)
    cpdef put_aside(self, Stream stream)
    cdef _look_elsewhere(self, Receive receive)
    cpdef _look(self, Receive receive)
    cpdef show_piece(self, Stream stream, offset, size)
    cdef Backlog _backlog_of(self, Mail mail)
    cpdef set_slow(self, Stream stream, bint slow)
    @cython.locals(receive=Receive)
    cpdef _gather(self, Stream stream)
    @cython.locals(mail=Mail, stream=Stream, receive=Receive)
    cpdef withdraw(self, uint64_t number)
