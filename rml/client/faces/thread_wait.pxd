cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.calls.caller cimport Caller, Calling
from rml.client.channels.inbox cimport Receive as ChannelReceive
from rml.client.channels.line cimport Line
from rml.client.core.operation cimport Operation
from rml.client.faces cimport sleeping
from rml.client.faces.sleeping cimport Sleeper
from rml.client.faces.waiter cimport BaseWaiter, Choice
from rml.client.mail.lane cimport Receive
from rml.client.mail.route cimport Send
from rml.client.mail.sending cimport Outlet
from rml.client.topics.publisher cimport Publisher
from rml.client.topics.subscriptions cimport Feed

cdef double _LONGEST_SLEEP, _SHARED_SLEEP, _WINDOWS_A_TIMEOUT, LONG_WAIT
cdef uint32_t _LARGE


cdef class Waiter(BaseWaiter):
    cdef double _hot_window, _bulk_window
    cdef bint _on_socket, _on_channels, _spinning, _disarmed, _rung, _socket_closed
    cdef int _waiting
    cdef dict _followers
    cdef object _wake
    cdef readonly long long wakings

    cdef leave(self)
    @cython.final
    cdef _leave_others(self)
    @cython.final
    cdef _close_socket(self)
    @cython.final
    cdef _rearm(self)
    cdef send(self, Outlet outlet, to, tag, data, timeout)
    cdef receive(self, tag, source, into, bint copy, timeout)
    cdef publish(self, Publisher publisher, topic, data, retain, timeout)
    cdef hear(self, Feed feed, timeout)
    cdef make_call(self, Caller caller, to, data, timeout)
    cdef take_call(self, kind, client, timeout)
    cdef send_on(self, Line line, tag, data, timeout)
    cdef receive_on(self, Line line, tag, into, bint copy, timeout)
    @cython.final
    cdef _perform(self, kind, client, timeout, start, tuple given)
    @cython.final
    cdef _result(self, Operation operation, timeout)
    @cython.final
    cdef _receive(self, Receive receive, double seconds)
    @cython.final
    cdef bint _may_linger(self, double seconds) noexcept
    @cython.final
    cdef _linger(self, Receive receive)
    @cython.final
    cdef _linger_on(self, Line line, ChannelReceive receive)
    @cython.final
    cdef bint _poll_before(self, Operation operation, bint for_mail) except -1
    @cython.final
    cdef _see_through(self, Operation operation, double seconds)
    @cython.final
    cdef _wait(self, Operation operation, double seconds)
    @cython.locals(deadline=double, now=double, hot_until=double, seen=uint64_t, moved=Py_ssize_t,
                   first=Operation, wake_at=double, window=double)
    @cython.final
    cdef bint _until(self, list operations, double seconds) except -1
    @cython.final
    cdef bint _after_large_mail(self) noexcept
    @cython.final
    cdef double _window(self, Operation operation) except -1
    @cython.final
    cdef bint _poll(self, uint64_t seen, double window, double limit) except -1
    @cython.locals(offers=bint)
    @cython.final
    cdef bint _spin(self, uint64_t seen, bint for_mail, double window, double limit) except -1
    @cython.locals(sleeper=Sleeper)
    @cython.final
    cdef _sleep(self, list operations, uint64_t seen, double deadline)
    @cython.locals(operation=Operation)
    @cython.final
    cdef list _wake_on(self, list operations, wake)
    @cython.locals(operation=Operation)
    @cython.final
    cdef _forget(self, list operations, wake)
    @cython.final
    cdef list _lie_down(self, list operations)
    cpdef list descriptors(self)
    cpdef get_up(self, list waited_for, bint rung)


@cython.final
cdef class _Running:
    cdef Waiter _waiter


@cython.final
cdef class _Awaiting:
    cdef Waiter _waiter
