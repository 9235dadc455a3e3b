cimport cython

from rml.protocol.timers cimport Alarm, Timers

cdef long BATCH_OVERHEAD, MAILBOX_FLOOR, MAILBOX_OVERHEAD, _PASSED_OVER, _REVIEWED_IN_VAIN


@cython.final
cdef class Pool:
    cdef readonly long limit, unattended_limit, unattended, orphaned
    cdef public long used, aside
    cdef readonly dict unfinished, starved, lending, being_read
    cdef readonly Timers timers
    cdef bint is_short
    cdef Alarm review


@cython.final
cdef class Account:
    cdef readonly long limit, used
    cdef public long stuck
    cdef readonly bint attended
    cdef readonly dict holders
    cdef readonly object stalled_since
    cdef readonly Pool pool
    cdef object _owner, _waiters
    cdef long _orphaned, _overtaken
    cdef bint _released, _serving

    cdef _charge(self, long amount)
    cpdef release(self, long amount)
    cdef long _pool_room(self) except? -1
    cdef bint _fits(self, long need) except -1
    cpdef overdraw(self, holder, long amount)
    cpdef need_of(self, holder)
    cdef long advance(self, holder, long wanted) except -1
    cdef lend(self, holder)
    cpdef request(self, holder, long need)
    cdef withdraw(self, holder)
    cpdef serve(self, bint thoroughly=*)
    cdef _grant_what_fits(self, bint thoroughly)
    cdef _grant(self, holder, long need)
    @cython.locals(account=Account)
    cdef _recall(self)
