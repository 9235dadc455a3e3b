cimport cython
from libc.stdint cimport uint32_t, uint64_t

from rml.client.core.operation cimport Operation
from rml.client.faces.sleeping cimport Sleeper
from rml.client.faces.waiter cimport BaseWaiter, Choice
from rml.client.mail.lane cimport Receive
from rml.client.mail.route cimport Send
from rml.client.mail.sending cimport Outlet

cdef double _LONGEST_SLEEP, _SHARED_SLEEP
cdef uint32_t _LARGE


cdef class Waiter(BaseWaiter):
    cdef double _hot_window, _bulk_window
    cdef bint _on_socket, _spinning, _disarmed, _socket_closed
    cdef int _waiting
    cdef dict _followers
    cdef readonly long long wakings

    cdef leave(self)
    cdef _close_socket(self)
    cdef send_now(self, Outlet outlet, to, tag, data, timeout)
    cdef receive_now(self, tag, source, into, bint copy, timeout)
    cdef _see_through(self, Operation operation, double seconds)
    cdef _wait(self, Operation operation, double seconds)
    @cython.locals(deadline=double, now=double, hot_until=double, seen=uint64_t, moved=Py_ssize_t,
                   first=Operation)
    cdef bint _until(self, list operations, double seconds) except -1
    cdef double _window(self, Operation operation) except -1
    cdef bint _spin(self, uint64_t seen, double seconds) except -1
    @cython.locals(sleeper=Sleeper)
    cdef _sleep(self, list operations, double seconds)
    @cython.locals(operation=Operation)
    cdef list _wake_on(self, list operations, wake)
    @cython.locals(operation=Operation)
    cdef _forget(self, list operations, wake)


@cython.final
cdef class _Sending:
    cdef Waiter _waiter


@cython.final
cdef class _Receiving:
    cdef Waiter _waiter
