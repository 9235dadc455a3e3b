"""What is published, and the room that a daemon has for it."""

from collections.abc import Callable
from typing import Protocol

from rml.limits import TOPIC_OVERHEAD, TOPIC_VALUES, TOPIC_WINDOW
from rml.protocol.links.publications import Numbers
from rml.protocol.timers import Alarm, Timers

# Why an item is held. Only the first kind of hold is given up to make room.
BEHIND, MOVING, RETAINED = range(3)


class Value(Protocol):
    """The bytes of a large message, in memory that the node's clients can share."""

    view: memoryview  # at its origin
    append: Callable[[memoryview], int]  # elsewhere; gives how much it has taken

    def freeze(self) -> None: ...
    def close(self) -> None: ...


class Backlog(Protocol):
    backlog: int  # bytes

    def weight(self) -> int:
        """Its backlog, less what dropping would not free."""

    def shed(self) -> None:
        """Drops its oldest item."""


class Item:
    """A batch of small messages, a large one, or else a mark, which holds none."""

    def __init__(self, source: str, batch: bytes, count: int, retain: bool, size: int) -> None:
        self.source, self.batch, self.count, self.retain = source, batch, count, retain
        self.size = size  # of a large one
        self.cost = size or len(batch) + TOPIC_OVERHEAD
        self.stamp = 0
        self.numbers: Numbers = {}
        self.topic = ""  # of one that is retained
        self.value: Value | None = None
        self.filled = 0  # bytes of that which have come
        self.kept: list[int] | None = None  # in a mark: the stamps of all that is still retained
        self.lost = False  # it stands for one that this node had no room for
        self.holds = [0, 0, 0]
        self.arrived: Callable[[Item], None] | None = None  # told once when it stops moving


class Room:
    """Each item counts once, however many hold it."""

    def __init__(self, timers: Timers, limit: int) -> None:
        self.limit = limit
        self.used = self.retained = 0
        self.backlogs: dict[Backlog, None] = {}
        self.waiting: dict[Callable[[], None], None] = {}  # these try again when room has come
        self._pinned = 0
        self._freed = Alarm(timers, self._serve)

    def for_value(self, size: int) -> int:
        """The least that one counts for bounds their number."""
        return max(size, self.limit // TOPIC_VALUES)

    def charge(self, item: Item) -> int:
        return self.for_value(item.size) if item.size else item.cost

    def hold(self, item: Item, why: int) -> None:
        self._count(item, why, 1)
        item.holds[why] += 1

    def release(self, item: Item, why: int) -> None:
        holds = item.holds
        holds[why] -= 1
        self._count(item, why, -1)
        if item.arrived is not None and not holds[MOVING]:
            arrived, item.arrived = item.arrived, None
            arrived(item)
        if item.value is not None and not any(holds):
            item.value.close()
            item.value = None
        if self.waiting and why != BEHIND:
            self._freed.within(0)

    def _count(self, item: Item, why: int, sign: int) -> None:
        """For a hold that is not among the item's."""
        holds = item.holds
        if holds[why]:
            return
        change = sign * self.charge(item)
        if why == RETAINED:
            self.retained += change
        if not (holds[MOVING] or holds[RETAINED]):
            self._pinned += 0 if why == BEHIND else change
            self.used += 0 if holds[BEHIND] else change

    def make(self, size: int) -> bool:
        """At the cost of whoever is furthest behind. False if that would not be enough."""
        if self._pinned + size > self.limit:
            return False
        self._shed_to(self.limit - size)
        return True

    def trim(self) -> None:
        """After small messages, which are never refused, and may take a window beyond the limit."""
        if self.used > self.limit:
            self._shed_to(max(self.limit, self._pinned + TOPIC_WINDOW))

    def _shed_to(self, most: int) -> None:
        while self.used > most:
            max(self.backlogs, key=_weight).shed()

    def _serve(self) -> None:
        waiting, self.waiting = self.waiting, {}
        for again in waiting:
            again()


def _weight(holder: Backlog) -> int:
    return holder.weight()
