cimport cython
from libc.stdint cimport int64_t, uint64_t

from rml.client.core.operation cimport Operation
from rml.client.mail.mail cimport Mail
from rml.client.mail.queues cimport Queues, Source

cdef int BY_TAG, BY_NODE, BY_NAME, ASIDE, _BY_NUMBER, _KEYS, _NEAR
cdef Source ANYONE


cdef class Asking(Operation):
    cdef readonly int shape
    cdef readonly uint64_t tag
    cdef readonly Source source
    cdef readonly int64_t turn
    cdef int place

    @cython.final
    cdef bint has_tag(self, uint64_t tag) noexcept
    @cython.final
    cdef bint matches(self, Mail mail) noexcept


@cython.final
cdef class Backlog:
    cdef readonly Py_ssize_t count
    cdef Queues _queues
    cdef long _indexed
    cdef Mail _run

    @cython.locals(plain=bint)
    cdef take_in(self, Mail mail)
    @cython.locals(rest=Mail)
    cdef Mail _split(self, Mail mail)
    @cython.locals(mail=Mail)
    cdef list _singly(self, list runs)
    @cython.locals(shape=int)
    cpdef add(self, Mail mail)
    cdef _index(self, Mail mail, int shape)
    @cython.locals(mail=Mail)
    cdef _index_all(self, int shape)
    cpdef list matching(self, int shape, uint64_t tag, Source source)
    cdef Mail _first(self, int shape, uint64_t tag, Source source)
    @cython.locals(mail=Mail, indexed=bint)
    cpdef Mail oldest(self, int shape, uint64_t tag, Source source)
    cpdef Mail numbered(self, uint64_t number)
    cpdef remove(self, Mail mail)
    cpdef list all(self)
    @cython.locals(mail=Mail)
    cpdef str summary(self, context=*)


@cython.final
cdef class Posted:
    cdef readonly Py_ssize_t count
    cdef Queues _queues
    cdef Asking _latest

    cpdef add(self, Asking receive)
    cdef _index(self, Asking receive)
    cpdef remove(self, Asking receive)
    @cython.locals(earliest=Asking, first=Asking, shape=int, shapes=long)
    cpdef Asking earliest(self, Mail mail)
    cdef _index_latest(self)
    cpdef list naming(self, Source source)
    cpdef list all(self)


cpdef int64_t _turn_of(Asking receive) except -1
