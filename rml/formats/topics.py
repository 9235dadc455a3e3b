"""The names of topics, the patterns that match them, and the batches that are published."""

import re
import struct

from rml import address, limits
from rml.formats import records

PUBLISHING = 1 << 31  # the channel of the outbound ring; no route has so high a number

# What a record is, by its tag. A topic holds for the messages after it, and heads every batch.
MESSAGE, TOPIC, RETAINED = range(3)

# A subscription's memory: words that the daemon writes, and then a ring of labelled batches.
FLOOR = 0  # the messages before this one are dropped, although the ring may still hold them
HEAD = 1  # how many have come
RING_START = 128
SUBSCRIPTION_SIZE = RING_START + 256 + limits.SUBSCRIPTION_RING
_LABEL = struct.Struct("<QQ")  # how many never reached the node so far, the source's length

_PATTERN = re.compile(r"[^*\x00-\x1f\x7f-\x9f\ud800-\udfff]*\*?")
_RULE = (
    f"use 1 to {limits.TOPIC_LENGTH} bytes of text without control characters, "
    "and * only at the end of a subscription"
)


def is_pattern(text: str) -> bool:
    return bool(_PATTERN.fullmatch(text)) and 0 < len(text.encode()) <= limits.TOPIC_LENGTH


def check(topic: object, subscribing: bool = False) -> str:
    text = address.plain_text(topic, "topic")
    if not is_pattern(text) or (text.endswith("*") and not subscribing):
        raise ValueError(f"bad topic {text[:300]!r}: {_RULE}")
    return text


def matches(pattern: str, text: str) -> bool:
    """`text` is a topic, or another pattern. Two patterns are either nested or disjoint."""
    return text.startswith(pattern[:-1]) if pattern.endswith("*") else text == pattern


def patterns_of(text: str) -> list[str]:
    """All that match it, from the broadest to itself."""
    broader = len(text) - 1 if text.endswith("*") else len(text) + 1
    return [*[text[:end] + "*" for end in range(broader)], text]


def topic_of(batch: bytes) -> str:
    """That of its first message."""
    start = records.RECORD.size
    return batch[start : start + records.RECORD.unpack_from(batch)[0]].decode(errors="replace")


def stand_in(topic: str) -> bytes:
    """The batch of a large value, whose bytes lie elsewhere."""
    return records.encode(TOPIC, topic.encode()) + records.encode(MESSAGE, b"")


def label(lost: int, source: str) -> bytes:
    text = source.encode()
    return _LABEL.pack(lost, len(text)) + text + records.PADDING[len(text) & 7]
