from collections import deque
from collections.abc import Sequence
from typing import Any

from rml.ipc._native import Ring

class NoteWriter:
    backlog: deque[tuple[int, bytes]]
    def __init__(self, ring: Ring) -> None: ...
    def write(self, kind: int, fields: Sequence[Any]) -> None: ...
    def write_now(self, kind: int, fields: Sequence[Any]) -> bool:
        """Writes a short note, unless it would have to wait."""
    def flush(self) -> bool:
        """True once nothing is left over."""

class NoteReader:
    def __init__(self, longest: int) -> None: ...
    def feed(self, record: bytes) -> tuple[int, bytes] | None:
        """A note's kind and its packed fields, or None if more of it is to come."""
