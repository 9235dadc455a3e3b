"""Messages larger than their mailbox. Each moves once a receive has matched it, a window at a
time, and the client copies the pieces out as they come."""

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

from rml import limits
from rml.protocol.arena import Piece
from rml.protocol.mail import Parcel

if TYPE_CHECKING:
    from rml.protocol.mailbox import Reader


class Streams:
    def __init__(self, reader: "Reader", strike: Callable[[int, int], None]) -> None:
        self._reader = reader
        self._strike = strike
        self._accepted: dict[Parcel, bool] = {}  # in turn, with whether each has begun

    def accept(self, parcel: Parcel) -> None:
        self._accepted.setdefault(parcel, False)
        self._begin_those_in_turn()

    def _begin_those_in_turn(self) -> None:
        for parcel, begun in list(islice(self._accepted.items(), limits.STREAMS)):
            if not begun and parcel.feed is not None:
                self._accepted[parcel] = True
                parcel.feed.allow(parcel, limits.STREAM_WINDOW)

    def forward(self, parcel: Parcel, piece: Piece) -> None:
        assert parcel.feed is not None
        parts = self._reader.arena.adopt([piece])
        if parts is None:
            parcel.feed.discard(parcel, "the receiver's shared memory is full")
            return
        for part in parts:
            parcel.pieces.append(part)
            self._reader.notify("piece", parcel.number, part.offset, len(part.view))

    def consumed(self, parcel: Parcel) -> None:
        """The client has copied the oldest piece."""
        if parcel.feed is None or parcel.number is None or not parcel.pieces:
            return
        size = len(parcel.pieces.pop(0).view)
        parcel.consumed += size
        if parcel.consumed < parcel.size:
            parcel.feed.allow(parcel, size)
            return
        feed, parcel.feed = parcel.feed, None
        self._strike(parcel.number, parcel.number + 1)
        self.forget(parcel)
        feed.consumed(parcel)

    def forget(self, parcel: Parcel) -> None:
        if self._accepted.pop(parcel, False):
            self._begin_those_in_turn()

    def abandon(self) -> None:
        for parcel, begun in self._accepted.items():
            if begun and parcel.feed is not None:
                parcel.feed.discard(parcel, "its receiver went away in the middle of it")
