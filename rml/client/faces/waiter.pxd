cimport cython

from rml.client.calls.caller cimport Caller
from rml.client.channels.line cimport Line
from rml.client.core.arguments cimport Checks
from rml.client.core.guard cimport Guard
from rml.client.core.operation cimport Operation
from rml.client.core.port cimport Port
from rml.client.engine cimport Engine
from rml.client.faces.request cimport Holder, Taken
from rml.client.mail.lane cimport Receive
from rml.client.mail.route cimport Send
from rml.client.mail.sending cimport Outlet
from rml.client.topics.publisher cimport Publisher
from rml.client.topics.subscriptions cimport Feed

cdef int _ADVANCES


@cython.final
cdef class Uninterrupted:
    cdef object _function


cdef class BaseWaiter:
    cdef readonly object socket
    cdef readonly Engine engine
    cdef readonly object run, make, result, close, hold, isend, irecv, call
    cdef Guard guard
    cdef Port port
    cdef Checks checks

    cdef leave(self)
    cdef send(self, Outlet outlet, to, tag, data, timeout)
    cdef receive(self, tag, source, into, bint copy, timeout)
    cdef publish(self, Publisher publisher, topic, data, retain, timeout)
    cdef hear(self, Feed feed, timeout)
    cdef make_call(self, Caller caller, to, data, timeout)
    cdef take_call(self, kind, client, timeout)
    cdef send_on(self, Line line, tag, data, timeout)
    cdef receive_on(self, Line line, tag, into, bint copy, timeout)
    @cython.final
    cdef _isend(self, kind, client, Outlet outlet, to, tag, data, inspect)
    @cython.final
    cdef bint _test(self, Operation operation) except -1
    @cython.final
    @cython.locals(request=Holder)
    cdef Holder _request(self, kind, client, Operation operation)
    @cython.final
    @cython.locals(call=Taken)
    cdef Taken _call_of(self, kind, client, message)
    @cython.final
    cdef arm(self)
    @cython.final
    cdef look_for_signals(self)
    @cython.final
    @cython.locals(operation=Operation)
    cdef bint any_finished(self, list operations) except -1
    @cython.final
    cdef conclude(self, Operation operation, double seconds)
    @cython.final
    cdef collect(self, Operation operation, double seconds)


@cython.final
cdef class _StartingSend:
    cdef BaseWaiter _waiter


@cython.final
cdef class Choice:
    cdef readonly list requests, operations, waiters
    cdef readonly double seconds

    @cython.locals(request=Holder, first=Holder, waiter=BaseWaiter)
    cpdef first_done(self)
