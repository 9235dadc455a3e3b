"""The ways to one peer: a provider that both have, or a relay."""

import zlib
from collections.abc import Sequence
from typing import Any

from rml import limits
from rml.formats.records import Bytes
from rml.fragment import frame
from rml.fragment.seal import RELAYED, Direction, Odometer
from rml.protocol.links.carrier import Carrier
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.sealing import is_sealed


class Peer:
    """One life of another node."""

    def __init__(self, me: Member, member: Member, secret: bytes, odometer: Odometer) -> None:
        self.name = member.name
        self.outward = Direction(secret, me.ident, me.nonce, member.nonce)
        self.inward = Direction(secret, member.ident, member.nonce, me.nonce)
        self._odometer = odometer
        self.update(me, member)

    def update(self, me: Member, member: Member) -> None:
        self.member = member
        ways = [None, *(advert.provider for advert in member.endpoints)]
        # The providers on which frames go in the clear, and None if they do through relays.
        self.clear_on = {way for way in ways if not is_sealed(me, member, way)}

    def token(self, sealed: bool) -> bytes:
        return self.outward.sealed_token if sealed else self.outward.token

    def seal(self, parts: Sequence[Bytes], way: str) -> list[Bytes]:
        return self.outward.seal(parts, way, self._odometer)


class Path:
    """Frames for `peer` go to `hop`, which is the peer itself or a relay."""

    def __init__(self, peer: Peer, hop: Peer, carrier: Carrier, advert: Advert) -> None:
        self.peer = peer
        self.hop = hop
        self.carrier = carrier
        self.provider_id = zlib.crc32(carrier.name.encode())  # as a fixed layout names it
        self.where = advert.where
        self.destination: Any = carrier.destination(advert.address)
        self.via = None if hop is peer else hop.name
        self.key = (carrier.name, self.via, advert.address)
        self.sealed = (carrier.name if hop is peer else None) not in peer.clear_on
        self.token = peer.token(self.sealed)
        self.plain = hop is peer and not self.sealed  # frames go as they are
        self._sealed_envelopes = carrier.name not in hop.clear_on

    @property
    def rma(self) -> bool:
        return self.plain and self.carrier.rma

    def wrap(self, parts: list[Bytes]) -> list[Bytes]:
        """One of our own frames, ready for the carrier."""
        if self.sealed:
            parts = self.peer.seal(parts, self.carrier.name if self.via is None else RELAYED)
        return parts if self.via is None else self.envelop(parts, 0)

    def envelop(self, parts: Sequence[Bytes], hops: int) -> list[Bytes]:
        token = self.hop.token(self._sealed_envelopes)
        header = frame.HEADER.pack(limits.WIRE_VERSION, frame.ENVELOPE, 0, 0, token, hops, 0, 0)
        envelope = [header, self.peer.member.ident, *parts]
        return self.hop.seal(envelope, self.carrier.name) if self._sealed_envelopes else envelope

    def __str__(self) -> str:
        relay = f"the relay {self.via}, on " if self.via else ""
        return f"{relay}{self.carrier.name} at {self.where}"


def shared_providers(ours: Member, theirs: Member) -> list[Advert]:
    """Their endpoints that we can use, best first. Both nodes arrive at the same order."""
    ranks = {(own.provider, own.scope): rank for rank, own in enumerate(ours.endpoints)}
    scored = [
        (ranks[advert.provider, advert.scope] + rank, advert.provider, advert)
        for rank, advert in enumerate(theirs.endpoints)
        if (advert.provider, advert.scope) in ranks
    ]
    return [advert for _, _, advert in sorted(scored)]
