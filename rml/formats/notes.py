"""What a client and its daemon tell each other, apart from mail.

A note is its kind, and then its fields: 64-bit words for the kinds that every large message needs,
and a MessagePack list for the rest. The method that handles a kind names its fields.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import msgpack

from rml.formats.fields import Fields


class Command(IntEnum):
    """From a client. The first field of one that is answered is a number for the answer."""

    GOODBYE, RING, ECHO, PING, NODES, STATUS = range(1, 7)
    OPEN, CLOSE, BEGIN, PIECE, WHOLE, ABORT, WANT, FOUND, SETTLE, FLUSH = range(10, 20)
    FROM_REGION, TAKE_BACK = range(20, 22)
    REAP, WANTS, HAND_BACK, PURGE, ACCEPT, UNMATCHED, CONSUMED, DISCARD = range(30, 38)
    EXPOSE, WITHDRAW, PUT, GET, ATOMIC, ABANDON, FENCE = range(40, 47)
    WATCH, UNWATCH = range(50, 52)
    CHANNEL, SAY, CHECK, END = range(60, 64)
    JOIN, CALL_OFF, REMIND, SPOIL, CUT_OFF, FOLLOW, ROLL_CALL, LEAVE, REGROUP = range(70, 79)
    OFFER, RETRACT, FIND, UNFIND, SERVICES, WATCH_SERVICE, UNWATCH_SERVICE = range(80, 87)
    WAIT, WAITED, WAITS, PEEK = range(90, 94)
    PUBLISHER, RESERVE, UNRESERVE, VALUE, SUBSCRIBE, UNSUBSCRIBE, FETCH = range(200, 207)


class Notice(IntEnum):
    """From its daemon."""

    ANSWER, UNSTAGED, EVENT, SOURCE, SERVICE = range(101, 106)
    WINDOW, FAILED, SEEK, COPIED = range(110, 114)
    WANTS, WITHDRAWN, PIECE, SLOW = range(120, 124)
    FORMED, DEPARTED, REMINDER, GONE = range(130, 134)
    INTRODUCED, SAID, ASKED, ENDED = range(140, 144)
    PUBLISHED = 150


LAYOUTS: dict[int, Fields] = {
    Command.BEGIN: Fields("QQQ"),  # route, tag, size
    Command.PIECE: Fields("QQQ"),  # route, offset in the staging area, size
    Command.WHOLE: Fields("QQQQ"),  # route, tag, offset, size
    Command.WANT: Fields("QQ"),  # route, size
    Command.FROM_REGION: Fields("QQQQQQ"),  # route, serial number, tag, region, offset, size
    Command.TAKE_BACK: Fields("QQ"),  # route, serial number
    Command.CONSUMED: Fields("Q"),  # the stream's number
    Notice.WINDOW: Fields("QQQQQ"),  # route, limit, bytes and messages stored, room is short
    Notice.COPIED: Fields("QQQQ"),  # route, serial number, bytes, whether that is all of it
    Notice.PIECE: Fields("QQQ"),  # the stream's number, offset in the arena, size
}

_LAYOUTS = LAYOUTS  # as C sees it
_pack = msgpack.Packer().pack  # packb makes a packer, and its buffer, for every call


def pack(kind: int, fields: Sequence[Any]) -> bytes:
    layout = _LAYOUTS.get(kind)
    return _pack(fields) if layout is None else layout.pack(tuple(fields))


def unpack(kind: int, body: bytes) -> Sequence[Any]:
    """Without a check of the fields' types, as a client trusts its daemon."""
    layout = _LAYOUTS.get(kind)
    return msgpack.unpackb(body) if layout is None else layout.unpack(body, None)
