cimport cython
from libc.stdint cimport uint64_t

from rml.client.core.port cimport Port
from rml.client.core.session cimport Session
from rml.client.mail.mail cimport Mail

cdef int ONLY_COPIES, STALLED, WITHDRAWALS, KEEP, LET_GO
cdef uint64_t _RUNS_BETWEEN_REMINDERS


@cython.final
cdef class Takings:
    cdef readonly long uncollected
    cdef readonly long long marks
    cdef readonly dict untaken, only_copies
    cdef set _loans
    cdef readonly bint owes
    cdef object _owed_marks, _ended_loans
    cdef uint64_t _remind_at
    cdef Session _session
    cdef Port _port

    cpdef mark(self, Mail mail)
    cdef _remind(self)
    cpdef pay(self)
    cdef await_collection(self, Mail mail)
    cpdef take_early(self, Mail mail)
    @cython.locals(mail=Mail)
    cpdef take_uncollected(self)
    cdef collected(self, Mail mail)
    cdef bint borrow(self, Mail mail) except -1
    cpdef withdraw(self, uint64_t number)
