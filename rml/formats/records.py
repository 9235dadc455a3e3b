"""Small messages as the rings and the wire carry them: records, one after another in a batch."""

import struct
from array import array
from collections.abc import Iterable, Iterator
from itertools import compress

Bytes = bytes | memoryview
PADDING = [bytes(-size % 8) for size in range(8)]

# size, channel (the route in a client's outbound ring; see also AFTER_GAP), tag
RECORD = struct.Struct("<IIQ")

# Lanes of a mailbox. Each has credit of its own.
MAIL = 0
GROUP = 1
NOTE = 2

# Bits of a batch's kind in the mail ring. Plain mail has neither.
FOR_GROUP = 1
LARGE = 2  # the one record describes a message that lies elsewhere
AFTER_GAP = 4  # each record's channel says how many messages were lost before it


def footprint(size: int) -> int:
    return RECORD.size + (size + 7 & ~7)


def encode(tag: int, data: Bytes, missed: int = 0) -> bytes:
    return b"".join((RECORD.pack(len(data), missed, tag), data, PADDING[len(data) & 7]))


def label(source: str, lane: int) -> tuple[int, bytes]:
    """The channel and the first bytes of a batch in the mail ring."""
    kind = FOR_GROUP if lane == GROUP else 0
    return len(source) << 8 | kind, source.encode() + PADDING[len(source) & 7]


def describe(size: int, extents: Iterable[int]) -> bytes:
    """A large message: its size, then each piece's offset and size. A stream has no pieces."""
    return array("Q", (size, *extents)).tobytes()


def described_size(description: bytes) -> int:
    return memoryview(description).cast("Q")[0]


def describes_stream(description: bytes) -> bool:
    return len(memoryview(description).cast("Q")) == 1


def _spans(batch: bytes) -> Iterator[tuple[int, int, int]]:
    start = 0
    while start + RECORD.size <= len(batch):
        size, _, tag = RECORD.unpack_from(batch, start)
        end = start + footprint(size)
        yield tag, start, end
        start = end


def tags(batch: bytes) -> list[int]:
    return [tag for tag, _, _ in _spans(batch)]


def select(batch: bytes, keep: Iterable[object]) -> bytes:
    """The batch with only the records for which `keep` is true."""
    return b"".join(batch[start:end] for _, start, end in compress(_spans(batch), keep))


def after_gap(batch: bytes, missed: int) -> bytes:
    marked = bytearray(batch)
    for tag, start, _ in _spans(batch):
        RECORD.pack_into(marked, start, RECORD.unpack_from(batch, start)[0], missed, tag)
        missed = 0
    return bytes(marked)


def split(batch: bytes) -> list[bytes]:
    return [batch[start:end] for _, start, end in _spans(batch)]
