cimport cython
from libc.stdint cimport uintptr_t

cdef long KEY_IN_USE
cdef object ffi, urandom, _FID
cdef dict _ACCESS


cdef class Registrar:
    cdef readonly bint registers_local, virtual_addresses, secret_keys
    cdef public bint per_endpoint
    cdef readonly set live
    cdef object _domain, _key_size, _endpoint, _opened

    cdef Registration register(self, view, str access)
    cdef open_region(self, pointer, access, key)
    cdef close_region(self, region)


@cython.final
cdef class Registration:
    cdef readonly object key, base
    cdef uintptr_t descriptor
    cdef Registrar _registrar
    cdef object _access, _pointer, _region

    cpdef open(self, key)
    cpdef suspend(self)
    cpdef close(self)


cdef class Buffer:
    cdef readonly object view, pointer
    cdef object _map
    cdef Registration _registration

    @cython.final
    cdef uintptr_t _descriptor(self) noexcept
