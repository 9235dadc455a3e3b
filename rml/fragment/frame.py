"""The frame format: a header, then chunks. Everything is little-endian and 8-byte aligned."""

import struct
from collections.abc import Iterator

from rml import limits
from rml.formats.records import PADDING, Bytes

# version, kind, probe number, epoch, token, sequence number, acknowledgement, window
HEADER = struct.Struct("<BBHI24sQQI4x")
HEADER_SIZE = HEADER.size
IDENT_SIZE = 8  # a token is the sender's ident and then the link's secret

# Kinds of frame. Only DATA is numbered and replayed.
DATA = 0
ACK = 1
PROBE = 2  # asks for an ANSWER on the path by which it came
ANSWER = 3
ENVELOPE = 4  # the destination's ident and a whole frame; its sequence number counts the hops
PINNED = 0x80  # added to the kind on the link that keeps to the provider it arrives on

# kind, size, subject, argument
CHUNK = struct.Struct("<B3xIQQ")
_CHUNK_SIZE, _pack_chunk, _unpack_chunk = CHUNK.size, CHUNK.pack, CHUNK.unpack_from
Chunk = tuple[int, int, int, Bytes]  # kind, subject, argument, body

# Kinds of chunk, with their subject and argument. From 10 on they are calls: the flow, if the
# call is about one, and the serial number, if it is a request or an answer.
RECORDS = 0  # small messages: the flow, their count
FRAGMENT = 1  # part of a piece of a large message: the flow, the size of the piece
PART = 2  # of a chunk that is too long for a frame: a number that they share, 1 if more follow
WRITE = 3  # a put in frames: the lease, the offset in the region
FILL = 4  # bytes that answer a request: its serial number, their offset

SEAL_SIZE = 24
ENVELOPE_SIZE = HEADER_SIZE + IDENT_SIZE + SEAL_SIZE
WRAPPING = ENVELOPE_SIZE + SEAL_SIZE  # the most that is added to a frame on its way
FRAME_CAPACITY = limits.MAX_FRAME - WRAPPING - HEADER.size
SMALL_CAPACITY = limits.SMALL_FRAME - WRAPPING - HEADER.size


class MalformedFrame(ValueError):
    """The sender is at fault: it broke the format or the protocol."""


def encode_chunks(chunks: list[Chunk]) -> tuple[list[Bytes], int]:
    """The parts of a frame, with the header's place empty, and their size."""
    parts: list[Bytes] = [b""]
    total = 0
    for kind, subject, argument, body in chunks:
        size = len(body)
        parts += _pack_chunk(kind, size, subject, argument), body, PADDING[size & 7]
        total += _CHUNK_SIZE + size + 7 & ~7
    return parts, total


def decode_chunks(frame: memoryview, start: int = HEADER_SIZE) -> list[Chunk]:
    """Their bodies are views of `frame`."""
    chunks: list[Chunk] = []
    end = len(frame)
    while start + _CHUNK_SIZE <= end:
        kind, size, subject, argument = _unpack_chunk(frame, start)
        start += _CHUNK_SIZE
        chunks.append((kind, subject, argument, frame[start : start + size]))
        start += size + 7 & ~7
    if start != end:
        raise MalformedFrame("its chunks do not end where it does")
    return chunks


def fragments(data: Bytes) -> Iterator[tuple[int, memoryview]]:
    """`data` in parts that each fit a frame, with their offsets."""
    view = memoryview(data)
    for offset in range(0, len(view), limits.FRAME_PAYLOAD):
        yield offset, view[offset : offset + limits.FRAME_PAYLOAD]
