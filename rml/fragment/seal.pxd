cimport cython

from rml.fragment.codec cimport Draft, Header, Span

cdef long HEADER_SIZE, SEAL_SIZE, TAG_SIZE, COUNTER_SIZE
cdef bytes _FOR_BODY, _FOR_TAIL


@cython.final
cdef class Odometer:
    cdef object _reading

    cpdef advance(self, long size)


@cython.final
cdef class Direction:
    cdef readonly bytes token, sealed_token
    cdef bytes _secret, _pair
    cdef object _key_number, _cipher

    cpdef seal(self, Header header, body, tail, bytes way, Odometer odometer, Draft into)
    @cython.locals(tail=long)
    cpdef open(self, Header header, Span frame, bytes way, Draft into)
