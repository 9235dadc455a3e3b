cimport cython
from libc.stdint cimport uint64_t

from rml.client.core.operation cimport Operation
from rml.client.core.session cimport Session
from rml.client.mail.lane cimport Lane, Receive
from rml.client.mail.queues cimport Source
from rml.client.mail.receiving cimport Receiver
from rml.client.mail.route cimport Route, Send
from rml.client.mail.sending cimport Outlet, Sender

cdef bytes _FAILED
cdef long CALLEES


cdef class Calling(Operation):
    cdef Caller caller
    cdef str address
    cdef object data
    cdef Send send
    cdef Receive receive
    cdef Route route

    cpdef _conclude(self)


@cython.final
cdef class Caller:
    cdef Session _session
    cdef Sender _sender
    cdef Receiver _receiver
    cdef Outlet _outlet
    cdef Lane _lane
    cdef Source _anyone
    cdef uint64_t _serial
    cdef list _doomed, _drains

    @cython.locals(calling=Calling, route=Route)
    cpdef Calling call(self, to, data)
    cdef reuse(self, Calling calling)
    @cython.locals(route=Route)
    cdef _send(self, Calling calling, Send send)
    @cython.locals(route=Route)
    cdef _forget(self, Calling calling)
    @cython.locals(calling=Calling)
    cpdef on_failed(self, Route route, reason, stored, untaken)
    @cython.locals(calling=Calling)
    cpdef fail_doomed(self)
