"""Numbers, acknowledgements and replay: once and in order, over paths that promise neither."""

from collections import deque
from math import inf

from rml import limits
from rml.formats.records import Bytes
from rml.fragment.codec import Chunk
from rml.fragment.frame import ACK_BYTES, MalformedFrame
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
        self.unacknowledged: deque[Frame] = deque()
        self.unsent: deque[Frame] = deque()  # refused by the carrier, or due for replay
        self.change_path(False)

    def change_path(self, direct: bool) -> None:
        """Relays hold little, so a window through them does not grow."""
        self._direct = direct
        self._round_trip = inf  # with nothing queued
        self.volume = 0  # the bytes that the path carries in that time

    def has_room(self) -> bool:
        """More than the path needs would only stand in the way of small messages."""
        return self.in_flight < min(self.window, max(LINK_WINDOW, 2 * self.volume))

    def add(self, chunks: list[Chunk], now: float) -> Frame:
        numbered = Frame.__new__(Frame)
        numbered.fill(self.next_number, chunks, now, self.in_flight)
        self.next_number += 1
        self.in_flight += numbered.size
        self.unacknowledged.append(numbered)
        return numbered

    def acknowledge(self, number: int, now: float) -> None:
        if number > self.next_number:
            raise MalformedFrame("it acknowledges a frame that was never sent")
        while self.acknowledged < number:
            arrived = self.unacknowledged.popleft()
            self.acknowledged += 1
            self.in_flight -= arrived.size
            if self._direct and now > arrived.sent_at:
                self._measure(arrived, now - arrived.sent_at)
        while self.unsent and self.unsent[0].number < number:
            self.unsent.popleft()

    def _measure(self, arrived: Frame, seconds: float) -> None:
        if seconds < self._round_trip or arrived.behind < ACK_BYTES <= arrived.size:
            self._round_trip = seconds
        carried = int((arrived.behind + arrived.size) * (self._round_trip / seconds))
        self.volume = max(carried, self.volume - (self.volume >> 6))

    def replay(self) -> int:
        self.unsent = deque(self.unacknowledged)
        return len(self.unsent)


class Receiving:
    def __init__(self) -> None:
        self.expected = 0
        self.owed = 0  # bytes that the peer has not been told of
        self.early: dict[int, bytes] = {}
        self._early_bytes = 0

    def hold(self, number: int, data: Bytes) -> None:
        """Keeps a frame that overtook another, if there is room. If not, it will be replayed."""
        cost = len(data) + _FRAME_COST
        fits = self._early_bytes + cost <= limits.REORDER_BYTES
        if number > self.expected and number not in self.early and fits:
            self.early[number] = bytes(data)
            self._early_bytes += cost

    def next_held(self) -> memoryview | None:
        data = self.early.pop(self.expected, None)
        if data is None:
            return None
        self._early_bytes -= len(data) + _FRAME_COST
        return memoryview(data)
