cimport cython
from libc.stdint cimport uint64_t, uintptr_t

from rml.fragment.codec cimport Span
from rml.providers.destinations cimport Destination
from rml.providers.memory cimport Registrar, Registration
from rml.providers.operations cimport Operations
from rml.providers.pyfabric.calls cimport Calls

cdef long AGAIN, CANCELLED, TRANSFERS_IN_FLIGHT
cdef uint64_t _READ, _WRITE


@cython.final
cdef class _Transfer:
    cdef readonly Destination destination
    cdef object done, problem
    cdef bint writing
    cdef Span memory
    cdef Registration registration


@cython.final
cdef class Transfers:
    cdef Operations _operations
    cdef Calls _calls
    cdef Registrar _registrar
    cdef dict _in_flight

    @cython.locals(transfer=_Transfer, descriptor=uintptr_t, result=long)
    cdef bint start(self, bint writing, Destination destination, local, uint64_t key,
                    uint64_t remote, done) except -1
    @cython.locals(transfer=_Transfer)
    cdef _Transfer _finish(self, number)
    cdef bint completed(self, number, long status) except -1
