"""Watches: telling a client when a node, or another client, comes and goes.

An event never overtakes mail. The watched client's daemon holds it until that client's mail to
the watcher is stored, and the watcher's daemon until that mail has been shown.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from typing import Literal, NamedTuple

from rml import address, errors, limits
from rml.address import EVERY_NODE
from rml.fragment.frame import MalformedFrame
from rml.protocol.chores import Chores
from rml.protocol.flows.outflow import Outflow
from rml.protocol.flows.table import FlowTable
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.shapes import Natural

Tell = Callable[[str, str | None], None]  # target, kind; None while the first one is behind mail
_Mail = Mapping[tuple[str, str], Sequence[Outflow]]  # of a client that has gone, by node and name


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


class _Sight(NamedTuple):
    """How a node stood at one time. Its watches may be told of that a few turns later."""

    node: str
    state: str | None
    life: bytes | None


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

    def tell(self, life: int | None, gone: str, mail: _Mail) -> None:
        flows = mail.get((self.conversation.node, self.watcher), ())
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
    def __init__(
        self, network: Network, flows: FlowTable[Outflow], died: OrderedDict[str, None]
    ) -> None:
        self._flows = flows
        self._network = network
        self._by_node: dict[str, dict[Watch, None]] = {}
        self._by_number: dict[int, Watch] = {}
        self._subscribers: dict[Conversation, dict[int, _Subscriber]] = {}
        self._by_name: dict[str, dict[_Subscriber, None]] = {}
        self._lives: dict[str, int] = {}  # of the attached clients
        self._died = died  # names whose last holder did
        self._followed: Counter[Conversation] = Counter()  # how many of our watches each carries
        self._numbers = count(1)
        self._chores = Chores(network.timers)

    # The watcher's side.

    def add(self, watcher: str, target: str, tell: Tell, blunt: bool = False) -> Watch:
        """A blunt watch calls a node or a client that has gone lost, also if it never saw it up."""
        watch = Watch(next(self._numbers), watcher, target, tell, blunt)
        self._by_number[watch.number] = watch
        self._by_node.setdefault(watch.node, {})[watch] = None
        self._network.contacts.watched.add(watch.node)
        for node in self._network.membership.states() if target == EVERY_NODE else [watch.node]:
            self._refresh(self._look_at(node), watch)
        return watch

    def remove(self, watch: Watch) -> None:
        del self._by_number[watch.number], self._by_node[watch.node][watch]
        if not self._by_node[watch.node]:
            del self._by_node[watch.node]
            self._network.contacts.watched.remove(watch.node)
        self._unfollow(watch)

    def remove_all(self, watches: Collection[Watch]) -> None:
        """They fall silent at once."""
        for watch in watches:
            watch.tell = _tell_nobody
        self._chores.add(self.remove, watches)

    def _for_each_on(self, node: str, action: Callable[[Watch], None]) -> None:
        def unless_removed(watch: Watch) -> None:
            if watch.number in self._by_number:
                action(watch)

        watches = chain(self._by_node.get(node, ()), self._by_node.get(EVERY_NODE, ()))
        self._chores.add(unless_removed, watches)

    def node_changed(self, node: str) -> None:
        self._for_each_on(node, partial(self._refresh, self._look_at(node)))

    def interrupt(self, node: str) -> None:
        self._for_each_on(node, lambda watch: watch.interrupt(node))

    def _look_at(self, node: str) -> _Sight:
        state = self._network.state(node)
        member = self._network.membership.get(node) if state in ALIVE else None
        return _Sight(node, state, member.ident if member else None)

    def _refresh(self, sight: _Sight, watch: Watch) -> None:
        network, (node, state, life) = self._network, sight
        still_alive = life and network.state(node) in ALIVE  # if not, another sight follows
        if watch.name and not life:
            self._unfollow(watch)
            if watch.blunt:
                watch.tell(watch.target, None)  # the watch on its node has the news
            else:
                watch.report(watch.target, None)
        elif watch.name:
            if still_alive and (watch.conversation is None or watch.conversation.fate):
                self._follow(watch, network.conversation(node))
        elif watch.blunt and state in ("lost", "left"):
            watch.report(node, None, state, again=True)
        else:
            watch.report(node, life, "left" if state == "left" else "lost")
            in_touch = node == watch.node or node in network.contacts
            if still_alive and in_touch and node != network.name:
                network.failover(network.contacts.link(node)).watch()

    def _follow(self, watch: Watch, conversation: Conversation) -> None:
        watch.conversation = conversation
        self._followed[conversation] += 1
        conversation.parties[self] = partial(self._begin_again, conversation)
        conversation.call(Call.WATCH, watch.number, watch.name, watch.watcher, watch.blunt)

    def _unfollow(self, watch: Watch) -> None:
        conversation, watch.conversation = watch.conversation, None
        if conversation is not None and not conversation.fate:
            conversation.call(Call.UNWATCH, watch.number)
            self._followed[conversation] -= 1
            if not self._followed[conversation]:
                del self._followed[conversation], conversation.parties[self]

    def _begin_again(self, conversation: Conversation, error: errors.DeliveryError) -> None:
        del self._followed[conversation]
        refresh = partial(self._refresh, self._look_at(conversation.node))

        def begin_again(watch: Watch) -> None:
            if watch.conversation is conversation:
                refresh(watch)

        self._for_each_on(conversation.node, begin_again)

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
            subscriber.tell(self._lives[name], "lost", {})

    def client_went(self, name: str, cleanly: bool) -> None:
        del self._lives[name]
        if not (cleanly or address.is_generated(name)):
            self._died[name] = None
            if len(self._died) > limits.DEAD_NAMES:
                self._died.popitem(last=False)
        mail = self._mail_from(name) if name in self._by_name else {}
        for subscriber in list(self._by_name.get(name, ())):
            subscriber.tell(None, "left" if cleanly else "lost", mail)

    def _mail_from(self, name: str) -> _Mail:
        mail: dict[tuple[str, str], list[Outflow]] = {}
        for flow in self._flows.from_client(name):
            mail.setdefault((flow.key.node, flow.key.name), []).append(flow)
        return mail

    def subscribe(
        self, conversation: Conversation, number: Natural, name: str, watcher: str, blunt: bool
    ) -> None:
        subscribers = self._subscribers.setdefault(conversation, {})
        if number in subscribers:
            raise MalformedFrame("a watch was begun twice")
        subscriber = subscribers[number] = _Subscriber(conversation, number, name, watcher, blunt)
        self._by_name.setdefault(name, {})[subscriber] = None
        conversation.parties[_Subscriber] = partial(self._unsubscribe_all, conversation)
        gone = "left" if blunt and name not in self._died else "lost"
        life = self._lives.get(name)
        subscriber.tell(life, gone, {} if life else self._mail_from(name))
        if subscriber.held:  # the watcher has to get out of `watch` to make room for that mail
            conversation.call(Call.WATCHING, number)

    def unsubscribe(self, conversation: Conversation, number: Natural) -> None:
        subscribers = self._subscribers.get(conversation, {})
        if number not in subscribers:
            raise MalformedFrame("it ends a watch that it has not begun")
        self._unlist(subscribers.pop(number))
        if not subscribers:
            del self._subscribers[conversation], conversation.parties[_Subscriber]

    def _unsubscribe_all(self, conversation: Conversation, error: errors.DeliveryError) -> None:
        self._chores.add(self._unlist, self._subscribers.pop(conversation).values())

    def _unlist(self, subscriber: _Subscriber) -> None:
        del self._by_name[subscriber.name][subscriber]
        if not self._by_name[subscriber.name]:
            del self._by_name[subscriber.name]


def _tell_nobody(target: str, kind: str | None) -> None:
    """For a watch whose client has gone."""
