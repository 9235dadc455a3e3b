"""The ways to one peer: a pair of cards, or a relay."""

import zlib
from typing import Any

from rml import limits
from rml.formats.records import Bytes
from rml.fragment.codec import Chunk, Draft, Header
from rml.fragment.frame import ENVELOPE, FRAGMENT, INTACT, SMALLEST_TAIL
from rml.fragment.seal import RELAYED, Direction, Odometer
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.pairing import pair_cards
from rml.protocol.membership.member import Member
from rml.protocol.membership.sealing import is_sealed

# Each is free again once a frame is written, and so stays in the cache.
_small = Draft(bytearray(limits.SMALL_FRAME))
_unsealed = Draft(bytearray(limits.MAX_FRAME))
_enclosed = Draft(bytearray(limits.MAX_FRAME))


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
        self.cards = pair_cards(me, member)  # its card, by ours
        ways = [None, *(advert.provider for advert in member.endpoints)]
        # The providers on which frames go in the clear, and None if they do through relays.
        self.clear_on = {way for way in ways if not is_sealed(me, member, way)}

    def token(self, sealed: bool) -> bytes:
        return self.outward.sealed_token if sealed else self.outward.token

    def seal(self, header: Header, body: Bytes, tail: Bytes, way: bytes, into: Draft) -> None:
        self.outward.seal(header, body, tail, way, self._odometer, into)


class Path:
    """Frames for `peer` go to `hop`, which is the peer itself or a relay."""

    def __init__(self, peer: Peer, hop: Peer, carrier: Carrier, card: str) -> None:
        self.peer = peer
        self.hop = hop
        self.carrier, self.transmitter = carrier, carrier.transmitter
        self.card, self.far_card = card, hop.cards[card]
        # As a fixed layout names them.
        self.card_id = zlib.crc32(card.encode())
        self.far_card_id = zlib.crc32(self.far_card.encode())
        advert = hop.member.cards[self.far_card]
        self.where = advert.where
        self.destination: Any = carrier.destination(advert.address)
        self.via = None if hop is peer else hop.name
        self.key = (card, self.via, advert.address)
        self.sealed = (carrier.name if hop is peer else None) not in peer.clear_on
        self.token = peer.token(self.sealed)
        self.plain = hop is peer and not self.sealed  # frames go as they are
        self.rma = self.plain and carrier.rma
        self.in_place = self.plain and carrier.pushes
        self._way = self.far_card.encode()
        self._sealed_envelopes = carrier.name not in hop.clear_on

    def small_frame(self, header: Header, chunks: list[Chunk]) -> bytes:
        self._write(header, chunks, _small.clear())
        return _small.copy(0)

    def send_small(self, data: bytes) -> bool:
        return self.transmitter.send_small(self.destination, data)

    def send(self, slot: int, header: Header, chunks: list[Chunk]) -> bool:
        draft, last = self.transmitter.draft(slot, self.destination), chunks[-1]
        if draft is None:
            return False
        # Only mail's own memory is known to stay as it is until the link says otherwise.
        if not (self.in_place and last.size >= SMALLEST_TAIL and last.kind <= FRAGMENT):
            self._write(header, chunks, draft)
            return self.transmitter.send_draft(slot, self.destination, None, 0)
        header.tail = last.size
        draft.put_header(header)
        draft.put_chunks(chunks, True)
        tail_at = draft.size
        draft.pad(last.size)
        draft.put(INTACT)
        return self.transmitter.send_draft(slot, self.destination, last, tail_at)

    def _write(self, header: Header, chunks: list[Chunk], into: Draft) -> None:
        own = into if self.via is None else _enclosed.clear()
        if self.sealed:
            last = chunks[-1] if chunks else None
            tail = last.body() if last is not None and last.size >= SMALLEST_TAIL else b""
            _unsealed.clear().put_chunks(chunks, len(tail) > 0)
            way = self._way if self.via is None else RELAYED
            self.peer.seal(header, _unsealed.span().part(0, _unsealed.size), tail, way, own)
        else:
            header.tail = 0
            own.put_header(header)
            own.put_chunks(chunks, False)
        if self.via is not None:
            self._envelop(own.view(), 0, into)

    def _envelop(self, enclosed: Bytes, hops: int, into: Draft) -> None:
        header = Header(ENVELOPE, 0, 0, self.hop.token(self._sealed_envelopes), hops)
        if self._sealed_envelopes:
            self.hop.seal(header, self.peer.member.ident, enclosed, self._way, into)
        else:
            into.put_header(header)
            into.put(self.peer.member.ident)
            into.put(enclosed)

    def forward_small(self, data: Bytes, hops: int) -> bool:
        """Another node's frame."""
        self._envelop(data, hops, _small.clear())
        return self.send_small(_small.copy(0))

    def forward(self, slot: int, data: Bytes, hops: int) -> bool:
        draft = self.transmitter.draft(slot, self.destination)
        if draft is None:
            return False
        self._envelop(data, hops, draft)
        return self.transmitter.send_draft(slot, self.destination, None, 0)

    def __str__(self) -> str:
        relay = f"the relay {self.via}, on " if self.via else ""
        return f"{relay}{self.carrier.name} at {self.where}"
