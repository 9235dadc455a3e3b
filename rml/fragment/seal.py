"""The secrets of a pair of nodes: the token in each frame, and the seal."""

import hmac

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rml.formats.records import Bytes
from rml.fragment.codec import Draft, Header, Span
from rml.fragment.frame import COUNTER_SIZE, HEADER_SIZE, SEAL_SIZE, TAG_SIZE, MalformedFrame
from rml.limits import FIRST_KEY_LIFE, KEY_LIFE

RELAYED = b""  # the way of a frame inside an envelope

_SECRET_SIZE = 16
# They complete the counter to a nonce.
_FOR_BODY, _FOR_TAIL = bytes(4), b"\1\0\0\0"


class Odometer:
    """Counts the bytes that one life of a node has sealed, for whichever peer.

    A reading is a frame's nonce, and names its key. So no nonce comes twice, even for a peer that
    was forgotten and has returned, and the two ends need no agreement to replace a key.
    """

    def __init__(self) -> None:
        self._reading = KEY_LIFE - FIRST_KEY_LIFE

    def advance(self, size: int) -> int:
        reading = self._reading
        self._reading = reading + HEADER_SIZE + size
        return reading


class Direction:
    """What protects the frames from one life of a node to one life of another."""

    def __init__(self, secret: bytes, ident: bytes, sender: bytes, receiver: bytes) -> None:
        self._secret = secret
        self._pair = sender + receiver
        # A sealed frame shows its token to the network, so that one must not pass for a clear one.
        self.token = ident + self._derive(b"rml token")[:_SECRET_SIZE]
        self.sealed_token = ident + self._derive(b"rml sealed token")[:_SECRET_SIZE]
        self._key_number = 0
        self._cipher = self._key(0)

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._secret, purpose + self._pair, "sha256")

    def _key(self, number: int) -> AESGCM:
        return AESGCM(self._derive(b"rml seal" + number.to_bytes(8, "little")))

    def seal(
        self, header: Header, body: Bytes, tail: Bytes, way: bytes, odometer: Odometer, into: Draft
    ) -> None:
        """The header stays readable. It is authenticated, and so is `way`.

        That is the provider, or RELAYED. Each provider can have a link that numbers its frames
        from 0, and would take a copy of another's for new.
        """
        header.tail = len(tail)
        reading = odometer.advance(len(body) + header.tail)
        if (number := reading // KEY_LIFE) != self._key_number:
            self._key_number, self._cipher = number, self._key(number)
        counter, start = reading.to_bytes(COUNTER_SIZE, "little"), into.size
        into.put_header(header)
        vouched = into.copy(start) + way
        into.put(counter)
        seal = self._cipher.encrypt_into
        seal(counter + _FOR_BODY, body, vouched, into.reserve(len(body) + TAG_SIZE))
        if header.tail:
            seal(counter + _FOR_TAIL, tail, None, into.reserve(header.tail + TAG_SIZE))
            into.pad(0)

    def open(self, header: Header, frame: Span, way: bytes, into: Draft) -> None:
        """`header` is the frame's. Only what goes `into` is vouched for."""
        tail = header.tail and header.tail + TAG_SIZE
        tail_start = frame.size - (tail + 7 & ~7)
        if tail_start < HEADER_SIZE + SEAL_SIZE:
            raise MalformedFrame("it is too short to have a seal")
        counter = frame.copy(HEADER_SIZE, HEADER_SIZE + COUNTER_SIZE)
        number = int.from_bytes(counter, "little") // KEY_LIFE
        cipher = self._cipher if number == self._key_number else self._key(number)
        into.put_header(header)
        vouched, body = into.copy(0) + way, frame.part(HEADER_SIZE + COUNTER_SIZE, tail_start)
        unseal = cipher.decrypt_into
        try:
            unseal(counter + _FOR_BODY, body, vouched, into.reserve(len(body) - TAG_SIZE))
            if tail:
                sealed = frame.part(tail_start, tail_start + tail)
                unseal(counter + _FOR_TAIL, sealed, None, into.reserve(header.tail))
                into.pad(0)
        except InvalidTag:
            raise MalformedFrame("its seal is broken") from None
        self._key_number, self._cipher = number, cipher
