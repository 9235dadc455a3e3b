cimport cython
from libc.stdint cimport uint64_t

from rml.client.calls.caller cimport Caller
from rml.client.channels.line cimport Line
from rml.client.core.operation cimport Operation
from rml.client.faces.waiter cimport BaseWaiter, Choice
from rml.client.mail.lane cimport Receive
from rml.client.mail.route cimport Send
from rml.client.mail.sending cimport Outlet
from rml.client.topics.publisher cimport Publisher
from rml.client.topics.subscriptions cimport Feed


cdef class Waiter(BaseWaiter):
    cdef readonly object loop, checkpoint
    cdef object _engine, _listening_in, _stops
    cdef double _hot_window
    cdef long _skip, _penalty

    cdef leave(self)
    cdef send(self, Outlet outlet, to, tag, data, timeout)
    cdef receive(self, tag, source, into, bint copy, timeout)
    cdef publish(self, Publisher publisher, topic, data, retain, timeout)
    cdef hear(self, Feed feed, timeout)
    cdef make_call(self, Caller caller, to, data, timeout)
    cdef take_call(self, kind, client, timeout)
    cdef send_on(self, Line line, tag, data, timeout)
    cdef receive_on(self, Line line, tag, into, bint copy, timeout)
    cdef _close_socket(self)
    @cython.locals(seen=uint64_t, unfinished=long, left=double, deadline=double)
    cpdef poll(self, list operations, double seconds)
    cdef bint _spin(self, uint64_t seen, bint for_mail, double seconds) except -1
