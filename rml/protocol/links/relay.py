"""Passing on the frames of others.

A relay keeps no state about what it carries. When it is full it drops, and the link replays.
"""

from collections import deque

from rml import limits
from rml.formats.records import Bytes
from rml.fragment import frame
from rml.protocol.links.paths import Path


class RelayTotals:
    def __init__(self) -> None:
        self.frames = self.drops = 0
        self.queued = 0  # bytes


class RelayQueue:
    """The frames that wait for one link."""

    def __init__(self, totals: RelayTotals) -> None:
        self.size = 0
        self.used = False  # since its link's failover last looked
        self._frames: deque[tuple[bytes, int]] = deque()  # with their hops
        self._totals = totals

    def accept(self, path: Path | None, data: Bytes, hops: int) -> None:
        self.used = True
        sound = hops <= limits.RELAY_HOPS and len(data) >= frame.HEADER_SIZE and not len(data) % 8
        if sound and path is not None and self._pass_at_once(path, data, hops):
            self._totals.frames += 1
        elif (
            not sound
            or len(data) > limits.MAX_FRAME - frame.ENVELOPE_SIZE
            or self.size + len(data) > limits.RELAY_QUEUE
            or self._totals.queued + len(data) > limits.RELAY_POOL
        ):
            self._totals.drops += 1
        else:
            self._frames.append((bytes(data), hops))
            self._count(len(data))

    def _pass_at_once(self, path: Path, data: Bytes, hops: int) -> bool:
        """Signs of life need no slot, which frames for a dead node may be holding."""
        if data[1] & ~frame.PINNED == frame.DATA or len(data) > frame.SMALL_CAPACITY:
            return False
        return path.forward_small(data, hops)

    def forward_one(self, path: Path, slot: int) -> int:
        """The size of the frame that went, or 0."""
        data, hops = self._frames[0]
        if not path.forward(slot, data, hops):
            return 0
        self._frames.popleft()
        self._count(-len(data))
        self._totals.frames += 1
        return len(data)

    def drop_all(self) -> None:
        self._totals.drops += len(self._frames)
        self._count(-self.size)
        self._frames.clear()

    def _count(self, size: int) -> None:
        self.size += size
        self._totals.queued += size
