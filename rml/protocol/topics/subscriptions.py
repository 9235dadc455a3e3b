"""A node's subscriptions, and what each of its patterns has had from each origin."""

from collections import deque
from typing import Protocol

from rml.formats.topics import FLOOR, HEAD, label
from rml.formats.words import Words
from rml.limits import RETAINED_COPIES
from rml.protocol.topics.items import BEHIND, MOVING, RETAINED, Item, Room, Value

Entry = tuple[int, int, Item]  # the index of its first message, and how many were lost before it


class Subscriber(Protocol):
    """A subscription's end in its client."""

    name: str
    words: Words
    unshown: "dict[Subscription, None]"  # the client's that wait for room in their rings

    def write(self, large: bool, index: int, label: bytes, batch: bytes, /) -> bool: ...
    def blank(self) -> Value: ...


class Subscription:
    """The daemon never learns how far its client has read. It only says how much is dropped."""

    def __init__(
        self, room: Room, subscriber: Subscriber, pattern: str, keep: int, share: int
    ) -> None:
        self.subscriber, self.pattern, self.keep = subscriber, pattern, keep
        self.head = self.backlog = 0
        self.lost = 0  # messages that never reached the node
        self._room, self._share = room, share
        self._floor = 0
        self._unshown: deque[Entry] = deque()
        self._values: deque[Entry] = deque()  # large ones that it has been shown, and not given
        self._latest: Item | None = None  # of the large ones; it may be larger than the share
        room.backlogs[self] = None

    def add(self, item: Item) -> None:
        if item.lost:
            self.lost += item.count
            return
        self._room.hold(item, BEHIND)
        self._unshown.append((self.head, self.lost, item))
        self.head += item.count
        self.backlog += item.cost
        if item.size:
            self._latest = item
        self._floor = max(self._floor, self.head - self.keep)
        for entries in (self._values, self._unshown):
            while entries and entries[0][0] + entries[0][2].count <= self._floor:
                self._let_go(entries)
        self.show()
        while self.backlog - (0 if self._latest is None else self._latest.size) > self._share:
            self.shed()

    def show(self) -> None:
        subscriber, unshown = self.subscriber, self._unshown
        while unshown:
            index, lost, item = unshown[0]
            if not subscriber.write(item.size > 0, index, label(lost, item.source), item.batch):
                break
            if item.size:
                self._values.append(unshown.popleft())
            else:
                self._let_go(unshown)
        if unshown:
            subscriber.unshown[self] = None
        else:
            subscriber.unshown.pop(self, None)
        # Last, so that a reader which keeps up never finds all that it has been shown dropped.
        subscriber.words[FLOOR], subscriber.words[HEAD] = self._floor, self.head

    def weight(self) -> int:
        latest = self._latest
        if latest is not None and (latest.holds[MOVING] or latest.holds[RETAINED]):
            return self.backlog - latest.size
        return self.backlog

    def shed(self) -> None:
        entries = self._values or self._unshown
        self._floor = max(self._floor, entries[0][0] + entries[0][2].count)
        self.subscriber.words[FLOOR] = self._floor
        self._let_go(entries)

    def _let_go(self, entries: deque[Entry]) -> None:
        item = entries.popleft()[2]
        self.backlog -= item.cost
        if item is self._latest:
            self._latest = None
        self._room.release(item, BEHIND)

    def value_at(self, index: int) -> Item | None:
        """The next large one that its client asks for, unless that has been dropped."""
        self.pass_values(index)
        return self._values[0][2] if self._values and self._values[0][0] == index else None

    def pass_values(self, end: int) -> None:
        while self._values and self._values[0][0] < end:
            self._let_go(self._values)

    def close(self) -> None:
        while self.backlog:
            self._let_go(self._values or self._unshown)
        self.subscriber.unshown.pop(self, None)
        del self._room.backlogs[self]


class Interest:
    """A node's subscriptions to one pattern. It lasts as long as its listing in the directory."""

    def __init__(self, pattern: str, ticket: bytes) -> None:
        self.pattern, self.ticket = pattern, ticket
        self.subscriptions: dict[Subscription, None] = {}
        self.taps: dict[str, Tap] = {}  # by origin


class Tap:
    """What an interest has had from one life of another node."""

    def __init__(self, room: Room, interest: Interest, since: int) -> None:
        self.subscriptions = interest.subscriptions
        self.stale = False  # it has dropped what is retained, and the origin does not know
        self._room = room
        self._stamp = 0  # of the latest item
        self._expected = since
        self._retained: dict[tuple[str, str], Item] = {}  # by source and topic, oldest first
        # While those are on their way again: who has joined meanwhile, with its latest stamp.
        self._late: dict[Subscription, int] | None = None

    def wants(self, stamp: int, number: int | None, retain: bool) -> bool:
        if not self.subscriptions:
            return False
        if stamp <= self._stamp:
            return retain and self._late is not None
        return retain or (number is not None and number >= self._expected)

    def take(self, item: Item, number: int | None) -> None:
        """One that it wants."""
        if item.stamp <= self._stamp:
            self._take_again(item)
            return
        self._move_on(item.stamp, number, item.count)
        if item.retain:
            self._retain(item)
        for subscription in self.subscriptions:
            subscription.add(item)

    def _take_again(self, item: Item) -> None:
        assert self._late is not None
        former = self._retained.get((item.source, item.topic))
        if former is None or former.stamp < item.stamp:
            self._retain(item)
            for subscription, latest in self._late.items():
                if latest < item.stamp:
                    self._late[subscription] = item.stamp
                    subscription.add(item)

    def mark(self, stamp: int, number: int | None, kept: set[int]) -> None:
        if stamp > self._stamp:
            self._move_on(stamp, number, 0)
            for key in [key for key, item in self._retained.items() if item.stamp not in kept]:
                self.forget(key)

    def _move_on(self, stamp: int, number: int | None, count: int) -> None:
        self._stamp, self._late = stamp, None
        if number is not None and number >= self._expected:
            if number > self._expected:
                for subscription in self.subscriptions:
                    subscription.lost += number - self._expected
            self._expected = number + count

    def _retain(self, item: Item) -> None:
        key, room = (item.source, item.topic), self._room
        self.forget(key)
        if not item.holds[RETAINED] and room.retained + room.charge(item) > room.limit:
            item = stand_in_for(item)
        if len(self._retained) < RETAINED_COPIES:
            self._retained[key] = item
            room.hold(item, RETAINED)

    def forget(self, key: tuple[str, str]) -> None:
        if key in self._retained:
            self._room.release(self._retained.pop(key), RETAINED)

    def forget_all(self) -> None:
        for key in list(self._retained):
            self.forget(key)

    def lose_origin(self) -> None:
        self.forget_all()
        self.stale = True
        if self._late is None:
            self._late = {}

    def greet(self, subscription: Subscription) -> None:
        latest = 0
        for item in list(self._retained.values()):
            subscription.add(item)
            latest = item.stamp
        if self._late is not None:
            self._late[subscription] = latest

    def part_from(self, subscription: Subscription) -> None:
        if self._late is not None:
            self._late.pop(subscription, None)


def stand_in_for(item: Item) -> Item:
    """Whoever is given it counts the message as missed."""
    lost = Item(item.source, b"", item.count, item.retain, 0)
    lost.stamp, lost.topic, lost.lost = item.stamp, item.topic, True
    return lost
