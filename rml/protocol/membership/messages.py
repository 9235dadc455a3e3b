"""The messages of the control plane, and their encoding: a 32-bit length, then MessagePack."""

import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from rml import limits
from rml.protocol.membership.member import Member

_LENGTH = struct.Struct("<I")
_T = TypeVar("_T")

# A record, and the seconds for which its node has been silent or gone.
Aged = tuple[Member, Annotated[float, Meta(ge=0, le=sys.float_info.max)]]


class _Array(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """On the wire: its tag, then its fields."""


class Hello(_Array, frozen=True):
    """Both sides open with it. Its fields follow those of a ForeignHello."""

    member: Member
    peer_timeout: Annotated[float, Meta(gt=0, le=sys.float_info.max)]
    joined: bool  # has been part of a cluster
    expects: str | None  # whom the dialer meant to reach; None is anybody
    replaces: bytes | None  # the former holder of this name, which the sender found gone


class ForeignHello(_Array, frozen=True, tag="hello", forbid_unknown_fields=False):
    """What can be read of the hello of any wire version."""

    version: int


class Welcome(_Array, frozen=True, tag="welcome"):
    """The other side's hello is accepted."""

    digest: int


class Taken(_Array, frozen=True, tag="taken"):
    """The other side's name belongs to `holder`, or did in a life that counts as later."""

    holder: Member
    alive: bool


class News(NamedTuple):
    """On the wire: for each batch of records, the name of their field and the batch."""

    up: Sequence[Member] = ()
    suspect: Sequence[Aged] = ()
    lost: Sequence[Aged] = ()
    left: Sequence[Aged] = ()
    ended: Sequence[Aged] = ()  # of the suspect and lost, with the age of the alarm


class Beat(_Array, frozen=True, tag="beat"):
    rooted: bool  # the sender's chain of parents is connected up to the root


class Goodbye(_Array, frozen=True, tag="goodbye"):
    """The connection ends on purpose."""

    noted: bool = False  # the sender stays, and will tell the rest that the receiver has left


_Tagged = ForeignHello | Welcome | Taken | Beat | Goodbye
Message = Hello | News | _Tagged


class Garbled(Exception):
    """The other side sent what is no control message."""


def encode(message: Message) -> bytes:
    """Its bytes on the wire. Long news becomes several messages."""
    bodies = [msgspec.msgpack.encode(part) for part in _parts(message)]
    return b"".join(_LENGTH.pack(len(body)) + body for body in bodies)


class Decoder:
    """Cuts one connection's bytes into checked messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes | bytearray) -> Iterator[Message]:
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            (size,) = _LENGTH.unpack_from(self._buffer)
            if size > limits.CONTROL_MESSAGE:
                raise Garbled(f"a message of {size} bytes, over the limit")
            end = _LENGTH.size + size
            if len(self._buffer) < end:
                return
            body = self._buffer[_LENGTH.size : end]
            del self._buffer[:end]
            try:
                message = _checked(msgspec.msgpack.decode(body))
            except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
                raise Garbled(f"a malformed message ({error})") from None
            yield message


def _parts(message: Message) -> Iterator[object]:
    if isinstance(message, News):
        # Bad news first: a table must not be read as if the dead were still in the tree.
        for state in "left", "lost", "suspect", "ended", "up":
            records = getattr(message, state)
            for start in range(0, len(records), limits.CONTROL_RECORDS):
                yield state, records[start : start + limits.CONTROL_RECORDS]
    elif isinstance(message, Hello):
        yield "hello", limits.WIRE_VERSION, *msgspec.structs.astuple(message)
    else:
        yield message


def _checked(fields: object) -> Message:
    match fields:
        case ["hello", limits.WIRE_VERSION, *rest]:
            return _convert(rest, Hello)
        case ["up", members]:
            return News(up=_convert(members, list[Member]))
        case ["suspect" | "lost" | "left" | "ended" as state, records]:
            return News(**{state: _convert(records, list[Aged])})
    return _convert(fields, _Tagged)


def _convert(fields: object, shape: type[_T] | Any) -> _T:
    return msgspec.convert(fields, shape, builtin_types=[bytes])  # or text would pass as base64
