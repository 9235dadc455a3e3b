"""The secrets of a pair of nodes: the token in each frame, and the seal."""

import hmac
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rml.formats.records import Bytes
from rml.fragment.frame import HEADER_SIZE, SEAL_SIZE, MalformedFrame
from rml.limits import FIRST_KEY_LIFE, KEY_LIFE

RELAYED = ""  # the way of a frame inside an envelope

_COUNTER_SIZE = 8
_SECRET_SIZE = 16
_SEALED_START = HEADER_SIZE + _COUNTER_SIZE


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

    def seal(self, parts: Sequence[Bytes], way: str, odometer: Odometer) -> list[Bytes]:
        """The header stays readable. It is authenticated, and so is `way`.

        That is the provider, or RELAYED. Each provider can have a link that numbers its frames
        from 0, and would take a copy of another's for new.
        """
        header, body = parts[0], b"".join(parts[1:])
        reading = odometer.advance(len(body))
        if (number := reading // KEY_LIFE) != self._key_number:
            self._key_number, self._cipher = number, self._key(number)
        nonce = _nonce(reading)
        sealed = self._cipher.encrypt(nonce, body, bytes(header) + way.encode())
        return [header, nonce[:_COUNTER_SIZE], sealed]

    def open(self, frame: memoryview, way: str) -> memoryview:
        if len(frame) < HEADER_SIZE + SEAL_SIZE:
            raise MalformedFrame("it is too short to have a seal")
        header = bytes(frame[:HEADER_SIZE])
        reading = int.from_bytes(frame[HEADER_SIZE:_SEALED_START], "little")
        number = reading // KEY_LIFE
        cipher = self._cipher if number == self._key_number else self._key(number)
        try:
            body = cipher.decrypt(_nonce(reading), frame[_SEALED_START:], header + way.encode())
        except InvalidTag:
            raise MalformedFrame("its seal is broken") from None
        self._key_number, self._cipher = number, cipher
        return memoryview(header + body)


def _nonce(reading: int) -> bytes:
    return reading.to_bytes(12, "little")
