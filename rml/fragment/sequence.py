"""Numbers, acknowledgements and replay: once and in order, over paths that promise neither."""

from collections import deque

from rml import limits
from rml.formats.records import Bytes
from rml.fragment import frame
from rml.fragment.frame import Chunk

Frame = tuple[int, int, list[Bytes]]  # number, size, parts; the first is the header's place

# The least that a frame counts for in the window: it bounds their number too.
_FRAME_COST = 256


class Sending:
    def __init__(self) -> None:
        self.next_number = 0
        self.acknowledged = 0  # every frame below this has arrived
        self.in_flight = 0  # bytes
        self.window = limits.MAX_FRAME
        self.unacknowledged: deque[Frame] = deque()
        self.unsent: deque[Frame] = deque()  # refused by the carrier, or due for replay

    def add(self, chunks: list[Chunk]) -> Frame:
        parts, size = frame.encode_chunks(chunks)
        size += _FRAME_COST
        numbered = (self.next_number, size, parts)
        self.next_number += 1
        self.in_flight += size
        self.unacknowledged.append(numbered)
        return numbered

    def acknowledge(self, number: int) -> None:
        if number > self.next_number:
            raise frame.MalformedFrame("it acknowledges a frame that was never sent")
        waiting = self.unacknowledged
        while waiting and waiting[0][0] < number:
            self.in_flight -= waiting.popleft()[1]
        self.acknowledged = number
        while self.unsent and self.unsent[0][0] < number:
            self.unsent.popleft()

    def replay(self) -> int:
        self.unsent = deque(self.unacknowledged)
        return len(self.unsent)


class Receiving:
    def __init__(self) -> None:
        self.expected = 0
        self.owed = 0  # bytes that the peer has not been told of
        self.early: dict[int, bytes] = {}
        self._early_bytes = 0

    def hold(self, number: int, data: memoryview) -> None:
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
