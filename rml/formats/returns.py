"""What an ending client hands back: mail of which it has the only copy, and no caller has had."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from rml import address, limits
from rml.formats.records import Bytes

# number, tag, missed, whole, and the sizes of the source and the data, which follow
_HEAD = struct.Struct("<QQI?HQ")


class Return(NamedTuple):
    number: int  # under which the client was shown it
    source: str
    tag: int
    missed: int
    whole: bool  # or else the first part of a stream
    data: Bytes

    def encode(self) -> tuple[bytes, Bytes]:
        fields = self.number, self.tag, self.missed, self.whole, len(self.source), len(self.data)
        return _HEAD.pack(*fields) + self.source.encode(), self.data


def decode(memory: memoryview) -> Iterator[Return]:
    for _ in range(2 * limits.REQUESTS):
        number, tag, missed, whole, length, size = _HEAD.unpack_from(memory)
        source, memory = bytes(memory[_HEAD.size :][:length]), memory[_HEAD.size + length :]
        data, memory = memory[:size], memory[size:]
        if len(data) < size:
            raise ValueError("the mail that it hands back is cut short")
        yield Return(number, "/".join(address.split(source.decode(), "")), tag, missed, whole, data)
        if not memory:
            return
    raise ValueError("it hands back more mail than it can hold")
