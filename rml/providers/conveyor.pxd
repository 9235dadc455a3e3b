from rml.providers.destinations cimport Destination
from rml.providers.memory cimport Registrar
from rml.providers.operations cimport Operations
from rml.providers.pyfabric.calls cimport Calls
from rml.providers.receive cimport Nudger, ReceivePool
from rml.providers.transfers cimport Transfers
from rml.providers.transmit cimport TransmitPool

cdef long AGAIN


cdef class Conveyor:
    cdef public object wait_fd
    cdef public long _ready_when_idle
    cdef public bint _broken, _attached
    cdef readonly object poll_hook, _counters, _port, _destinations
    cdef readonly Operations _operations
    cdef readonly Registrar _registrar
    cdef readonly Transfers _transfers
    cdef readonly TransmitPool transmitter
    cdef readonly Nudger _nudger
    cdef readonly ReceivePool _receive
    cdef Calls _calls

    cdef _complete(self, long operation, long start, long length, long status)
