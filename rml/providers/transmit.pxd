cimport cython

from rml.fragment.codec cimport Chunk, Draft
from rml.fragment.transmitter cimport Transmitter
from rml.providers.destinations cimport Destination
from rml.providers.memory cimport Buffer
from rml.providers.pyfabric.calls cimport Calls

cdef long AGAIN, BUFFERS_PER_SLOT, NO_SLOT, SET_ASIDE_BUFFERS
cdef double IDLE_BUFFER_TIME, SEND_PATIENCE


@cython.final
cdef class TransmitBuffer(Buffer):
    cdef public long operation, slot
    cdef public object noticed
    cdef public Draft draft
    cdef public Destination destination
    cdef public Chunk tail


cdef class TransmitPool(Transmitter):
    cdef readonly list in_flight
    cdef long sending
    cdef object _operations, _registrar
    cdef Calls _calls
    cdef list _free, _quarantine
    cdef dict _buffers
    cdef set _blocked
    cdef bint _active
    cdef double _last_active

    @cython.locals(destination=Destination)
    cdef bint send_small(self, to, bytes frame) except -1
    @cython.locals(busy=long)
    cdef bint slot_ready(self, long slot) except -1
    @cython.locals(buffer=TransmitBuffer, destination=Destination)
    cdef Draft draft(self, long slot, to)
    @cython.locals(buffer=TransmitBuffer, destination=Destination)
    cdef bint send_draft(self, long slot, to, Chunk tail, long tail_at) except -1
    @cython.locals(busy=long)
    cdef _count(self, Py_ssize_t slot, long change)
    @cython.locals(buffer=TransmitBuffer)
    cdef bint completed(self, long operation, long status) except -1
