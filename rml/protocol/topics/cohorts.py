"""At an origin: who wants each pattern, and what each has yet to get."""

from collections import deque
from collections.abc import Callable

from rml.limits import TOPIC_ARREARS, TOPIC_PIECE, TOPIC_WINDOW
from rml.protocol.links.calls import Call
from rml.protocol.topics.forks import Fork
from rml.protocol.topics.items import BEHIND, MOVING, Item, Room
from rml.protocol.topics.subscriptions import Interest

_PUBLISH = Call.PUBLISH


class Audience:
    """Of one pattern."""

    def __init__(self, pattern: str, count: int) -> None:
        self.pattern = pattern
        self.count = count  # the number of its next message
        self.here: Interest | None = None
        self.wants = 0  # of other nodes
        self.cohorts: list[Cohort] = []


class Want:
    """Another node's listing of a pattern."""

    def __init__(self, node: str, ident: bytes, audience: Audience, ticket: bytes) -> None:
        self.node, self.ident, self.audience, self.ticket = node, ident, audience, ticket
        self.since = audience.count
        self.shown = False  # its node is alive to us
        self.cohort: Cohort | None = None  # if it is shown, and no other of that node's is broader


class Cohort:
    """Nodes that are at the same point of an audience's items, and share a tree.

    One that is `parked` is a silent node. It is sent nothing, and holds up no publisher."""

    def __init__(self, room: Room, audience: Audience, stir: Callable[[Audience], None]) -> None:
        self.audience = audience
        self.wants: dict[str, Want] = {}  # by node
        self.fresh: set[str] = set()  # patterns whose retained values it has yet to be queued
        self.greeting: Item | None = None  # the mark behind those, until that has arrived
        self.fork: Fork | None = None
        self.parked = False
        self.apart_until = 0.0  # it joins no other before then
        self.backlog = 0
        self.offset = 0  # of the first item: the bytes that all have
        self._room, self._stir = room, stir
        self._small = 0  # of the backlog
        self._unsent: deque[Item] = deque()
        self._next = 0  # the offset to send in the first of those
        self._sent: deque[tuple[int, Item, int]] = deque()  # the position and offset at its end

    def items(self) -> list[Item]:
        return [*[item for _, item, end in self._sent if end == item.size], *self._unsent]

    def add(self, item: Item) -> None:
        self._append(item)
        if self.fork is not None:
            self.pump()
        elif not self.parked:
            self._stir(self.audience)
        else:
            while self._small > TOPIC_ARREARS:
                self.shed()

    def _append(self, item: Item) -> None:
        self._room.hold(item, BEHIND if self.parked else MOVING)
        self._unsent.append(item)
        self.backlog += item.cost
        self._small += item.cost - item.size

    def _let_go(self, item: Item) -> None:
        self.backlog -= item.cost
        self._small -= item.cost - item.size
        self._room.release(item, BEHIND if self.parked else MOVING)

    def weight(self) -> int:
        return self.backlog

    def shed(self) -> None:
        self.fresh.add(self.audience.pattern)
        self._let_go(self._unsent.popleft())

    def uproot(self) -> None:
        """What has not been reported to have arrived will be sent again."""
        if self.fork is not None:
            self.fork.fell()
            self.fork = None
            self._unsent, self._next = deque(self.items()), self.offset
            self._sent.clear()

    def reset(self, items: list[Item], offset: int, parked: bool) -> None:
        self.uproot()
        former, why = self._unsent, BEHIND if self.parked else MOVING
        self._unsent, self.backlog, self._small = deque(), 0, 0
        self.parked, self.offset, self._next = parked, offset, offset
        for item in items:
            self._append(item)
        for item in former:
            self._room.release(item, why)
        if parked:
            self._room.backlogs[self] = None
        else:
            self._room.backlogs.pop(self, None)
        if self.greeting not in items:
            self.greeting = None

    def pump(self) -> None:
        fork, unsent = self.fork, self._unsent
        assert fork is not None
        while unsent and fork.sent - fork.reached < TOPIC_WINDOW:
            item, start = unsent[0], self._next
            end = min(start + TOPIC_PIECE, item.size)
            if item.kept is not None:
                fork.send(Call.MARK, (fork.tree, item.stamp, item.numbers, item.kept), 0)
            else:
                piece = b"" if item.value is None else item.value.view[start:end]
                name = item.source.partition("/")[2]
                head = fork.tree, item.stamp, name, item.numbers, item.retain, item.batch
                fork.send(_PUBLISH, (*head, item.size, start, piece), len(item.batch) + end - start)
            self._sent.append((fork.sent, item, end))
            self._next = end if end < item.size else 0
            if not self._next:
                unsent.popleft()

    def moved(self) -> None:
        assert self.fork is not None
        while self._sent and self._sent[0][0] <= self.fork.reached:
            _, item, end = self._sent.popleft()
            self.offset = end if end < item.size else 0
            if not self.offset:
                self._let_go(item)
            if item is self.greeting:
                self.greeting = None
                self._stir(self.audience)
        self.pump()
