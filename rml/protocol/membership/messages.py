"""The messages of the control plane, and their encoding: a 32-bit length, then MessagePack."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgpack

from rml import limits
from rml.address import check_node
from rml.protocol.membership.member import IDENT_SIZE, NONCE_SIZE, Advert, Member

_LENGTH = struct.Struct("<I")
_T = TypeVar("_T")

# A record, and the seconds for which its node has been silent or gone.
Aged = tuple[Member, float]


class Hello(NamedTuple):
    """Both sides open with it."""

    member: Member
    peer_timeout: float
    joined: bool  # has been part of a cluster
    expects: str | None  # whom the dialer meant to reach; None is anybody
    replaces: bytes | None  # the former holder of this name, which the sender found gone


class ForeignHello(NamedTuple):
    """The hello of another wire version, of which only the number can be read."""

    version: int


class Welcome(NamedTuple):
    """The other side's hello is accepted."""

    digest: int


class Taken(NamedTuple):
    """The other side's name belongs to `holder`, or did in a life that counts as later."""

    holder: Member
    alive: bool


class News(NamedTuple):
    up: Sequence[Member] = ()
    suspect: Sequence[Aged] = ()
    lost: Sequence[Aged] = ()
    left: Sequence[Aged] = ()


class Beat(NamedTuple):
    rooted: bool  # the sender's chain of parents is connected up to the root


class Goodbye(NamedTuple):
    """The connection ends on purpose."""

    noted: bool = False  # the sender stays, and will tell the rest that the receiver has left


Message = Hello | ForeignHello | Welcome | Taken | News | Beat | Goodbye


class Garbled(Exception):
    """The other side sent what is no control message."""


def encode(message: Message) -> bytes:
    """Its bytes on the wire. Long news becomes several messages."""
    bodies = [msgpack.packb(fields) for fields in _to_fields(message)]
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
                message = _from_fields(msgpack.unpackb(body))
            except (ValueError, TypeError, msgpack.UnpackException) as error:
                raise Garbled(f"a malformed message ({error})") from None
            yield message


def _to_fields(message: Message) -> Iterator[list[Any]]:
    match message:
        case Hello(member):
            yield ["hello", limits.WIRE_VERSION, _pack(member), *message[1:]]
        case ForeignHello(version):
            yield ["hello", version]
        case Welcome(digest):
            yield ["welcome", digest]
        case Taken(holder, alive):
            yield ["taken", _pack(holder), alive]
        case Beat(rooted):
            yield ["beat", rooted]
        case Goodbye(noted):
            yield ["goodbye", noted]
        case News(up, suspect, lost, left):
            # Bad news first: a table must not be read as if the dead were still in the tree.
            for state, records in (("left", left), ("lost", lost), ("suspect", suspect)):
                for batch in _batches(records):
                    yield [state, [[_pack(member), float(age)] for member, age in batch]]
            for members in _batches(up):
                yield ["up", [_pack(member) for member in members]]


def _batches(items: Sequence[_T]) -> Iterator[Sequence[_T]]:
    for start in range(0, len(items), limits.CONTROL_RECORDS):
        yield items[start : start + limits.CONTROL_RECORDS]


def _from_fields(fields: object) -> Message:
    match fields:
        case ["beat", bool(rooted)]:
            return Beat(rooted)
        case ["up", list(members)]:
            return News(up=[_unpack(member) for member in members])
        case ["suspect", list(records)]:
            return News(suspect=_aged(records))
        case ["lost", list(records)]:
            return News(lost=_aged(records))
        case ["left", list(records)]:
            return News(left=_aged(records))
        case ["hello", int(version), *_] if version != limits.WIRE_VERSION:
            return ForeignHello(version)
        case [
            "hello",
            int(),
            member,
            float(timeout),
            bool(joined),
            str() | None as expects,
            bytes() | None as replaces,
        ] if 0 < timeout < math.inf:
            return Hello(_unpack(member), timeout, joined, expects, replaces)
        case ["welcome", int(digest)]:
            return Welcome(digest)
        case ["taken", holder, bool(alive)]:
            return Taken(_unpack(holder), alive)
        case ["goodbye", bool(noted)]:
            return Goodbye(noted)
    raise ValueError("unknown kind or wrong fields")


def _aged(records: list[Any]) -> list[Aged]:
    if not all(isinstance(age, float) and 0 <= age < math.inf for _, age in records):
        raise ValueError("bad age")
    return [(_unpack(member), age) for member, age in records]


def _pack(member: Member) -> list[Any]:
    life = [member.name, member.incarnation, member.ident, member.nonce, member.version]
    return [*life, *member.control, member.endpoints, member.encrypt]


def _unpack(fields: object) -> Member:
    match fields:
        case [
            str(name),
            int(incarnation),
            bytes(ident),
            bytes(nonce),
            int(version),
            str(host),
            int(port),
            list(endpoints),
            bool() | None as encrypt,
        ] if (
            (len(ident), len(nonce)) == (IDENT_SIZE, NONCE_SIZE)
            and 0 <= incarnation < 2**63
            and 0 <= version < 2**63
            and 0 < len(host) <= limits.NAME_LENGTH
            and 0 < port < 2**16
            and len(endpoints) <= limits.MAX_ENDPOINTS
        ):
            adverts = tuple(_advert(endpoint) for endpoint in endpoints)
            name = check_node(name)
            return Member(name, incarnation, ident, nonce, version, (host, port), adverts, encrypt)
    raise ValueError("bad member")


def _advert(fields: object) -> Advert:
    match fields:
        case [str(provider), str(scope), bytes(address), str(where), bool(loopback), bool(trusted)]:
            if max(map(len, (provider, scope, address, where))) <= limits.ADVERT_FIELD:
                return Advert(provider, scope, address, where, loopback, trusted)
    raise ValueError("bad endpoint")
