cimport cython
from libc.stdint cimport uint64_t, uintptr_t

from rml.fragment.codec cimport Span
from rml.providers.pyfabric.calls cimport RegionCalls

cdef long KEY_IN_USE, _KEY_ATTEMPTS
cdef dict _ACCESS


cdef class Registrar:
    cdef readonly bint virtual_addresses, secret_keys
    cdef public bint registers_local, per_endpoint
    cdef readonly set live
    cdef RegionCalls calls
    cdef object _domain, _endpoint
    cdef bint _closed

    cdef Registration register(self, view, str access)
    @cython.locals(registration=Registration)
    cdef Registration cover(self, Span memory, uint64_t access)
    @cython.locals(wanted=uint64_t)
    cdef uintptr_t open_region(self, Span memory, uint64_t access, key) except 0
    cdef close_region(self, uintptr_t region)


@cython.final
cdef class Registration:
    cdef readonly uint64_t key, base
    cdef uintptr_t descriptor, _region
    cdef Registrar _registrar
    cdef Span _memory
    cdef uint64_t _access

    cpdef open(self, key)
    cpdef suspend(self)
    cpdef close(self)


cdef class Buffer:
    cdef readonly object view, pointer
    cdef object _map
    cdef Registration _registration

    cdef _register(self, Registrar registrar, uint64_t access)
    @cython.final
    cdef uintptr_t _descriptor(self) noexcept
