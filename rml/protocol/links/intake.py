"""Frames that arrive: who each is from, whether to believe it, and which link it belongs to."""

import logging
from collections.abc import Callable

from rml import errors, limits
from rml.fragment import frame
from rml.fragment.codec import Draft, Header, Span
from rml.fragment.frame import (
    ANSWER,
    DATA,
    ENVELOPE,
    INTACT,
    PINNED,
    PROBE,
    QUESTION,
    RECEIPT,
    MalformedFrame,
)
from rml.fragment.seal import RELAYED
from rml.limits import WIRE_VERSION
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.contacts import ALIVE, Contact, Contacts
from rml.protocol.links.failover import Failover
from rml.protocol.links.link import Link
from rml.protocol.links.paths import Path, Peer

log = logging.getLogger(__name__)

_NO_SECRET = "it does not carry the secret of any member"
# A sealed envelope may hold a sealed frame.
_opened = Draft(bytearray(limits.MAX_FRAME))
_opened_within = Draft(bytearray(limits.MAX_FRAME))


class _Entrance:
    """What the frames have in common that come with one token, and by one way."""

    def __init__(
        self, contact: Contact, token: bytes, carrier: Carrier, card: str, hop: Peer | None
    ) -> None:
        self.peer = peer = contact.peer
        self.carrier = carrier
        self.hop = hop
        self.path: Path | None = None
        self.sealed = token != peer.inward.token
        self.may_be_clear = (carrier.name if hop is None else None) in peer.clear_on
        self.way = card.encode() if hop is None else RELAYED
        self.unpinned: Link | None = None
        self.pinned: Link | None = None


class Intake:
    def __init__(self, contacts: Contacts, failover: Callable[[Link], Failover]) -> None:
        self.rejected = 0
        # Of the latest frame.
        self.header = Header()
        self.data = Span(b"")
        self.arrival: Path | None = None
        self._contacts = contacts
        self._ident = contacts.membership.me.ident
        self._failover = failover
        self._entrances: dict[bytes, list[_Entrance]] = {}  # by token
        self._onward: dict[bytes, Link] = {}  # for envelopes, by their destination's ident

    def admit(self, carrier: Carrier, data: Span, hop: Peer | None) -> Link | None:
        """Finds the link of a frame of data, and unseals it. Any other frame is dealt with here.

        `hop` is the relay that brought it."""
        header = self.header
        if not header.read(data) or header.version != WIRE_VERSION:
            self._reject(carrier, _NO_SECRET)
            return None
        entrance = self._entrance(header.token, carrier, hop)
        if entrance is None or not self._uncover(entrance, data):
            return None
        if header.kind == ENVELOPE:
            return self._open_envelope(carrier, entrance.peer) if hop is None else None
        if entrance.path is None:
            peer = entrance.peer
            entrance.path = self._contacts.path(peer, peer if hop is None else hop, carrier)
        arrival, kind = entrance.path, header.kind & ~PINNED
        if arrival is None:
            return None
        link = self._link(entrance, header.kind != kind)
        link.arrival = self.arrival = arrival
        if header.epoch != link.epoch and not self._failover(link).meet(
            arrival, kind, header.probe, header.epoch
        ):
            return None
        if kind == DATA:
            return link
        self._take_signal(link, arrival, kind)
        return None

    def _entrance(self, token: bytes, carrier: Carrier, hop: Peer | None) -> _Entrance | None:
        known = self._entrances.get(token)
        if known is not None:
            for entrance in known:
                if entrance.carrier is carrier and entrance.hop is hop:
                    return entrance
        contact = self._contacts.by_token.get(token) or self._contacts.first_frame(token)
        if contact is None:
            self._reject(carrier, _NO_SECRET)
        elif contact.state in ALIVE:
            entrance = _Entrance(contact, token, carrier, self._contacts.cards[carrier], hop)
            self._entrances.setdefault(token, []).append(entrance)
            return entrance
        return None

    def _link(self, entrance: _Entrance, pinned: bool) -> Link:
        link = entrance.pinned if pinned else entrance.unpinned
        if link is not None:
            return link
        link = self._contacts.link(entrance.peer.name, entrance.carrier.name if pinned else None)
        if pinned:
            entrance.pinned = link
        else:
            entrance.unpinned = link
        return link

    def _uncover(self, entrance: _Entrance, data: Span) -> bool:
        """Sets `self.data` to the frame as it was written, if it can be trusted."""
        if entrance.sealed:
            into = (_opened if entrance.hop is None else _opened_within).clear()
            try:
                entrance.peer.inward.open(self.header, data, entrance.way, into)
            except MalformedFrame as error:
                self._reject(entrance.carrier, str(error))
                return False
            data = into.span()
        elif not entrance.may_be_clear:
            reason = f"it is in the clear, and node {entrance.peer.name} has to seal"
            self._reject(entrance.carrier, reason)
            return False
        elif self.header.tail:
            if data.copy(data.size - len(INTACT), data.size) != INTACT:
                return False
            data.narrow(0, len(INTACT))
        self.data = data
        return True

    def _take_signal(self, link: Link, arrival: Path, kind: int) -> None:
        try:
            link.heard(self.header.acknowledged, self.header.window, 0)
            if kind == PROBE:
                self._failover(link).probed(arrival, self.header.probe)
            elif kind == ANSWER:
                self._failover(link).answered(self.header.probe)
            elif kind == QUESTION:
                link.signal(arrival, RECEIPT, self.header.probe)
            elif kind == RECEIPT and (rail := link.conversation.rail(arrival)) is not None:
                rail.receipt(self.header.probe)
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
        data, start = self.data, frame.HEADER_SIZE + frame.IDENT_SIZE
        if data.size < start:
            return None
        ident = data.copy(frame.HEADER_SIZE, start)
        data.narrow(start, 0)
        if ident == self._ident:
            return self.admit(carrier, data, hop)
        link = self._onward.get(ident) or self._find_onward(ident)
        if link is not None and not link.given_up:
            link.forwarded.accept(link.path, data.part(0, data.size), self.header.number + 1)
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

    def forget(self) -> None:
        """A peer's state, or the paths through it, may have changed."""
        self._entrances.clear()
        self._onward.clear()
