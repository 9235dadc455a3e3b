"""What one daemon can say to another, apart from data.

A call is a chunk of its own kind. Its body holds its fields: 64-bit words for the calls that mail
needs all the time, and a MessagePack list for the rest. The method that handles a call names its
fields; `rml.protocol.dispatch` has the table.
"""

from enum import IntEnum
from typing import Any

from rml.formats.fields import Fields
from rml.protocol.links.listings import Copy
from rml.protocol.links.votes import Joiner, Standing, Vote
from rml.protocol.shapes import Natural


class Call(IntEnum):
    ANSWER, FAILURE, PING, STATUS, MOVED, MISSED, WAITS, PEEK = range(10, 18)
    OPEN, ASK, GIVE_BACK, SYNC, FOUND, CLOSE, BEGIN, OFFER, WHOLE, ABORT = range(20, 30)
    GRANT, RECALL, SEEK, STORED, REFUSED, ALLOW, REFETCH = range(30, 37)
    LEASE, READ, WRITTEN, ATOMIC, FENCE, SETTLE, RELEASE, REVOKE = range(40, 48)
    WATCH, UNWATCH, WATCHING, PRESENCE = range(50, 54)
    JOIN, UNJOIN, FORMED, UNFIT, DEPARTED, BOWED_OUT, FOLLOW, ROLL_CALL = range(60, 68)
    TUNNEL_OPEN, TUNNEL_DATA, TUNNEL_CLOSE = range(70, 73)
    KNOCK, INTRODUCED, SAID, CHECK, ENDED = range(80, 85)
    URGE, CANVASS, VOTE, STRUCK, SUPERSEDED, LOOK, WAITING, RECRUIT, RECRUITED = range(90, 99)
    SPREAD, COMPARE, EXCHANGE = range(100, 103)
    PLANT, FELL, PUBLISH, MARK, REACHED, BROKEN = range(110, 116)


# A "q" is a count of something, from 0 to FLOW_POSITION. A "Q" may be any word.
LAYOUTS: dict[int, Fields] = {
    Call.ASK: Fields("qq"),  # the room needed, the credit returned
    Call.GIVE_BACK: Fields("q"),  # credit
    Call.SYNC: Fields(""),
    Call.FOUND: Fields("qqq"),  # round, the room needed before the message, and at once
    Call.CLOSE: Fields(""),
    Call.BEGIN: Fields("qQqqq"),  # serial number, tag, size, paid, the credit returned
    Call.OFFER: Fields("qQQQ"),  # size, card and ticket, key, address
    Call.WHOLE: Fields("qQQQQ"),  # size, tag, card and ticket, key, address
    Call.ABORT: Fields("q"),  # bytes that never left
    Call.GRANT: Fields("q"),  # credit
    Call.RECALL: Fields(""),
    Call.STORED: Fields("qqq"),  # bytes, messages, more credit
    Call.ALLOW: Fields("qq"),  # the message's serial number, bytes
}

Keys = dict[str, tuple[Natural, Natural]]  # by card: its key, and the address of a region

# The calls that are requests, with the type of what answers them.
RESULTS: dict[int, Any] = {
    Call.PING: None,
    Call.STATUS: dict[str, Any],
    Call.WAITS: list[dict[str, Any]],
    Call.PEEK: list[dict[str, Any]],
    Call.REFETCH: None,
    Call.LEASE: tuple[Natural, Keys],
    Call.READ: None,
    Call.WRITTEN: None,
    Call.ATOMIC: Natural,
    Call.FENCE: Keys,
    Call.SETTLE: None,
    Call.FORMED: bool,
    Call.FOLLOW: str,
    Call.ROLL_CALL: list[str],
    Call.URGE: bool,
    Call.CANVASS: Standing | bool,
    Call.VOTE: Vote | None,
    Call.RECRUIT: list[Joiner],
    Call.TUNNEL_OPEN: None,
    Call.TUNNEL_DATA: None,
    Call.SPREAD: list[str] | None,
    Call.COMPARE: dict[bytes, Natural] | None,
    Call.EXCHANGE: list[Copy],
}
