"""What travels on the Unix socket: one greeting each way, then single bytes."""

import socket
import struct
from typing import Any

import msgpack

from rml import limits

DOORBELL = b"\x07"  # as in native/bell.c
DESCRIPTOR = b"\x0f"  # comes with the descriptor of a region

_MAGIC = b"rml\n"
_PREAMBLE = struct.Struct("<4sII")  # magic, version, length: the same in every version
_CREDENTIALS = struct.Struct("iII")


class OtherVersion(ValueError):
    def __init__(self, version: int) -> None:
        super().__init__(f"protocol version {version}")
        self.version = version


def encode(fields: dict[str, Any]) -> bytes:
    body: bytes = msgpack.packb(fields)
    return _PREAMBLE.pack(_MAGIC, limits.RING_VERSION, len(body)) + body


def decode(data: bytes) -> dict[str, Any] | None:
    """The greeting, or None if more of it is to come."""
    if data[: len(_MAGIC)] != _MAGIC[: len(data)]:
        raise ValueError("it does not speak rml's protocol")
    if len(data) < _PREAMBLE.size:
        return None
    _, version, length = _PREAMBLE.unpack_from(data)
    if version != limits.RING_VERSION:
        raise OtherVersion(version)
    if _PREAMBLE.size + length > limits.GREETING:
        raise ValueError("its greeting is too long")
    if len(data) < _PREAMBLE.size + length:
        return None
    fields = msgpack.unpackb(data[_PREAMBLE.size :])
    if not isinstance(fields, dict):
        raise ValueError("its greeting is malformed")
    return fields


def credentials(connection: socket.socket) -> tuple[int, int, int]:
    """The process, user and group at the other end."""
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(packed)
