"""This node as an origin: what its clients publish, and how fast they may."""

from collections.abc import Callable

from rml import errors, limits
from rml.formats import batches, topics
from rml.limits import KNOWN_TOPICS, TOPIC_BATCH, TOPIC_WINDOW
from rml.protocol.links.conversation import Respond
from rml.protocol.topics.cohorts import Audience
from rml.protocol.topics.items import MOVING, RETAINED, Item, Room, Value


class Matches(dict[bytes, tuple[Audience, ...]]):
    """The audiences of topics, by their records. It is cleared when an audience comes or goes."""

    def __init__(self, audiences: dict[str, Audience]) -> None:
        self._audiences = audiences

    def __missing__(self, heading: bytes) -> tuple[Audience, ...]:
        if len(self) >= KNOWN_TOPICS:
            self.clear()
        found = self[heading] = self.of(topics.check(topics.topic_of(heading)))
        return found

    def of(self, topic: str) -> tuple[Audience, ...]:
        known = self._audiences
        return tuple([known[each] for each in topics.patterns_of(topic) if each in known])


class Origin:
    def __init__(self, room: Room) -> None:
        self.room = room
        self.audiences: dict[str, Audience] = {}  # by pattern
        self.matches = Matches(self.audiences)
        self.stamp = 0  # the latest. It grows by at least as much as any audience's count
        self.published = 0  # messages
        self.publishers = 0
        self.orphaned = 0  # bytes under way from those that have ended
        self._retained: dict[str, dict[str, Item]] = {}  # by topic, and then by source

    def audience(self, pattern: str) -> Audience:
        """A new one counts on from beyond all numbers that retained items have."""
        if pattern not in self.audiences:
            self.audiences[pattern] = Audience(pattern, self.stamp)
            self.matches.clear()
        return self.audiences[pattern]

    def tidy(self, audience: Audience) -> None:
        if audience.here is None and not audience.wants:
            del self.audiences[audience.pattern]
            self.matches.clear()

    def issue(self, item: Item, audiences: tuple[Audience, ...]) -> None:
        self.stamp += item.count
        item.stamp = self.stamp
        for audience in audiences:
            item.numbers[audience.pattern] = audience.count
            audience.count += item.count
        for audience in audiences:
            for cohort in audience.cohorts:
                cohort.add(item)
            if audience.here is not None:
                for subscription in audience.here.subscriptions:
                    subscription.add(item)

    def mark(self, pattern: str) -> Item:
        mark = Item("", b"", 0, False, 0)
        self.stamp += 1
        mark.stamp, mark.kept = self.stamp, [item.stamp for item in self.retained(pattern)]
        return mark

    def retained(self, pattern: str) -> list[Item]:
        """Oldest first."""
        names = self._retained if pattern.endswith("*") else self._retained.keys() & {pattern}
        matching = [self._retained[name] for name in names if topics.matches(pattern, name)]
        return in_order([item for each in matching for item in each.values()])

    def retain(self, item: Item) -> None:
        self._retained.setdefault(item.topic, {})[item.source] = item
        self.room.hold(item, RETAINED)

    def forget(self, item: Item) -> None:
        del self._retained[item.topic][item.source]
        if not self._retained[item.topic]:
            del self._retained[item.topic]
        self.room.release(item, RETAINED)


def in_order(items: list[Item]) -> list[Item]:
    """And each once."""
    by_stamp = {item.stamp: item for item in items}
    return [by_stamp[stamp] for stamp in sorted(by_stamp)]


class Publisher:
    """One client. It may write a window beyond what has reached every node that answers."""

    def __init__(self, origin: Origin, address: str, tell: Callable[[int], None]) -> None:
        self._origin, self._room, self._address = origin, origin.room, address
        self._tell: Callable[[int], None] | None = tell  # its limit; None once it has ended
        self._heading = b""
        self._taken = self._limit = 0  # bytes of records
        self._small = self._large = 0  # bytes under way
        self._retained: dict[str, Item] = {}
        self._retained_size = 0  # of the small ones
        self._request: tuple[Item, Respond] | None = None  # for a large value's room
        self._reserved: Item | None = None
        origin.publishers += 1

    def open(self) -> None:
        """Or clients that come and go could leave any amount behind."""
        if self._origin.orphaned > limits.OUTBOUND_POOL and self._tell is not None:
            self._room.waiting[self.open] = None
        else:
            self._widen()

    def _widen(self) -> None:
        limit = self._taken - self._small + TOPIC_WINDOW
        if limit - self._limit >= TOPIC_WINDOW // 4 and self._tell is not None:
            self._limit = limit
            self._tell(limit)

    def take(self, records: bytes) -> None:
        self._taken += len(records)
        if not self._limit or self._taken > self._limit + TOPIC_BATCH:
            raise ValueError("it has published beyond its window")
        self._heading, cut = batches.by_audience(records, self._heading, self._origin.matches)
        for batch, count, audiences, retain in cut:
            self._origin.published += count
            if audiences or retain:
                item = Item(self._address, batch, count, retain, 0)
                item.topic = topics.topic_of(batch) if retain else ""
                self._room.hold(item, MOVING)
                self._issue(item, audiences)
        self._widen()

    def _issue(self, item: Item, audiences: tuple[Audience, ...]) -> None:
        """It takes over the caller's hold."""
        self._small += item.cost - item.size
        self._large += item.size
        item.arrived = self._arrived
        try:
            if item.retain:
                self._retain(item)
            self._origin.issue(item, audiences)
        finally:
            self._room.release(item, MOVING)
        self._room.trim()

    def _arrived(self, item: Item) -> None:
        self._small -= item.cost - item.size
        self._large -= item.size
        if self._tell is None:
            self._origin.orphaned -= item.cost
        self._widen()

    def _retain(self, item: Item) -> None:
        former = self._retained.get(item.topic)
        size = self._retained_size + _small_size(item) - _small_size(former)
        if size > limits.RETAINED_BYTES or len(self._retained) + (not former) > limits.RETAINED:
            raise ValueError("it has retained more than it may")
        if former is not None:
            self._origin.forget(former)
        self._retained[item.topic], self._retained_size = item, size
        self._origin.retain(item)

    # Large values.

    def reserve(self, topic: str, size: int, retain: bool, respond: Respond) -> None:
        if not (self._limit and size) or self._request or self._reserved:
            raise ValueError("it has asked for room out of turn")
        item = Item(self._address, topics.stand_in(topic), 1, retain, size)
        item.topic = topic
        self._request = item, respond
        self._try_to_reserve()

    def _try_to_reserve(self) -> None:
        """The value that it replaces does not count, though both exist for a moment."""
        if self._request is None:
            return
        (item, respond), room = self._request, self._room
        former = self._retained.get(item.topic) if item.retain else None
        needed = room.charge(item) - (0 if former is None else room.charge(former))
        if room.retained + needed > room.limit:
            self._request = None
            respond(_no_room(item.size, room.retained))
        elif (self._large and self._large + item.size > TOPIC_WINDOW) or not room.make(needed):
            room.waiting[self._try_to_reserve] = None
        else:
            self._request, self._reserved = None, item
            room.hold(item, MOVING)
            respond(None)

    def unreserve(self) -> None:
        request, reserved, self._request, self._reserved = self._request, self._reserved, None, None
        if request is not None:
            request[1](None)
        if reserved is not None:
            self._room.release(reserved, MOVING)

    def commit(self, adopt: Callable[[int], Value]) -> None:
        """`adopt` gives the value, of the size that was reserved."""
        item, self._reserved = self._reserved, None
        if item is None:
            raise ValueError("it has published a value that it has no room for")
        try:
            item.value = adopt(item.size)
        except BaseException:
            self._room.release(item, MOVING)
            raise
        self._origin.published += 1
        self._issue(item, self._origin.matches.of(item.topic))

    def end(self) -> None:
        """What it has published travels on."""
        origin, self._tell = self._origin, None
        origin.publishers -= 1
        origin.orphaned += self._small + self._large
        self.unreserve()
        audiences: dict[Audience, list[Item]] = {}
        for topic, item in self._retained.items():
            for audience in origin.matches.of(topic):
                audiences.setdefault(audience, []).append(item)
        for audience, items in audiences.items():
            for cohort in audience.cohorts:
                if cohort.fresh and not cohort.parked:  # it subscribed in time, and awaits its turn
                    owed = [
                        i for i in items if any(topics.matches(p, i.topic) for p in cohort.fresh)
                    ]
                    cohort.reset(in_order([*cohort.items(), *owed]), 0, parked=False)
        while self._retained:
            origin.forget(self._retained.popitem()[1])
        for audience in audiences:
            mark = origin.mark(audience.pattern)
            for cohort in audience.cohorts:
                cohort.add(mark)


def _small_size(item: Item | None) -> int:
    return 0 if item is None or item.size else len(item.batch)


def _no_room(size: int, retained: int) -> errors.Error:
    return errors.Error(
        f"a value of {size} bytes does not fit beside the {retained} that are retained on this "
        "node; end their publishers, or raise the daemon's setting daemon_limit"
    )
