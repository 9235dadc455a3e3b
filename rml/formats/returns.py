"""What an ending client hands back: mail of which it has the only copy, and no caller has had."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgpack

from rml import address, limits
from rml.formats.shapes import checker
from rml.fragment.frame import Bytes

_fits = checker(list[tuple[int, str, int, int, bool, int]])
_LONGEST_INDEX = 2 * limits.REQUESTS * (2 * limits.NAME_LENGTH + 64)


class Return(NamedTuple):
    number: int  # under which the client was shown it
    source: str
    tag: int
    missed: int
    whole: bool  # or else the first part of a stream
    data: Bytes


def index(returns: Sequence[Return]) -> bytes:
    """It is followed by each one's data."""
    packed: bytes = msgpack.packb([(*each[:-1], len(each.data)) for each in returns])
    return packed


def decode(memory: memoryview, index_size: int) -> Iterator[Return]:
    rows = msgpack.unpackb(memory[: min(index_size, _LONGEST_INDEX)])
    if not _fits(rows):
        raise ValueError("the mail that it hands back is malformed")
    start = index_size
    for number, source, tag, missed, whole, size in rows:
        data, start = memory[start : start + size], start + size
        if len(data) < size:
            raise ValueError("the mail that it hands back is cut short")
        yield Return(number, "/".join(address.split(source, "")), tag, missed, whole, data)
