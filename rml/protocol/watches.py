"""Watches: telling a client when a node, or another client, comes and goes.

An event never overtakes mail. The watched client's daemon holds it until that client's mail to
the watcher is stored, and the watcher's daemon until that mail has been shown.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Literal

from rml import address, errors, limits
from rml.address import EVERY_NODE
from rml.fragment.frame import MalformedFrame
from rml.protocol.flows.outflow import Outflow
from rml.protocol.flows.table import FlowTable
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.shapes import Natural

Tell = Callable[[str, str | None], None]  # target, kind; None while the first one is behind mail


class Watch:
    def __init__(self, number: int, watcher: str, target: str, tell: Tell, blunt: bool) -> None:
        self.watcher = watcher
        self.target = target
        self.node, _, self.name = target.partition("/")
        self.number = number
        self.blunt = blunt
        self.conversation: Conversation | None = None
        self.tell = tell
        self._lives: dict[str, object] = {}  # who was last said to be there; None for nobody

    def report(self, target: str, life: object, gone: str = "lost", again: bool = False) -> None:
        """Turns the present state into events. `life` tells one life of the target from another."""
        first, former = target not in self._lives, self._lives.get(target)
        self._lives[target] = life
        if again or (former is not None and former != life):
            self.tell(target, gone if life is None else "lost")
        if life is not None and life != former:
            self.tell(target, "up")
        elif first and not again:
            self.tell(target, "absent")

    def report_bluntly(self, life: object, gone: str) -> None:
        """Of a name: also how its last holder ended, if that was before the watch began."""
        self._lives[self.target] = life
        self.tell(self.target, gone if life is None else "up")

    @property
    def alive(self) -> bool:
        return self._lives.get(self.target) is not None

    def interrupt(self, node: str) -> None:
        """The target lives, but what it sent to us may be lost."""
        target = self.target if self.name else node
        if self._lives.get(target) is not None:
            self.tell(target, "lost")
            self.tell(target, "up")


@dataclass
class _News:
    life: int | None
    gone: str  # how the former life ended
    awaited: int  # flows whose mail has yet to be stored


@dataclass(eq=False)
class _Subscriber:
    """The far end of a watch on one of this node's names."""

    conversation: Conversation
    number: int
    name: str
    watcher: str
    blunt: bool
    held: deque[_News] = field(default_factory=deque)

    def tell(self, life: int | None, gone: str, outflows: FlowTable[Outflow]) -> None:
        watcher = (self.conversation.node, self.watcher)
        flows = [
            flow
            for flow in outflows.from_client(self.name)
            if life is None and (flow.key.node, flow.key.name) == watcher
        ]
        news = _News(life, gone, len(flows) + 1)
        if self.blunt:  # only the latest counts: a receive waits for a successor
            self.held.clear()
        self.held.append(news)
        for flow in flows:
            flow.when_stored(partial(self._stored, news))
        self._stored(news, None)

    def _stored(self, news: _News, error: errors.DeliveryError | None) -> None:
        news.awaited -= 1
        while self.held and not self.held[0].awaited:
            due = self.held.popleft()
            self.conversation.call(Call.PRESENCE, self.number, due.life, due.gone)


class Watches:
    def __init__(self, network: Network, flows: FlowTable[Outflow]) -> None:
        self._flows = flows
        self._network = network
        self._by_node: dict[str, dict[Watch, None]] = {}
        self._by_number: dict[int, Watch] = {}
        self._subscribers: dict[tuple[Conversation, int], _Subscriber] = {}
        self._by_name: dict[str, dict[_Subscriber, None]] = {}
        self._lives: dict[str, int] = {}  # of the attached clients
        self._died: OrderedDict[str, None] = OrderedDict()  # names whose last holder did
        self._numbers = count(1)

    # The watcher's side.

    def add(self, watcher: str, target: str, tell: Tell, blunt: bool = False) -> Watch:
        """A blunt watch calls a node or a client that has gone lost, also if it never saw it up."""
        watch = Watch(next(self._numbers), watcher, target, tell, blunt)
        self._by_number[watch.number] = watch
        self._by_node.setdefault(watch.node, {})[watch] = None
        self._network.contacts.watched.add(watch.node)
        for node in self._network.membership.states() if target == EVERY_NODE else [watch.node]:
            self.refresh(watch, node)
        return watch

    def remove(self, watch: Watch) -> None:
        del self._by_number[watch.number], self._by_node[watch.node][watch]
        if not self._by_node[watch.node]:
            del self._by_node[watch.node]
            self._network.contacts.watched.remove(watch.node)
        if watch.conversation is not None:
            watch.conversation.parties.pop(watch, None)
            watch.conversation.call(Call.UNWATCH, watch.number)

    def _on(self, node: str) -> list[Watch]:
        return [*self._by_node.get(node, ()), *self._by_node.get(EVERY_NODE, ())]

    def node_changed(self, node: str) -> None:
        for watch in self._on(node):
            self.refresh(watch, node)

    def interrupt(self, node: str) -> None:
        for watch in self._on(node):
            watch.interrupt(node)

    def refresh(self, watch: Watch, node: str) -> None:
        network = self._network
        state = network.state(node)
        if watch.blunt and watch.name and state not in ALIVE:
            watch.tell(watch.target, None)  # the watch on its node has the news
        elif watch.blunt and state in ("lost", "left"):
            watch.report(node, None, state, again=True)
        elif not watch.name:
            member = network.membership.get(node) if state in ALIVE else None
            watch.report(node, member and member.ident, "left" if state == "left" else "lost")
            if member and node != network.name and (node == watch.node or node in network.contacts):
                network.failover(network.contacts.link(node)).watch()
        elif state not in ALIVE:
            watch.report(watch.target, None)
        elif watch.conversation is None:
            watch.conversation = network.conversation(node)
            watch.conversation.parties[watch] = partial(self._begin_again, watch)
            watch.conversation.call(
                Call.WATCH, watch.number, watch.name, watch.watcher, watch.blunt
            )

    def _begin_again(self, watch: Watch, error: errors.DeliveryError) -> None:
        watch.conversation = None
        self.refresh(watch, watch.node)

    def watching(self, conversation: Conversation, number: Natural) -> None:
        watch = self._by_number.get(number)
        if watch is not None and watch.conversation is conversation:
            watch.tell(watch.target, None)

    def presence(
        self,
        conversation: Conversation,
        number: Natural,
        life: Natural | None,
        gone: Literal["left", "lost"],
    ) -> None:
        watch, member = self._by_number.get(number), self._network.membership.get(conversation.node)
        if watch is None or watch.conversation is not conversation or member is None:
            return
        if watch.blunt:
            watch.report_bluntly(life, gone)
        else:
            watch.report(watch.target, life and (member.ident, life), gone)

    # The watched side.

    def client_came(self, name: str) -> None:
        self._lives[name] = next(self._numbers)
        self._died.pop(name, None)
        for subscriber in self._by_name.get(name, ()):
            subscriber.tell(self._lives[name], "lost", self._flows)

    def client_went(self, name: str, cleanly: bool) -> None:
        del self._lives[name]
        if not (cleanly or address.is_generated(name)):
            self._died[name] = None
            if len(self._died) > limits.DEAD_NAMES:
                self._died.popitem(last=False)
        for subscriber in list(self._by_name.get(name, ())):
            subscriber.tell(None, "left" if cleanly else "lost", self._flows)

    def subscribe(
        self, conversation: Conversation, number: Natural, name: str, watcher: str, blunt: bool
    ) -> None:
        if (conversation, number) in self._subscribers:
            raise MalformedFrame("a watch was begun twice")
        subscriber = _Subscriber(conversation, number, name, watcher, blunt)
        self._subscribers[conversation, number] = subscriber
        self._by_name.setdefault(name, {})[subscriber] = None
        conversation.parties[subscriber] = lambda _: self.unsubscribe(conversation, number)
        gone = "left" if blunt and name not in self._died else "lost"
        subscriber.tell(self._lives.get(name), gone, self._flows)
        if subscriber.held:  # the watcher has to get out of `watch` to make room for that mail
            conversation.call(Call.WATCHING, number)

    def unsubscribe(self, conversation: Conversation, number: Natural) -> None:
        subscriber = self._subscribers.pop((conversation, number), None)
        if subscriber is None:
            raise MalformedFrame("it ends a watch that it has not begun")
        conversation.parties.pop(subscriber, None)
        del self._by_name[subscriber.name][subscriber]
        if not self._by_name[subscriber.name]:
            del self._by_name[subscriber.name]
