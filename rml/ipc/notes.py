"""Notes as records on channel 0 of a ring. A long one travels in parts."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from rml import limits
from rml.formats import notes
from rml.ipc import _native

_HEAD = 8  # bytes: the kind, or zeros in every part but the last
_MORE = bytes(_HEAD)


class NoteWriter:
    def __init__(self, ring: _native.Ring) -> None:
        self.backlog: deque[tuple[bytes, bytes]] = deque()  # parts that the ring had no room for
        self._ring = ring

    def write(self, kind: int, fields: Sequence[Any]) -> None:
        head, body, step = (
            kind.to_bytes(_HEAD, "little"),
            notes.pack(kind, fields),
            limits.CONTROL_RECORD,
        )
        if len(body) <= step and not self.backlog and self._ring.write(0, 0, head, body):
            return
        for start in range(0, len(body), step):
            last = start + step >= len(body)
            self.backlog.append((head if last else _MORE, body[start : start + step]))
        self.flush()

    def write_now(self, kind: int, fields: Sequence[Any]) -> bool:
        """Writes a short note, unless it would have to wait."""
        head = kind.to_bytes(_HEAD, "little")
        return not self.backlog and self._ring.write(0, 0, head, notes.pack(kind, fields))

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

    def feed(self, record: bytes) -> tuple[int, bytes] | None:
        """A note's kind and its packed fields, or None if more of it is to come."""
        kind = int.from_bytes(record[:_HEAD], "little")
        if kind and not self._parts:
            return kind, record[_HEAD:]
        self._parts += record[_HEAD:]
        if len(record) <= _HEAD or len(self._parts) > self._longest:
            raise ValueError("a command is malformed or too long")
        if not kind:
            return None
        body, self._parts = bytes(self._parts), bytearray()
        return kind, body
