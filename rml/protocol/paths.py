"""The ways to one peer: a provider that both have, or a relay."""

from collections.abc import Iterator, Sequence
from typing import Any

from rml import limits
from rml.fragment import frame
from rml.fragment.frame import Bytes
from rml.fragment.seal import Direction
from rml.protocol.carrier import Carrier
from rml.protocol.member import Advert, Member


class Peer:
    """One life of another node."""

    def __init__(
        self, me: Member, member: Member, secret: bytes, counters: Iterator[int] | None
    ) -> None:
        self.name = member.name
        self.member = member
        self.outward = Direction(secret, me.ident, me.nonce, member.nonce)
        self.inward = Direction(secret, member.ident, member.nonce, me.nonce)
        self.counters = counters  # for seals; None without --encrypt

    def protect(self, parts: list[Bytes]) -> list[Bytes]:
        return parts if self.counters is None else self.outward.seal(parts, self.counters)


class Path:
    """Frames for `peer` go to `hop`, which is the peer itself or a relay."""

    def __init__(self, peer: Peer, hop: Peer, carrier: Carrier, advert: Advert) -> None:
        self.peer = peer
        self.hop = hop
        self.carrier = carrier
        self.where = advert.where
        self.destination: Any = carrier.destination(advert.address)
        self.via = None if hop is peer else hop.name
        self.key = (carrier.name, self.via, advert.address)
        self.plain = hop is peer and peer.counters is None  # frames go as they are

    @property
    def rma(self) -> bool:
        return self.plain and self.carrier.rma

    def wrap(self, parts: list[Bytes]) -> list[Bytes]:
        """One of our own frames, ready for the carrier."""
        parts = self.peer.protect(parts)
        return parts if self.via is None else self.envelop(parts, 0)

    def envelop(self, parts: Sequence[Bytes], hops: int) -> list[Bytes]:
        token = self.hop.outward.token
        header = frame.HEADER.pack(limits.WIRE_VERSION, frame.ENVELOPE, 0, 0, token, hops, 0, 0)
        return self.hop.protect([header, self.peer.member.ident, *parts])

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
