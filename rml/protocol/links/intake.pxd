cimport cython

from rml.fragment.codec cimport Draft, Header, Span
from rml.protocol.links.link cimport Link
from rml.protocol.links.paths cimport Path, Peer
from rml.protocol.links.spread cimport Rail

cdef long ANSWER, DATA, ENVELOPE, PINNED, PROBE, QUESTION, RECEIPT, WIRE_VERSION
cdef bytes INTACT
cdef Draft _opened, _opened_within


@cython.final
cdef class _Entrance:
    cdef Peer peer, hop
    cdef object carrier
    cdef Path path
    cdef bint sealed, may_be_clear
    cdef bytes way
    cdef Link unpinned, pinned


@cython.final
cdef class Intake:
    cdef readonly long rejected
    cdef readonly Path arrival
    cdef Header header
    cdef Span data
    cdef object _contacts, _ident, _failover
    cdef dict _entrances, _onward

    cdef Link admit(self, carrier, Span data, Peer hop)
    @cython.locals(entrance=_Entrance, known=list)
    cdef _Entrance _entrance(self, bytes token, carrier, Peer hop)
    @cython.locals(link=Link)
    cdef Link _link(self, _Entrance entrance, bint pinned)
    @cython.locals(into=Draft)
    cdef bint _uncover(self, _Entrance entrance, Span data) except -1
    @cython.locals(rail=Rail)
    cdef _take_signal(self, Link link, Path arrival, int kind)
    @cython.locals(link=Link)
    cdef Link _open_envelope(self, carrier, Peer hop)
