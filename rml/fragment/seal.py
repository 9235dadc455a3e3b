"""The secrets of a pair of nodes: the token in each frame, and the seal."""

import hmac
from collections.abc import Callable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rml import limits
from rml.formats.records import Bytes
from rml.fragment.codec import Draft, Header, Span
from rml.fragment.frame import COUNTER_SIZE, HEADER_SIZE, SEAL_SIZE, TAG_SIZE, MalformedFrame
from rml.limits import FIRST_KEY_LIFE, KEY_LIFE

RELAYED = b""  # the way of a frame inside an envelope

_SECRET_SIZE = 16
_FOR_BODY, _FOR_TAIL = 0, 1
_NONCE_SIZE = 12
_scratch = Draft(bytearray(limits.SMALL_FRAME))


def _nonce(reading: int, part: int) -> bytes:
    _scratch.clear().put_word(reading)
    _scratch.put_word(part)
    return _scratch.span().copy(0, _NONCE_SIZE)


def _vouched(header: Header, way: bytes) -> bytes:
    _scratch.clear().put_header(header)
    _scratch.put(way)
    return _scratch.copy(0)


def _cipher(secret: bytes, number: int, pair: bytes) -> AESGCM:
    purpose = b"rml seal" + number.to_bytes(8, "little") + pair
    return AESGCM(hmac.digest(secret, purpose, "sha256"))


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
        self._pair, self._key_life = sender + receiver, KEY_LIFE
        # A sealed frame shows its token to the network, so that one must not pass for a clear one.
        self.token = ident + self._derive(b"rml token")[:_SECRET_SIZE]
        self.sealed_token = ident + self._derive(b"rml sealed token")[:_SECRET_SIZE]
        self._use(0, self._key(0))

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._secret, purpose + self._pair, "sha256")

    def _key(self, number: int) -> AESGCM:
        return _cipher(self._secret, number, self._pair)

    def _use(self, number: int, cipher: AESGCM) -> None:
        self._key_number = number
        self._seal, self._unseal = cipher.encrypt_into, cipher.decrypt_into

    def seal(
        self, header: Header, body: Bytes, tail: Bytes, way: bytes, odometer: Odometer, into: Draft
    ) -> None:
        """The header stays readable. It is authenticated, and so is `way`.

        That is the receiving card, or RELAYED. Each provider can have a link that numbers its
        frames from 0, and would take a copy of another's for new.
        """
        header.tail = len(tail)
        reading = odometer.advance(len(body) + header.tail)
        if (number := reading // self._key_life) != self._key_number:
            self._use(number, self._key(number))
        seal, vouched = self._seal, _vouched(header, way)
        into.put_header(header)
        into.put_word(reading)
        seal(_nonce(reading, _FOR_BODY), body, vouched, into.reserve(len(body) + TAG_SIZE))
        if header.tail:
            seal(_nonce(reading, _FOR_TAIL), tail, None, into.reserve(header.tail + TAG_SIZE))
            into.pad(0)

    def open(self, header: Header, frame: Span, way: bytes, into: Draft) -> None:
        """`header` is the frame's. Only what goes `into` is vouched for."""
        tail = header.tail and header.tail + TAG_SIZE
        tail_start = frame.size - (tail + 7 & ~7)
        if tail_start < HEADER_SIZE + SEAL_SIZE:
            raise MalformedFrame("it is too short to have a seal")
        reading = frame.word(HEADER_SIZE)
        number = reading // self._key_life
        other = None if number == self._key_number else self._key(number)
        into.put_header(header)
        vouched, body = _vouched(header, way), frame.part(HEADER_SIZE + COUNTER_SIZE, tail_start)
        unseal = self._unseal if other is None else other.decrypt_into
        try:
            unseal(_nonce(reading, _FOR_BODY), body, vouched, into.reserve(len(body) - TAG_SIZE))
            if tail:
                sealed = frame.part(tail_start, tail_start + tail)
                unseal(_nonce(reading, _FOR_TAIL), sealed, None, into.reserve(header.tail))
                into.pad(0)
        except InvalidTag:
            raise MalformedFrame("its seal is broken") from None
        if other is not None:
            self._use(number, other)


class OrderedSeal:
    """For frames that are opened once each, in order. Both ends count, so no nonce travels."""

    def __init__(self, secret: bytes, shielded: Callable[..., AESGCM]) -> None:
        self._secret = secret
        self._shielded = shielded  # makes a call that runs bytecode
        self._odometer = Odometer()
        self._key_number, self._key_life = -1, KEY_LIFE

    def _next_nonce(self, size: int) -> bytes:
        reading = self._odometer.advance(size)
        number = reading // self._key_life
        if number != self._key_number:
            self._key = self._shielded(_cipher, self._secret, number, b"")
            self._key_number = number
        return _nonce(reading, _FOR_BODY)

    def seal(self, clear: memoryview, into: memoryview) -> None:
        nonce = self._next_nonce(len(clear))
        self._key.encrypt_into(nonce, clear, None, into)

    def open(self, sealed: memoryview, into: memoryview) -> None:
        nonce = self._next_nonce(len(into))
        try:
            self._key.decrypt_into(nonce, sealed, None, into)
        except InvalidTag:
            raise ValueError("a frame's seal is broken") from None
