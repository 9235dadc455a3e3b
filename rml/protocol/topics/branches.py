"""What comes down a tree: passing it on, and giving it to this node's subscriptions."""

import logging
from weakref import WeakValueDictionary

from rml import address
from rml.formats import batches, topics
from rml.fragment.frame import MalformedFrame
from rml.limits import FLOW_POSITION, KIB, KNOWN_PUBLISHERS, TOPIC_BATCH, TOPIC_WINDOW
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.links.publications import Numbers
from rml.protocol.timers import Alarm
from rml.protocol.topics.forks import Fork, Forks
from rml.protocol.topics.items import MOVING, Item, Room
from rml.protocol.topics.subscriptions import Tap, stand_in_for

log = logging.getLogger(__name__)

_PUBLISH, _REACHED, _publications = Call.PUBLISH, Call.REACHED, batches.publications
# Progress is reported at once when there is so much of it, and else after so long.
_REPORT_BYTES, _REPORT_DELAY = 64 * KIB, 0.002

Identity = tuple[bytes, int]  # of a large value: its origin's ident, and its stamp


class Branch:
    def __init__(
        self, table: "Branches", parent: Conversation, tree: bytes, origin: str, ident: bytes
    ) -> None:
        self.parent, self.origin, self.ident = parent, origin, ident
        self.taps: dict[str, Tap] = {}  # by pattern
        self._addresses: dict[str, str] = {}  # of publishers whose names have been checked
        self.fork = Fork(table.network, table.forks, tree, self.moved, self.break_off)
        self._table = table.by_tree
        self._reported = 0
        self._reporting = Alarm(table.network.timers, self._report)
        self._table[tree] = self
        parent.parties[self] = self.fell

    def address_of(self, name: str) -> str:
        if name not in self._addresses:
            if not address.is_name(name):
                raise MalformedFrame("a publisher has no proper name")
            if len(self._addresses) >= KNOWN_PUBLISHERS:
                self._addresses.clear()
            self._addresses[name] = f"{self.origin}/{name}"
        return self._addresses[name]

    def moved(self) -> None:
        if self.fork.reached - self._reported >= _REPORT_BYTES:
            self._report()
        elif self.fork.reached > self._reported:
            self._reporting.within(_REPORT_DELAY)

    def _report(self) -> None:
        if self.fork.reached > self._reported:
            self._reported = self.fork.reached
            self.parent.tell(_REACHED, 0, (self.fork.tree, self._reported), None)

    def break_off(self, culprit: str | None) -> None:
        self.parent.call(Call.BROKEN, self.fork.tree, culprit)
        self.fell()

    def fell(self, _: object = None) -> None:
        del self._table[self.fork.tree]
        self.parent.parties.pop(self, None)
        self._reporting.cancel()
        self.fork.fell()


class Branches:
    """What was under way to one that has gone is passed over."""

    def __init__(self, network: Network, forks: Forks, room: Room) -> None:
        self.network, self.forks = network, forks
        self.by_tree: dict[bytes, Branch] = {}
        self.assemblies = Assemblies(network, room)
        self._room = room

    def _under(self, parent: Conversation, tree: bytes) -> Branch | None:
        branch = self.by_tree.get(tree)
        if branch is None:
            return None
        if branch.parent is not parent:
            raise MalformedFrame("it speaks for another node's place in a tree")
        if branch.fork.sent - branch.fork.reached > TOPIC_WINDOW:
            raise MalformedFrame("it has overrun a tree's window")
        return branch

    def publish(
        self,
        conversation: Conversation,
        tree: bytes,
        stamp: int,
        source: str,
        numbers: Numbers,
        retain: bool,
        batch: bytes,
        size: int,
        offset: int,
        piece: memoryview,
    ) -> None:
        branch = self._under(conversation, tree)
        if branch is None:
            return
        count = _count(batch, retain or size > 0)
        if offset + len(piece) > size or size > FLOW_POSITION or (size and not piece):
            raise MalformedFrame("a piece lies outside its value")
        _check_numbers(numbers)
        publisher = branch.address_of(source)
        fields = tree, stamp, source, numbers, retain, batch, size, offset, piece
        branch.fork.send(_PUBLISH, fields, len(batch) + len(piece))
        topic = topics.topic_of(batch) if retain else ""
        takers: dict[Tap, int | None] = {}
        # What was retained before a pattern was listed has no number in that.
        for pattern in topics.patterns_of(topic) if retain else numbers:
            tap, number = branch.taps.get(pattern), numbers.get(pattern)
            if tap is not None and tap.wants(stamp, number, retain):
                takers[tap] = number
        item = Item(publisher, batch, count, retain, size)
        item.stamp, item.topic = stamp, topic
        if size:
            self.assemblies.add((branch.ident, stamp), tree, item, offset, piece, takers)
        elif takers:
            _give(item, takers)
            self._room.trim()
        branch.moved()

    def mark(
        self, conversation: Conversation, tree: bytes, stamp: int, numbers: Numbers, kept: list[int]
    ) -> None:
        branch = self._under(conversation, tree)
        if branch is not None:
            _check_numbers(numbers)
            branch.fork.send(Call.MARK, (tree, stamp, numbers, kept), 0)
            stamps = set(kept)
            for pattern, tap in branch.taps.items():
                tap.mark(stamp, numbers.get(pattern), stamps)
            branch.moved()


def _count(batch: bytes, alone: bool) -> int:
    try:
        count = _publications(batch)
    except ValueError as error:
        raise MalformedFrame(str(error)) from None
    if not count or len(batch) > TOPIC_BATCH or (alone and count > 1):
        raise MalformedFrame("a topic's batch is of no proper size")
    return count


def _check_numbers(numbers: Numbers) -> None:
    for number in numbers.values():
        if number > FLOW_POSITION:
            raise MalformedFrame("a message's number is out of range")


def _give(item: Item, takers: dict[Tap, int | None]) -> None:
    for tap, number in takers.items():
        tap.take(item, number)


class Assemblies:
    """Large values of which a part has come. They outlive trees, so a new one carries on."""

    def __init__(self, network: Network, room: Room) -> None:
        self._network, self._room = network, room
        self._partial: dict[Identity, Item] = {}
        self._whole: WeakValueDictionary[Identity, Item] = WeakValueDictionary()
        # The latest to bring each. An earlier one may finish first, and serve fewer patterns.
        self._trees: dict[Identity, bytes] = {}
        self._moving: set[Identity] = set()  # since the last sweep
        self._sweeping = Alarm(network.timers, self._sweep)

    def add(
        self,
        identity: Identity,
        tree: bytes,
        described: Item,
        offset: int,
        piece: memoryview,
        takers: dict[Tap, int | None],
    ) -> None:
        if takers and not offset and identity not in self._partial:
            self._begin(identity, described, takers)
        item = self._partial.get(identity)
        if item is not None:
            if item.size != described.size:
                raise MalformedFrame("a value has changed its size")
            self._moving.add(identity)
            self._trees[identity] = max(tree, self._trees.get(identity, tree))
            if offset == item.filled:
                self._fill(identity, item, piece)
        if offset + len(piece) == described.size:
            whole = item is not None and item.filled == item.size
            _give(item if item is not None and whole else stand_in_for(described), takers)
            if self._trees.get(identity) == tree:
                self._end(identity)

    def _begin(self, identity: Identity, item: Item, takers: dict[Tap, int | None]) -> None:
        room, known = self._room, self._whole.get(identity)
        if known is not None and known.value is not None:
            item = known
        else:
            if not room.make(room.charge(item)):
                for tap in takers if item.retain else ():  # it is about to be replaced
                    tap.forget((item.source, item.topic))
                if not room.make(room.charge(item)):
                    _log_loss(item, "the setting daemon_limit leaves no room for it")
                    return
            try:
                item.value = next(iter(next(iter(takers)).subscriptions)).subscriber.blank()
            except OSError as error:
                _log_loss(item, error.strerror)
                return
        self._partial[identity] = item
        room.hold(item, MOVING)
        self._sweeping.within(self._network.peer_timeout)

    def _fill(self, identity: Identity, item: Item, piece: memoryview) -> None:
        assert item.value is not None
        try:
            rest = piece
            while rest:
                rest = rest[item.value.append(rest) :]
            if item.filled + len(piece) == item.size:
                item.value.freeze()
                self._whole[identity] = item
        except OSError as error:
            _log_loss(item, error.strerror)
            self._end(identity)
        else:
            item.filled += len(piece)

    def _end(self, identity: Identity) -> None:
        self._moving.discard(identity)
        self._trees.pop(identity, None)
        if identity in self._partial:
            self._room.release(self._partial.pop(identity), MOVING)

    def end_all_of(self, ident: bytes) -> None:
        for identity in [each for each in self._partial if each[0] == ident]:
            self._end(identity)

    def _sweep(self) -> None:
        """Their origins have dropped the rest, or nobody here wants it any more."""
        for identity in [each for each in self._partial if each not in self._moving]:
            self._end(identity)
        self._moving.clear()
        if self._partial:
            self._sweeping.within(self._network.peer_timeout)


def _log_loss(item: Item, why: str | None) -> None:
    log.warning("subscribers miss %d bytes that %s has published: %s", item.size, item.source, why)
