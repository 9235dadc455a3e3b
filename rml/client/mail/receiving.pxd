cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.core.arguments cimport Checks
from rml.client.core.operation cimport Agenda
from rml.client.core.port cimport Port
from rml.client.core.session cimport Session
from rml.client.mail.lane cimport Lane, Receive
from rml.client.mail.mail cimport Mail
from rml.client.mail.queues cimport Source
from rml.client.mail.taking cimport Takings

cdef int HUNGRY, MORE, STALLED, _FOR_USER
cdef uint32_t _GROUP_MAIL, _LARGE, _A_CALL, _AN_ANSWER
cdef long _A_RINGFUL


@cython.final
cdef class Receiver:
    cdef readonly Takings takings
    cdef readonly Lane mail, group, calls, answers
    cdef readonly tuple lanes
    cdef readonly dict left_groups
    cdef Session _session
    cdef Port _port
    cdef Checks _checks
    cdef dict _sources
    cdef Source _anyone, _named, _sender
    cdef object _spelling, _label
    cdef Mail _spare
    cdef bint _asked_for_wants
    cdef uint64_t _reminded_at

    cpdef Source source(self, spelling)
    @cython.locals(source=Source)
    cdef Source _source_of_batch(self)
    cdef _remember(self, str spelling, Source source)
    cpdef Receive prepare(self, tag, source, into)
    @cython.locals(mail=Mail)
    cpdef take(self, Receive receive)
    @cython.locals(mail=Mail)
    cdef Mail _head(self)
    cdef uint32_t _plain_kind(self, Lane lane) noexcept
    cdef bint awaits_small_mail(self, Lane lane) except -1
    cdef Receive prepare_for_call(self)
    cpdef post(self, Receive receive)
    cpdef Receive next_call(self)
    cdef bint waits(self) noexcept
    cdef int _hungry(self) noexcept
    @cython.locals(hungry=int)
    cpdef advance(self, bint everything)
    @cython.locals(mail=Mail, left=long)
    cpdef pull(self, bint everything)
    cdef _make_room(self)
    @cython.locals(mail=Mail)
    cdef _take_in_early_group_mail(self)
    @cython.locals(number=uint64_t, start=uint64_t, end=uint64_t, lane=Lane)
    cpdef on_withdrawn(self, runs)
