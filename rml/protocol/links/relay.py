"""Passing on the frames of others.

A relay keeps no state about what it carries. When it is full it drops, and the link replays.
"""

from collections import deque
from dataclasses import dataclass

from rml import limits
from rml.fragment import frame
from rml.protocol.links.paths import Path


@dataclass(slots=True)
class RelayTotals:
    frames: int = 0
    drops: int = 0
    queued: int = 0  # bytes


class RelayQueue(deque[tuple[bytes, int]]):
    """The frames that wait for one link, with their hops."""

    def __init__(self, totals: RelayTotals) -> None:
        self._totals = totals
        self._size = 0

    def accept(self, path: Path | None, data: memoryview, hops: int) -> None:
        sound = hops <= limits.RELAY_HOPS and len(data) >= frame.HEADER_SIZE
        if sound and path is not None and self._pass_at_once(path, data, hops):
            self._totals.frames += 1
        elif (
            not sound
            or len(data) > limits.MAX_FRAME - frame.ENVELOPE_SIZE
            or self._size + len(data) > limits.RELAY_QUEUE
            or self._totals.queued + len(data) > limits.RELAY_POOL
        ):
            self._totals.drops += 1
        else:
            self.append((bytes(data), hops))
            self._count(len(data))

    @staticmethod
    def _pass_at_once(path: Path, data: memoryview, hops: int) -> bool:
        """Signs of life need no slot, which frames for a dead node may be holding."""
        if data[1] & ~frame.PINNED == frame.DATA or len(data) > frame.SMALL_CAPACITY:
            return False
        return path.carrier.send_small(path.destination, b"".join(path.envelop([data], hops)))

    def forward_one(self, path: Path, slot: int) -> int:
        """The size of the frame that went, or 0."""
        data, hops = self[0]
        if not path.carrier.send(slot, path.destination, path.envelop([data], hops)):
            return 0
        self.popleft()
        self._count(-len(data))
        self._totals.frames += 1
        return len(data)

    def drop_all(self) -> None:
        self._totals.drops += len(self)
        self._count(-self._size)
        self.clear()

    def _count(self, size: int) -> None:
        self._size += size
        self._totals.queued += size
