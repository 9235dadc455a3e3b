"""Small messages as the rings and the wire carry them: records, one after another in a batch."""

import struct

Bytes = bytes | memoryview
PADDING = [bytes(-size % 8) for size in range(8)]

# size, channel (the route in a client's outbound ring; see also AFTER_GAP), tag
RECORD = struct.Struct("<IIQ")

# Lanes of a mailbox. Each has credit of its own.
MAIL = 0
GROUP = 1
NOTE = 2
CALL = 3
ANSWER = 4
FLEETING = GROUP, CALL, ANSWER  # what is in these ends with the mailbox's client
BY_RANK = 1 << 60  # added to a group's number, for the messages that are no collective's

# Bits of a batch's kind in the mail ring. Plain mail has none.
FOR_GROUP = 1
LARGE = 2  # the one record describes a message that lies elsewhere
AFTER_GAP = 4  # each record's channel says how many messages were lost before it
FOR_SERVER = 8
FOR_CALLER = 16
_KINDS = {GROUP: FOR_GROUP, CALL: FOR_SERVER, ANSWER: FOR_CALLER}

# What a record in the ring of marks says, by its channel. Its tag is a run, or else a number.
TAKEN = 0
KEEP = 1  # taken, and the client goes on reading it where it lies
LET_GO = 2  # and has stopped


def footprint(size: int) -> int:
    return RECORD.size + (size + 7 & ~7)


def encode(tag: int, data: Bytes, missed: int = 0) -> bytes:
    return b"".join((RECORD.pack(len(data), missed, tag), data, PADDING[len(data) & 7]))


def label(source: str, lane: int, group: int = 0) -> tuple[int, bytes]:
    """The channel and the first bytes of a batch in the mail ring.

    A group's number stands where a node's name would, so that one matcher serves both lanes."""
    kind, source = _KINDS.get(lane, 0), f"{group}/{source}" if lane == GROUP else source
    return len(source) << 8 | kind, source.encode() + PADDING[len(source) & 7]
