"""Numbers, acknowledgements and replay: once and in order, over paths that promise neither."""

from math import inf

from rml import limits
from rml.fragment.codec import Chunk, Span
from rml.fragment.fifo import Fifo
from rml.fragment.frame import MalformedFrame
from rml.limits import LINK_WINDOW

_FRAME_COST = 256  # the least that a frame counts for in the window: it bounds their number too


class Frame:
    def fill(self, number: int, chunks: list[Chunk], now: float, behind: int) -> None:
        self.number = number
        self.chunks = chunks
        self.sent_at = now
        self.behind = behind  # bytes that were in flight then
        self.size = _FRAME_COST
        for chunk in chunks:
            self.size += chunk.footprint()


class Sending:
    def __init__(self) -> None:
        self.next_number = 0
        self.acknowledged = 0  # every frame below this has arrived
        self.in_flight = 0  # bytes
        self.window = limits.MAX_FRAME  # the peer's
        self.unacknowledged: Fifo[Frame] = Fifo()
        self.unsent = 0  # the last so many of them: new, refused by the carrier, or to be replayed
        self.change_path(False)

    def change_path(self, direct: bool) -> None:
        """Relays hold little, so a window through them does not grow."""
        self._direct = direct
        self._round_trip = inf  # with nothing queued
        self.volume = 0  # the bytes that the path carries in that time

    def has_room(self) -> bool:
        """More than the path needs would only stand in the way of small messages."""
        return self.in_flight < min(self.window, max(LINK_WINDOW, 2 * self.volume))

    def add(self, chunks: list[Chunk], now: float) -> None:
        numbered = Frame.__new__(Frame)
        numbered.fill(self.next_number, chunks, now, self.in_flight)
        self.next_number += 1
        self.in_flight += numbered.size
        self.unacknowledged.push(numbered)
        self.unsent += 1

    def next_unsent(self) -> Frame:
        return self.unacknowledged.at(self.unacknowledged.length - self.unsent)

    def acknowledge(self, number: int, now: float) -> None:
        if number > self.next_number:
            raise MalformedFrame("it acknowledges a frame that was never sent")
        while self.acknowledged < number:
            arrived = self.unacknowledged.pop()
            self.acknowledged += 1
            self.in_flight -= arrived.size
            if self._direct and now > arrived.sent_at:
                self._measure(arrived, now - arrived.sent_at)
        self.unsent = min(self.unsent, self.unacknowledged.length)

    def _measure(self, arrived: Frame, seconds: float) -> None:
        if seconds < self._round_trip or not arrived.behind:  # the path may have changed meanwhile
            self._round_trip = seconds
        carried = int((arrived.behind + arrived.size) * (self._round_trip / seconds))
        self.volume = max(carried, self.volume - (self.volume >> 6))

    def replay(self) -> int:
        self.unsent = self.unacknowledged.length
        return self.unsent


class Receiving:
    def __init__(self) -> None:
        self.expected = 0
        self.owed = 0  # bytes that the peer has not been told of
        self.early: dict[int, bytes] = {}
        self._early_bytes = 0

    def hold(self, number: int, frame: Span) -> None:
        """Keeps a frame that overtook another, if there is room. If not, it will be replayed."""
        cost = frame.size + _FRAME_COST
        fits = self._early_bytes + cost <= limits.REORDER_BYTES
        if number > self.expected and number not in self.early and fits:
            self.early[number] = frame.copy(0, frame.size)
            self._early_bytes += cost

    def next_held(self) -> Span | None:
        data = self.early.pop(self.expected, None)
        if data is None:
            return None
        self._early_bytes -= len(data) + _FRAME_COST
        return Span(data)
