"""Messages larger than their mailbox. Each moves once a receive has matched it, a window at a
time, and the client copies the pieces out as they come."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from rml import limits
from rml.protocol.arena import Piece
from rml.protocol.mail import Parcel
from rml.protocol.timers import Timers

if TYPE_CHECKING:
    from rml.protocol.mailbox import Reader


class Streams:
    def __init__(
        self, reader: "Reader", timers: Timers, strike: Callable[[int, int], None]
    ) -> None:
        self._timers = timers
        self._reader = reader
        self._strike = strike
        self._accepted: dict[Parcel, bool] = {}  # in turn, with whether each has begun

    def accept(self, parcel: Parcel) -> None:
        parcel.matched = True
        self._accepted.setdefault(parcel, False)
        self._begin_those_in_turn()

    def _begin_those_in_turn(self) -> None:
        for parcel, begun in list(islice(self._accepted.items(), limits.STREAMS)):
            if not begun and parcel.feed is not None:
                self._accepted[parcel] = True
                parcel.feed.allow(parcel, limits.STREAM_WINDOW)

    def forward(self, parcel: Parcel, piece: Piece) -> None:
        if parcel.feed is None:
            return
        parts = self._reader.arena.adopt([piece])
        if parts is None:
            parcel.feed.discard(parcel, "the receiver's shared memory is full")
            return
        parcel.forwarded += len(piece.view)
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
        else:
            self._strike(parcel.number, parcel.number + 1)

    def taken(self, parcel: Parcel) -> None:
        """The client is done with it, which its mark may show before its last `consumed` does."""
        feed, parcel.feed = parcel.feed, None
        assert feed is not None
        self.forget(parcel)
        if parcel.forwarded == parcel.size:
            feed.consumed(parcel)
        else:  # not now: marks are read in the middle of the flow's own work
            self._timers.soon(partial(feed.discard, parcel, "its receiver dropped it"))

    def forget(self, parcel: Parcel) -> None:
        if self._accepted.pop(parcel, False):
            self._begin_those_in_turn()

    def abandon(self) -> None:
        for parcel, begun in self._accepted.items():
            parcel.matched = False
            if begun and parcel.feed is not None:
                parcel.feed.discard(parcel, "its receiver went away in the middle of it")
