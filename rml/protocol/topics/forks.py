"""One node's edges down one tree.

A tree is planted once, and after that its items name only it. Each node passes them on as they
come, and reports how far all below it have got. A tree is never mended: its origin plants another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from rml.fragment.fifo import Fifo
from rml.fragment.frame import MalformedFrame
from rml.fragment.multiplexer import Outbox
from rml.limits import TOPIC_OVERHEAD, TOPIC_STALL, TREE_RADIX
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.links.publications import Seat
from rml.protocol.timers import Alarm

Broken = Callable[[str | None], None]  # with the node at fault; None if one lacks what is retained

_LOOKS = 4  # at silent edges, in the time that makes a stall


class _Edge:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.outbox: Outbox = Fifo()
        self.reached = 0
        self.seen = -1  # at the last look
        self.silent = 0  # looks since it was asked whether it lives

    def answered(self, _: object) -> None:
        self.silent = 0


class Forks(dict[bytes, "Fork"]):
    """By tree."""

    def reached(self, conversation: Conversation, tree: bytes, position: int) -> None:
        if tree in self:
            self[tree].hear(conversation, position)


class Fork:
    def __init__(
        self, network: Network, forks: Forks, tree: bytes, moved: Callable[[], None], broken: Broken
    ) -> None:
        """`broken` has to fell it."""
        self.tree, self.broken = tree, broken
        self.sent = self.reached = 0  # positions, in bytes
        self.edges: dict[Conversation, _Edge] = {}
        self._network, self._forks, self._moved = network, forks, moved
        self._looking = Alarm(network.timers, self._look)
        self._interval = network.peer_timeout * TOPIC_STALL / _LOOKS
        forks[tree] = self

    def plant(self, origin: str, ident: bytes, afresh: bool, seats: list[Seat]) -> None:
        """Each child heads an equal share of the seats."""
        ways = min(len(seats), TREE_RADIX)
        shares = [
            seats[way * len(seats) // ways : (way + 1) * len(seats) // ways] for way in range(ways)
        ]
        for share in shares:
            if self._network.obstacle(share[0].node):
                self.broken(share[0].node)
                return
        for share in shares:
            conversation = self._network.conversation(share[0].node)
            edge = self.edges[conversation] = _Edge(conversation)
            conversation.parties[edge] = partial(self._cut, conversation.node)
            conversation.tell(Call.PLANT, 0, (self.tree, origin, ident, afresh, share), edge.outbox)

    def fell(self) -> None:
        del self._forks[self.tree]
        self._looking.cancel()
        for conversation, edge in self.edges.items():
            conversation.parties.pop(edge, None)
            conversation.tell(Call.FELL, 0, (self.tree,), edge.outbox)
        self.edges.clear()

    def send(self, call: Call, fields: tuple[Any, ...], size: int) -> None:
        self.sent += size + TOPIC_OVERHEAD
        if not self.edges:
            self.reached = self.sent
            return
        for edge in self.edges.values():
            edge.conversation.tell(call, 0, fields, edge.outbox)
        self._looking.within(self._interval)

    def hear(self, conversation: Conversation, position: int) -> None:
        edge = self.edges.get(conversation)
        if edge is None or not edge.reached <= position <= self.sent:
            raise MalformedFrame("it reports what it was never sent down a tree")
        edge.reached = position
        slowest = self.sent
        for each in self.edges.values():
            slowest = min(slowest, each.reached)
        if slowest > self.reached:
            self.reached = slowest
            self._moved()

    def _cut(self, node: str, _: object) -> None:
        self.broken(node)

    def _look(self) -> None:
        """A child that answers is only slow, or is about to blame one of its own."""
        for conversation, edge in self.edges.items():
            if edge.reached == self.sent or edge.reached != edge.seen:
                edge.seen, edge.silent = -1 if edge.reached == self.sent else edge.reached, 0
                continue
            if not edge.silent:
                conversation.request(edge.answered, Call.PING)
            edge.silent += 1
            if edge.silent > _LOOKS:
                self.broken(conversation.node)
                return
        if self.reached < self.sent:
            self._looking.within(self._interval)
