cimport cython

from rml.fragment.codec cimport Draft, Header
from rml.protocol.links.link cimport Link
from rml.protocol.links.paths cimport Path, Peer

cdef long DATA, ENVELOPE, PINNED, WIRE_VERSION
cdef Draft _opened, _opened_within


@cython.final
cdef class Intake:
    cdef readonly long rejected
    cdef readonly Path arrival
    cdef Header header
    cdef object data, _contacts, _ident, _failover
    cdef dict _by_token, _onward

    @cython.locals(peer=Peer, link=Link, arrival=Path, contact=object, known=bint)
    cdef Link admit(self, carrier, data, Peer hop)
    @cython.locals(into=Draft)
    cdef bint _uncover(self, carrier, data, Peer peer, Peer hop) except -1
    cdef void _take_signal(self, Link link, Path arrival, int kind)
    @cython.locals(link=Link)
    cdef Link _open_envelope(self, carrier, Peer hop)
