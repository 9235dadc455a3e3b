cimport cython

from rml.fragment.codec cimport Chunk, Draft
from rml.providers.destinations cimport Destination
from rml.providers.memory cimport Buffer
from rml.providers.pyfabric.calls cimport Calls

cdef long AGAIN, BUFFERS_PER_SLOT, SET_ASIDE_BUFFERS
cdef double IDLE_BUFFER_TIME, SEND_PATIENCE


@cython.final
cdef class TransmitBuffer(Buffer):
    cdef public long operation
    cdef public object slot, noticed
    cdef public Draft draft
    cdef public Destination destination
    cdef public Chunk tail


@cython.final
cdef class TransmitPool:
    cdef readonly list in_flight
    cdef object _operations, _registrar
    cdef Calls _calls
    cdef list _free, _quarantine
    cdef dict _buffers
    cdef set _blocked
    cdef bint _active
    cdef double _last_active

    @cython.locals(busy=long)
    cdef bint ready(self, Py_ssize_t slot) except -1
    @cython.locals(buffer=TransmitBuffer)
    cdef Draft draft(self, slot, Destination destination)
    @cython.locals(buffer=TransmitBuffer)
    cdef bint send(self, slot, Destination destination, Chunk tail, long tail_at) except -1
    @cython.locals(buffer=TransmitBuffer)
    cdef bint completed(self, long operation, long status) except -1
