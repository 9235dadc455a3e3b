"""The secrets of a pair of nodes: the token in each frame, and the seal under --encrypt."""

import hmac
from collections.abc import Iterator, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rml.fragment.frame import HEADER, Bytes, MalformedFrame

_COUNTER_SIZE = 8
_SECRET_SIZE = 16


class Direction:
    """What protects the frames from one life of a node to one life of another."""

    def __init__(self, secret: bytes, ident: bytes, sender: bytes, receiver: bytes) -> None:
        def derive(purpose: bytes) -> bytes:
            return hmac.digest(secret, purpose + sender + receiver, "sha256")

        self.token = ident + derive(b"rml token")[:_SECRET_SIZE]
        self._cipher = AESGCM(derive(b"rml seal"))

    def seal(self, parts: Sequence[Bytes], counters: Iterator[int]) -> list[Bytes]:
        """The header stays readable, and is authenticated. No counter may ever come twice."""
        header = parts[0]
        counter = next(counters).to_bytes(_COUNTER_SIZE, "little")
        return [header, counter, self._cipher.encrypt(_nonce(counter), b"".join(parts[1:]), header)]

    def open(self, frame: memoryview) -> memoryview:
        start = HEADER.size + _COUNTER_SIZE
        header, counter = bytes(frame[: HEADER.size]), bytes(frame[HEADER.size : start])
        try:
            return memoryview(header + self._cipher.decrypt(_nonce(counter), frame[start:], header))
        except InvalidTag:
            raise MalformedFrame("its seal is broken") from None


def _nonce(counter: bytes) -> bytes:
    return counter.ljust(12, b"\0")
