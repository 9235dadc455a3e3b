cimport cython

from rml.client.calls.caller cimport Caller
from rml.client.channels.line cimport Line
from rml.client.faces.waiter cimport BaseWaiter
from rml.client.mail.sending cimport Outlet
from rml.client.topics.publisher cimport Publisher
from rml.client.topics.subscriptions cimport Feed


cdef class Sending:
    cdef readonly BaseWaiter _waiter
    cdef readonly Outlet _outlet


@cython.final
cdef class Receiving:
    cdef BaseWaiter _waiter


cdef class SendingOn:
    cdef BaseWaiter _sender
    cdef Line _line


@cython.final
cdef class ReceivingOn:
    cdef BaseWaiter _waiter
    cdef Line _line


@cython.final
cdef class Hearing:
    cdef BaseWaiter _waiter
    cdef Feed _feed
    cdef object _owner


@cython.final
cdef class Publishing:
    cdef BaseWaiter _waiter
    cdef Publisher _publisher


@cython.final
cdef class MakingCalls:
    cdef BaseWaiter _waiter
    cdef Caller _caller


@cython.final
cdef class TakingCalls:
    cdef BaseWaiter _waiter
