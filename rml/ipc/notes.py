"""Requests and notices: lists in MessagePack, as records on channel 0 of a ring."""

from collections import deque
from typing import Any

import msgpack

from rml import limits
from rml.ipc import _native

_pack = msgpack.Packer().pack  # packb makes a packer, and its buffer, for every call
_LAST, _MORE = b"\0", b"\1"


class NoteWriter:
    def __init__(self, ring: _native.Ring) -> None:
        self.backlog: deque[tuple[bytes, bytes]] = deque()  # parts that the ring had no room for
        self._ring = ring

    def write(self, note: Any) -> None:
        packed = _pack(note)
        step = limits.CONTROL_RECORD
        if len(packed) <= step and not self.backlog and self._ring.write(0, 0, _LAST, packed):
            return
        for start in range(0, len(packed), step):
            flag = _MORE if start + step < len(packed) else _LAST
            self.backlog.append((flag, packed[start : start + step]))
        self.flush()

    def write_now(self, note: Any) -> bool:
        """Writes a short note, unless it would have to wait."""
        return not self.backlog and self._ring.write(0, 0, _LAST, _pack(note))

    def flush(self) -> bool:
        """True once nothing is left over."""
        backlog = self.backlog
        while backlog and self._ring.write(0, 0, *backlog[0]):
            backlog.popleft()
        return not backlog


class NoteReader:
    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._parts = bytearray()

    def feed(self, record: bytes) -> Any:
        """The note, or None if more of it is to come."""
        if record[:1] == _LAST and not self._parts:
            return msgpack.unpackb(record[1:])
        self._parts += record[1:]
        if record[:1] not in (_LAST, _MORE) or len(self._parts) > self._longest:
            raise ValueError("a request is malformed or too long")
        if record[:1] == _MORE:
            return None
        whole, self._parts = self._parts, bytearray()
        return msgpack.unpackb(whole)
