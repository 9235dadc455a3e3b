cimport cython

from rml.fragment.codec cimport Chunk, Draft, Header
from rml.fragment.seal cimport Direction, Odometer
from rml.fragment.transmitter cimport Transmitter

cdef long FRAGMENT, SMALLEST_TAIL
cdef bytes INTACT
cdef Draft _small, _unsealed, _enclosed


@cython.final
cdef class Peer:
    cdef readonly object name, member
    cdef readonly Direction outward, inward
    cdef readonly set clear_on
    cdef readonly dict cards
    cdef Odometer _odometer

    cpdef bytes token(self, bint sealed)
    cdef seal(self, Header header, body, tail, bytes way, Draft into)


@cython.final
cdef class Path:
    cdef readonly Peer peer, hop
    cdef readonly object carrier, card, far_card, card_id, far_card_id
    cdef readonly object where, destination, via, key
    cdef readonly bint sealed, plain, rma, in_place
    cdef readonly bytes token
    cdef bytes _way
    cdef Transmitter transmitter
    cdef bint _sealed_envelopes

    cdef bytes small_frame(self, Header header, list chunks)
    cpdef bint send_small(self, bytes data) except -1
    @cython.locals(last=Chunk, draft=Draft)
    cdef bint send(self, long slot, Header header, list chunks) except -1
    @cython.locals(last=Chunk)
    cdef _write(self, Header header, list chunks, Draft into)
    cdef _envelop(self, enclosed, long hops, Draft into)
    cdef bint forward_small(self, data, long hops) except -1
    @cython.locals(draft=Draft)
    cdef bint forward(self, long slot, data, long hops) except -1
