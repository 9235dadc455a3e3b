"""Frames that arrive: who each is from, whether to believe it, and which link it belongs to."""

import logging
from collections.abc import Callable

from rml import errors, limits
from rml.fragment import frame
from rml.fragment.codec import Draft, Header
from rml.fragment.frame import DATA, ENVELOPE, INTACT, PINNED, MalformedFrame
from rml.fragment.seal import RELAYED
from rml.limits import WIRE_VERSION
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.contacts import ALIVE, Contacts
from rml.protocol.links.failover import Failover
from rml.protocol.links.link import Link
from rml.protocol.links.paths import Path, Peer

log = logging.getLogger(__name__)

_NO_SECRET = "it does not carry the secret of any member"
# A sealed envelope may hold a sealed frame.
_opened = Draft(bytearray(limits.MAX_FRAME))
_opened_within = Draft(bytearray(limits.MAX_FRAME))


class Intake:
    def __init__(self, contacts: Contacts, failover: Callable[[Link], Failover]) -> None:
        self.rejected = 0
        # Of the latest frame.
        self.header = Header()
        self.data = memoryview(b"")
        self.arrival: Path | None = None
        self._contacts = contacts
        self._by_token = contacts.by_token
        self._ident = contacts.membership.me.ident
        self._failover = failover
        self._onward: dict[bytes, Link] = {}  # for envelopes, by their destination's ident

    def admit(self, carrier: Carrier, data: memoryview, hop: Peer | None) -> Link | None:
        """Finds the link of a frame of data, and unseals it. Any other frame is dealt with here.

        `hop` is the relay that brought it."""
        header = self.header
        known = header.read(data) and header.version == WIRE_VERSION
        token = header.token
        contact = known and (self._by_token.get(token) or self._contacts.first_frame(token))
        if not contact:
            self._reject(carrier, _NO_SECRET)
            return None
        peer = contact.peer
        if contact.state not in ALIVE or not self._uncover(carrier, data, peer, hop):
            return None
        if header.kind == ENVELOPE:
            return self._open_envelope(carrier, peer) if hop is None else None
        first = peer if hop is None else hop
        arrival = contact.paths.get((first, carrier)) or self._contacts.path(peer, first, carrier)
        if arrival is None:
            return None
        provider, kind = carrier.name if header.kind & PINNED else None, header.kind & ~PINNED
        link = contact.links.get(provider) or self._contacts.link(peer.name, provider)
        link.arrival = self.arrival = arrival
        if header.epoch != link.epoch and not self._failover(link).meet(
            arrival, kind, header.probe, header.epoch
        ):
            return None
        if kind == DATA:
            return link
        self._take_signal(link, arrival, kind)
        return None

    def _uncover(self, carrier: Carrier, data: memoryview, peer: Peer, hop: Peer | None) -> bool:
        """Sets `self.data` to the frame as it was written, if it can be trusted."""
        header = self.header
        if header.token != peer.inward.token:
            into = (_opened if hop is None else _opened_within).clear()
            try:
                way = carrier.name.encode() if hop is None else RELAYED
                peer.inward.open(header, data, way, into)
            except MalformedFrame as error:
                self._reject(carrier, str(error))
                return False
            data = into.view()
        elif (carrier.name if hop is None else None) not in peer.clear_on:
            self._reject(carrier, f"it is in the clear, and node {peer.name} has to seal")
            return False
        elif header.tail:
            if bytes(data[-len(INTACT) :]) != INTACT:
                return False
            data = data[: -len(INTACT)]
        self.data = data
        return True

    def _take_signal(self, link: Link, arrival: Path, kind: int) -> None:
        try:
            link.heard(self.header.acknowledged, self.header.window, 0)
            if kind == frame.PROBE:
                self._failover(link).probed(arrival, self.header.probe)
            elif kind == frame.ANSWER:
                self._failover(link).answered(self.header.probe)
        except Exception as error:
            self.refuse(link, error)

    def refuse(self, link: Link, error: Exception) -> None:
        """Whichever side is at fault, the conversation's state is now in doubt."""
        node, bug = link.peer.name, not isinstance(error, MalformedFrame)
        log.error("refused a frame from node %s: %s", node, error, exc_info=bug and error)
        failover = self._failover(link)
        failover.restart(errors.DeliveryError(f"the link to node {node} broke: {error!r}", node))
        failover.want()

    def _reject(self, carrier: Carrier, reason: str) -> None:
        self.rejected += 1
        log.info("dropped a frame on %s: %s", carrier.name, reason)

    def _open_envelope(self, carrier: Carrier, hop: Peer) -> Link | None:
        start = frame.HEADER_SIZE + frame.IDENT_SIZE
        ident, enclosed = bytes(self.data[frame.HEADER_SIZE : start]), self.data[start:]
        if ident == self._ident:
            return self.admit(carrier, enclosed, hop)
        link = self._onward.get(ident) or self._find_onward(ident)
        if link is not None and not link.given_up:
            link.forwarded.accept(link.path, enclosed, self.header.number + 1)
            link.wake()
            if not link.alert:
                self._contacts.shared.stirred[link] = None
        return None

    def _find_onward(self, ident: bytes) -> Link | None:
        member = self._contacts.membership.by_ident(ident)
        if member is None or self._contacts.state(member.name) not in ALIVE:
            return None
        link = self._onward[ident] = self._contacts.link(member.name)
        return link

    def forget(self, peer: Peer) -> None:
        """Its state may have changed."""
        self._onward.pop(peer.member.ident, None)
