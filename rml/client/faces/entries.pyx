# cython: nonecheck=False
"""The ways into the calls of every message. They only take the arguments apart.

On the stable ABI, Cython's own would pack those into a tuple and a dictionary first.
"""

cimport cython
from cpython.object cimport PyObject

from rml.errors import Closed

cdef extern from "Python.h":
    ctypedef struct PyMethodDef:
        const char *ml_name
        void *ml_meth
        int ml_flags
        const char *ml_doc
    enum: METH_FASTCALL, METH_KEYWORDS
    object PyDescr_NewMethod(void *kind, PyMethodDef *method)
    PyObject *PyTuple_GetItem(items, Py_ssize_t index) except NULL


cdef class Sending:
    def __init__(self, BaseWaiter waiter not None, Outlet outlet not None):
        self._waiter, self._outlet = waiter, outlet


def send(Sending self, address, tag, data, timeout=None):
    if self._waiter is None:
        raise TypeError("this client was not made by connect")
    return self._waiter.send(self._outlet, address, tag, data, timeout)


cdef inline Py_ssize_t in_order(Py_ssize_t needed, Py_ssize_t count, PyObject *keywords) except -1:
    """How many are given, if they are the needed ones and perhaps a time-out. Otherwise zero."""
    if keywords == NULL:
        return count if needed <= count <= needed + 1 else 0
    cdef tuple names = <tuple>keywords
    return count + 1 if count == needed and len(names) == 1 and <str>names[0] == "timeout" else 0


cdef call_slowly(function, self, PyObject **given, Py_ssize_t count, PyObject *keywords):
    cdef tuple names = () if keywords == NULL else <tuple>keywords
    values = [<object>given[index] for index in range(count + len(names))]
    return function(self, *values[:count], **dict(zip(names, values[count:])))


cdef send_quickly(Sending self, PyObject **given, Py_ssize_t count, PyObject *keywords):
    cdef Py_ssize_t total = in_order(3, count, keywords)
    if not total or self._waiter is None:
        return call_slowly(send, self, given, count, keywords)
    timeout = <object>given[3] if total == 4 else None
    return self._waiter.send(
        self._outlet, <object>given[0], <object>given[1], <object>given[2], timeout
    )


cdef PyMethodDef send_method = PyMethodDef(
    b"send",
    <void *>send_quickly,
    METH_FASTCALL | METH_KEYWORDS,
    b"send($self, /, address, tag, data, timeout=None)\n--\n\n"
    b"Returns once daemons hold every byte that has not been received.",
)


class WithSend(Sending):
    send = _send = PyDescr_NewMethod(<void *>Sending, &send_method)


@cython.final
cdef class Receiving:
    """As a waiter's `Uninterrupted`."""

    def __init__(self, BaseWaiter waiter not None):
        self._waiter = waiter

    def __getitem__(self, given):
        return self._waiter.receive(
            <object>PyTuple_GetItem(given, 0),
            <object>PyTuple_GetItem(given, 1),
            <object>PyTuple_GetItem(given, 2),
            <object>PyTuple_GetItem(given, 3),
            <object>PyTuple_GetItem(given, 4),
        )


cdef class SendingOn:
    """The same for a channel."""

    def _send_over(self, BaseWaiter waiter not None, Line line not None):
        self._sender, self._line = waiter, line

    def send(self, tag, data, timeout=None):
        if self._line is None:
            raise TypeError("this channel was not opened by a client")
        return self._sender.send_on(self._line, tag, data, timeout)


cdef send_on_quickly(SendingOn self, PyObject **given, Py_ssize_t count, PyObject *keywords):
    cdef Py_ssize_t total = in_order(2, count, keywords)
    if not total or self._line is None:
        return call_slowly(SendingOn.send, self, given, count, keywords)
    timeout = <object>given[2] if total == 3 else None
    return self._sender.send_on(self._line, <object>given[0], <object>given[1], timeout)


cdef PyMethodDef send_on_method = PyMethodDef(
    b"send",
    <void *>send_on_quickly,
    METH_FASTCALL | METH_KEYWORDS,
    b"send($self, /, tag, data, timeout=None)\n--\n\n"
    b"Returns when the buffer is free. A large message may wait for its receive.",
)


class WithSendOn(SendingOn):
    send = _send = PyDescr_NewMethod(<void *>SendingOn, &send_on_method)


@cython.final
cdef class ReceivingOn:
    def __init__(self, BaseWaiter waiter not None, Line line not None):
        self._waiter, self._line = waiter, line

    def __getitem__(self, given):
        return self._waiter.receive_on(
            self._line,
            <object>PyTuple_GetItem(given, 0),
            <object>PyTuple_GetItem(given, 1),
            <object>PyTuple_GetItem(given, 2),
            <object>PyTuple_GetItem(given, 3),
        )


@cython.final
cdef class Hearing:
    """And for a subscription's `recv`. It is also a blocking subscription's iterator."""

    def __init__(self, BaseWaiter waiter not None, Feed feed not None, owner):
        self._waiter, self._feed = waiter, feed
        self._owner = owner  # which would end the subscription if it were dropped

    def __getitem__(self, timeout):
        return self._waiter.hear(self._feed, timeout)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._waiter.hear(self._feed, None)
        except Closed:
            if self._feed.unsubscribed:
                raise StopIteration from None
            raise


@cython.final
cdef class Publishing:
    def __init__(self, BaseWaiter waiter not None, Publisher publisher not None):
        self._waiter, self._publisher = waiter, publisher

    def __getitem__(self, given):
        return self._waiter.publish(
            self._publisher,
            <object>PyTuple_GetItem(given, 0),
            <object>PyTuple_GetItem(given, 1),
            <object>PyTuple_GetItem(given, 2),
            <object>PyTuple_GetItem(given, 3),
        )


@cython.final
cdef class MakingCalls:
    def __init__(self, BaseWaiter waiter not None, Caller caller not None):
        self._waiter, self._caller = waiter, caller

    def __getitem__(self, given):
        return self._waiter.make_call(
            self._caller,
            <object>PyTuple_GetItem(given, 0),
            <object>PyTuple_GetItem(given, 1),
            <object>PyTuple_GetItem(given, 2),
        )


@cython.final
cdef class TakingCalls:
    def __init__(self, BaseWaiter waiter not None):
        self._waiter = waiter

    def __getitem__(self, given):
        return self._waiter.take_call(
            <object>PyTuple_GetItem(given, 0),
            <object>PyTuple_GetItem(given, 1),
            <object>PyTuple_GetItem(given, 2),
        )
