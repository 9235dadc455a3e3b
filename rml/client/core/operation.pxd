cimport cython

from rml.client.core.guard cimport Guard
from rml.client.core.state cimport Life

cdef long long _finishes


@cython.final
cdef class Agenda:
    cdef readonly Guard guard
    cdef readonly Life life
    cdef readonly list callbacks
    cdef readonly set being_told
    cdef readonly long unfinished, open_requests
    cdef public long untold
    cdef public dict ranks
    cdef Operation _latest

    @cython.locals(operation=Operation)
    cpdef list pending(self)
    cpdef cut_short(self, cause)
    cpdef run_callbacks(self)


cdef class Operation:
    cdef readonly Agenda agenda
    cdef readonly long long finished
    cdef public Py_ssize_t transferred
    cdef public bint moved, held, flushed, returnable
    cdef public object error, result
    cdef list _callbacks
    cdef bint _listed, polled_in_vain
    cdef Operation _earlier, _later

    @cython.final
    cdef void enlist(self) noexcept
    @cython.final
    cdef settle(self)
    @cython.final
    cdef _strike(self)
    @cython.final
    cdef outcome(self)
    @cython.final
    cdef void set_held(self) noexcept
    cpdef when_done(self, callback)
    cpdef forget_callback(self, callback)
    cpdef hold(self)
    cpdef _conclude(self)
    cpdef collect(self)
    cdef dropped(self)
    cpdef noticed(self)


cdef class Task(Operation):
    cdef public str what
    cdef object _steps

