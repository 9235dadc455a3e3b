cimport cython
from libc.stdint cimport uint64_t

from rml.fragment.codec cimport Draft, Header, Span

cdef long HEADER_SIZE, SEAL_SIZE, TAG_SIZE, COUNTER_SIZE, _FOR_BODY, _FOR_TAIL, _NONCE_SIZE
cdef Draft _scratch

cdef bytes _nonce(uint64_t reading, uint64_t part)
cdef bytes _vouched(Header header, bytes way)


@cython.final
cdef class Odometer:
    cdef uint64_t _reading

    cpdef uint64_t advance(self, uint64_t size) except? 0


@cython.final
cdef class Direction:
    cdef readonly bytes token, sealed_token
    cdef bytes _secret, _pair
    cdef uint64_t _key_number, _key_life
    cdef object _seal, _unseal

    @cython.locals(reading=uint64_t, number=uint64_t)
    cpdef seal(self, Header header, body, tail, bytes way, Odometer odometer, Draft into)
    @cython.locals(tail=long, reading=uint64_t, number=uint64_t)
    cpdef open(self, Header header, Span frame, bytes way, Draft into)


@cython.final
cdef class OrderedSeal:
    cdef bytes _secret
    cdef object _shielded, _key
    cdef Odometer _odometer
    cdef long _key_number
    cdef uint64_t _key_life

    @cython.locals(reading=uint64_t, number=long)
    cdef bytes _next_nonce(self, uint64_t size)
    cpdef seal(self, clear, into)
    cpdef open(self, sealed, into)
