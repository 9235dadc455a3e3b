"""Messages that do not wait in their mailbox. Each moves once a receive has matched it, a window
at a time, and the client copies the pieces out as they come."""

from functools import partial
from itertools import islice

from rml import limits
from rml.formats.notes import Notice
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.mail import Parcel
from rml.protocol.mailboxes.sides import Reader
from rml.protocol.timers import Alarm, Timers

_PIECE = Notice.PIECE  # an enum's members are slow to look up


class Streams:
    def __init__(self, reader: Reader, timers: Timers) -> None:
        self._timers = timers
        self._reader = reader
        self._accepted: dict[Parcel, bool] = {}  # in turn, with whether each has begun
        self._dormant: set[Parcel] = set()  # slow, and out of turn until a piece comes
        self._paces: dict[Parcel, tuple[float, int]] = {}  # when to look, and how far it was
        self._pace_alarm = Alarm(timers, self._check_paces)

    def accept(self, parcel: Parcel) -> None:
        parcel.matched = True
        if parcel not in self._dormant:
            self._accepted.setdefault(parcel, False)
        self._time(parcel)
        self._begin_those_in_turn()

    def arrived(self, parcel: Parcel) -> None:
        """A piece has joined those ahead."""
        if parcel in self._dormant:
            self._dormant.remove(parcel)
            self._accepted[parcel] = False
            self._begin_those_in_turn()
        if self._accepted.get(parcel):
            self._pump(parcel)
        elif parcel.ahead:  # the arena is for those in turn
            parcel.ahead.append(parcel.ahead.pop().leave_arena())

    def _begin_those_in_turn(self) -> None:
        for parcel, begun in list(islice(self._accepted.items(), limits.STREAMS)):
            if not begun and parcel in self._accepted:
                self._accepted[parcel] = True
                self._paces.pop(parcel, None)  # its time starts now
                self._time(parcel)
                self._pump(parcel)

    def _pump(self, parcel: Parcel) -> None:
        """Shows the pieces that the window has room for, and asks for those that it lacks."""
        reach = min(parcel.consumed + limits.STREAM_WINDOW, parcel.size)
        while self._accepted.get(parcel) and parcel.ahead and parcel.forwarded < reach:
            self._forward(parcel, parcel.ahead.popleft())
        if self._accepted.get(parcel) and parcel.feed is not None and parcel.asked < reach:
            more, parcel.asked = reach - parcel.asked, reach
            parcel.feed.allow(parcel, more)

    def _forward(self, parcel: Parcel, piece: Piece) -> None:
        assert parcel.feed is not None
        parts = self._reader.arena.adopt([piece])
        if parts is None:
            piece.release()
            parcel.feed.discard(parcel, "the receiver's shared memory is full")
            return
        self._time(parcel)
        parcel.forwarded += piece.size
        for part in parts:
            parcel.pieces.append(part)
            self._reader.notify(_PIECE, parcel.number, part.offset, part.size)

    def _time(self, parcel: Parcel) -> None:
        if parcel not in self._paces and not parcel.all_here:
            self._paces[parcel] = self._timers.now + limits.JAM_TIME, parcel.forwarded
            self._pace_alarm.within(limits.JAM_TIME)

    def _check_paces(self) -> None:
        """A receive that could take other mail should not sit on a slow sender's."""
        for parcel, (due, before) in list(self._paces.items()):
            if parcel not in self._paces:
                continue
            if due > self._timers.now:
                self._pace_alarm.within(due - self._timers.now)
                continue
            del self._paces[parcel]
            if parcel.pieces:  # it is the client that holds it up
                continue
            if parcel.forwarded - before < limits.SLOW_BYTES:
                self._reader.notify(Notice.SLOW, parcel.number)
                if self._accepted.get(parcel):
                    self.forget(parcel)
                    self._dormant.add(parcel)
            else:
                self._time(parcel)

    def consumed(self, parcel: Parcel) -> bool:
        """The client has copied the oldest piece. True if that was the last."""
        if not parcel.pieces:
            return False
        piece = parcel.pieces.pop(0)
        piece.release()
        parcel.consumed += piece.size
        if parcel.consumed >= parcel.size:
            return True
        self._time(parcel)
        self._pump(parcel)
        return False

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
        self._paces.pop(parcel, None)
        self._dormant.discard(parcel)
        if self._accepted.pop(parcel, False):
            self._begin_those_in_turn()

    def abandon(self) -> None:
        self._pace_alarm.cancel()
        for parcel in (*self._accepted, *self._dormant):
            parcel.matched = False
        self._accepted.clear()
