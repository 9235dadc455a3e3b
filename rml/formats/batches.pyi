from array import array
from collections.abc import Mapping
from typing import TypeVar

_Audience = TypeVar("_Audience")

class Batches:
    """For compiled callers only."""

    @staticmethod
    def count(batch: bytes) -> int:
        """0 unless it is whole records."""
    @staticmethod
    def describe(tag: int, size: int, pieces: list[int], missed: int) -> bytes:
        """The record of a large message. `pieces` are offsets and sizes; a stream has none."""

def tags(batch: bytes) -> array[int]: ...
def split(batch: bytes) -> list[bytes]: ...
def after_gap(batch: bytes, missed: int) -> bytes: ...
def publications(batch: bytes) -> int: ...
def by_audience(
    records: bytes, heading: bytes, audiences: Mapping[bytes, _Audience]
) -> tuple[bytes, list[tuple[bytes, int, _Audience, bool]]]: ...

class Remains:
    """Which of a batch's messages are still wanted. They keep the places that they began with."""

    left: int
    def __init__(self, count: int) -> None: ...
    def strike(self, start: int, end: int) -> None: ...
    def compact(self, batch: bytes) -> bytes:
        """The batch without those that are struck. Later calls must be given that."""
    def messages(self, batch: bytes) -> list[tuple[int, int]]:
        """The tag and the size of each that is left."""
    def runs(self, batch: bytes, tag: int | None) -> list[tuple[int, int]]:
        """From and to which places there are messages left, with `tag` if it is given."""
