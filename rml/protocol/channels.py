"""Channels, as the daemons see them. They introduce the two ends, pass their few words, and tell
each of the other's fate. No message comes this way.

- The end with the lower address is the host. The other, its guest, knocks at the host's daemon,
  which pairs them in the order of coming and names the cards: of those that work, the pair
  that is nearest to the two clients' cores.
- The guest's number for its end is the ticket by which both daemons know the channel.
- A channel ends with its conversation, with the link that is pinned to its provider, and with its
  card.
"""

import random
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Protocol

from rml import address, errors, limits
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.failover import GIVE_UP
from rml.protocol.links.network import Network
from rml.protocol.links.paths import Path
from rml.protocol.shapes import Failure, Natural
from rml.protocol.timers import Alarm
from rml.protocol.watches import Watch, Watches

# The messages that an end has sent, those that have reached it, and how it has left.
Tally = tuple[Natural, Natural, Natural]
_Pair = tuple[str, str, str, int]  # an end's name, its peer's node and name, and their group
Nearness = dict[str, float]  # by card: the share of a client's cores that are near it

_FIRST_LOOK = 0.001  # seconds, at cards that have been asked whether they work


class Owner(Protocol):
    """The client at one end."""

    def introduced(self, end: "End", guest: Any) -> None:
        """`guest` owns the other end, if this is the host and both are here. It may refuse."""

    def told(self, words: bytes) -> None: ...
    def asked(self) -> None: ...
    def ended(self, error: Exception, tally: Tally | None) -> None: ...
    def is_stopped(self) -> bool: ...
    def nearness(self) -> Nearness: ...


@dataclass(eq=False)
class End:
    name: str
    node: str  # the peer's
    peer: str
    owner: Owner
    hosts: bool
    group: int  # that it serves, or 0
    conversation: Conversation | None = None  # None while its node has yet to join
    ticket: int | None = None
    watch: Watch | None = None  # on the peer, until they are introduced
    introduced: bool = False
    guest_nearness: Nearness = field(default_factory=dict)
    card: str | None = None  # None within a node
    sealed: bool = False
    pinned: Conversation | None = None
    asked: bool = False  # for a sign of life, and has not given it
    seen_stopped: int = 0  # checks in a row

    @property
    def pair(self) -> _Pair:
        return self.name, self.node, self.peer, self.group

    @property
    def peer_address(self) -> str:
        return f"{self.node}/{self.peer}"


class Channels:
    def __init__(self, network: Network, watches: Watches) -> None:
        self.ends: dict[End, None] = {}
        self._network = network
        self._watches = watches
        self._tickets = count(1)
        self._early: dict[str, dict[End, None]] = {}  # by the node that has yet to join
        self._hosts: dict[_Pair, dict[End, None]] = {}  # that have no guest
        self._knocks: dict[_Pair, dict[int, Nearness]] = {}  # the tickets that have no host
        self._knocked: dict[tuple[Conversation, int], _Pair] = {}
        self._by_ticket: dict[tuple[Conversation, int, bool], End] = {}  # and whether it hosts

    # What a client does.

    def open(self, name: str, node: str, peer: str, owner: Owner, group: int = 0) -> End:
        """The owner hears nothing before `approach`."""
        end = End(name, node, peer, owner, (self._network.name, name) < (node, peer), group)
        self.ends[end] = None
        return end

    def approach(self, end: End) -> None:
        if self._network.state(end.node) == "expected":
            self._early.setdefault(end.node, {})[end] = None
            return
        try:
            end.conversation = conversation = self._network.conversation(end.node)
        except errors.DeliveryError as error:
            self._fail(end, error)
            return
        conversation.parties[end] = partial(self._fail, end)
        end.watch = self._watches.add(end.name, end.peer_address, partial(self._seen, end), True)
        if end.hosts:
            self._hosts.setdefault(end.pair, {})[end] = None
            self._match(conversation, end.pair)
        else:
            end.ticket = next(self._tickets)
            self._by_ticket[conversation, end.ticket, False] = end
            nearness = end.owner.nearness()
            conversation.call(Call.KNOCK, end.ticket, end.name, end.peer, end.group, nearness)

    def say(self, end: End, words: bytes) -> None:
        end.asked = False
        self._call(end, Call.SAID, words)

    def check(self, end: End) -> None:
        """Its owner waits, and has heard nothing for a while."""
        self._call(end, Call.CHECK)

    def close(self, end: End, fate: str, tally: Tally | None = None) -> None:
        own = f"{self._network.name}/{end.name}"
        self._leave(end, errors.PeerLost(f"the client {own} {fate}", own), tally)

    def break_off(self, end: End, why: str) -> None:
        own = f"{self._network.name}/{end.name}"
        self._leave(end, errors.DeliveryError(f"the client {own} gave up: {why}", own), None)

    # The introduction.

    def node_changed(self, node: str) -> None:
        for end in self._early.pop(node, ()):
            self.approach(end)

    def _seen(self, end: End, target: str, kind: str | None) -> None:
        """As for a receive that names the peer."""
        if kind == "lost" or (kind == "left" and address.is_generated(end.peer)):
            fate = "is lost" if kind == "lost" else "has left"
            self._fail(end, errors.PeerLost(f"the client {target} {fate}", target))

    def knock(
        self,
        conversation: Conversation,
        ticket: Natural,
        guest: str,
        host: str,
        group: Natural,
        nearness: Nearness,
    ) -> None:
        if (conversation, ticket) in self._knocked or self._end(conversation, ticket, True):
            raise MalformedFrame("a channel was opened twice")
        pair = self._knocked[conversation, ticket] = host, conversation.node, guest, group
        self._knocks.setdefault(pair, {})[ticket] = nearness
        conversation.parties[self, ticket] = lambda _: self._forget_knock(conversation, ticket)
        self._match(conversation, pair)

    def _forget_knock(self, conversation: Conversation, ticket: int) -> None:
        _discard(self._knocks, self._knocked.pop((conversation, ticket)), ticket)
        conversation.parties.pop((self, ticket), None)

    def _match(self, conversation: Conversation, pair: _Pair) -> None:
        if pair in self._hosts and pair in self._knocks:
            end, ticket = next(iter(self._hosts[pair])), next(iter(self._knocks[pair]))
            end.guest_nearness = self._knocks[pair][ticket]
            _discard(self._hosts, pair, end)
            self._forget_knock(conversation, ticket)
            end.ticket, self._by_ticket[conversation, ticket, True] = ticket, end
            conversation.request(partial(self._settle, end, conversation, ticket), Call.PING)

    def _settle(self, end: End, conversation: Conversation, ticket: int, answer: object) -> None:
        """An answer has come, so the conversation has a path."""
        if end not in self.ends or conversation.fate:
            return
        path = conversation.path
        if path is not None and path.via:
            text = (
                f"nodes {self._network.name} and {end.node} reach each other only through "
                f"{path.via}, and a channel has no relay; use mail"
            )
            self._fail(end, errors.DeliveryError(text, end.peer_address))
        elif path is not None:
            self._network.ask_cards(end.node)
            self._choose_card(end, conversation, self._network.timers.now)
        elif guest := self._end(conversation, ticket, False):  # or its last word is under way
            self._introduce(end, None, guest.owner)

    def _choose_card(self, end: End, conversation: Conversation, asked_at: float) -> None:
        """Once each has answered or failed."""
        if end not in self.ends or conversation.path is None:
            return
        timers = self._network.timers
        rails = conversation.spread.rails if conversation.spread else []
        if any(rail.heard_at < asked_at and not rail.failed for rail in rails):
            again = partial(self._choose_card, end, conversation, asked_at)
            Alarm(timers, again).within(max((timers.now - asked_at) / 4, _FIRST_LOOK))
            return
        own = end.owner.nearness()

        def merit(path: Path) -> tuple[float, int]:
            """Among equals a client keeps to one card, and so to one endpoint."""
            near = own.get(path.card, 0) + end.guest_nearness.get(path.far_card, 0)
            return near, random.Random(f"{end.name} {path.card}").getrandbits(32)

        path = max((rail.path for rail in rails if rail.up), key=merit, default=conversation.path)
        self._introduce(end, path.card, None)

    def introduced(self, conversation: Conversation, ticket: Natural, card: str | None) -> None:
        if end := self._end(conversation, ticket, False):
            local = conversation is self._network.loopback
            cards = [None] if local else self._network.contacts.peer(end.node).cards
            if end.introduced or card not in cards:
                raise MalformedFrame("a channel was introduced wrongly")
            self._introduce(end, card, None)

    def _introduce(self, end: End, card: str | None, guest: Owner | None) -> None:
        self._unwatch(end)
        end.introduced, end.card = True, card
        try:
            far_card = None if card is None else self._pin(end, card)
            end.owner.introduced(end, guest)
        except errors.Error as error:
            self._fail(end, error)
            return
        if end.hosts and end.conversation is not None:
            end.conversation.call(Call.INTRODUCED, end.ticket, far_card)

    def _pin(self, end: End, card: str) -> str:
        """The daemons go on trying the channel's provider, also if mail moves to another.

        Gives the card at the other end."""
        contacts = self._network.contacts
        provider, peer = contacts.carriers[card].name, contacts.peer(end.node)
        end.pinned = self._network.conversation(end.node, [provider])
        end.sealed = provider not in peer.clear_on
        end.pinned.parties[end] = partial(self._path_broke, end)
        end.pinned.request(partial(self._mind_card, end), Call.PING)
        return peer.cards[card]

    def _mind_card(self, end: End, answer: object = None) -> None:
        """Its link outlives a card, if there are others. The channel does not."""
        if end not in self.ends or end.pinned is None or end.pinned.spread is None:
            return
        timers, timeout = self._network.timers, self._network.peer_timeout
        for rail in end.pinned.spread.rails:
            if rail.path.card == end.card:
                left = rail.heard_at + timeout * GIVE_UP - timers.now
                if rail.failed and left <= 0:
                    text = f"node {end.node} no longer answers over {rail.path}, the channel's card"
                    self._fail(end, errors.DeliveryError(text, end.peer_address))
                else:
                    Alarm(timers, partial(self._mind_card, end)).within(max(left, timeout / 20))

    def _path_broke(self, end: End, error: Exception) -> None:
        link = self._network.contacts.default_link(end.node)
        if link is not None and link.problem is None and self._network.state(end.node) == "up":
            text = f"{end.card} no longer joins nodes {self._network.name} and {end.node}"
            error = errors.DeliveryError(text, end.peer_address)
        self._fail(end, error)

    # What the other end's daemon says.

    def said(self, conversation: Conversation, ticket: Natural, host: bool, words: bytes) -> None:
        if end := self._end(conversation, ticket, host):
            end.owner.told(words)

    def checked(self, conversation: Conversation, ticket: Natural, host: bool) -> None:
        if not (end := self._end(conversation, ticket, host)):
            return
        end.seen_stopped = end.seen_stopped + 1 if end.owner.is_stopped() else 0
        if end.seen_stopped >= limits.CHANNEL_CHECKS:
            own = f"{self._network.name}/{end.name}"
            self._fail(end, errors.PeerLost(f"the client {own} was stopped for too long", own))
        elif end.card is not None and not end.asked:
            end.asked = True
            end.owner.asked()

    def ended(
        self,
        conversation: Conversation,
        ticket: Natural,
        host: bool,
        why: Failure,
        tally: Tally | None,
    ) -> None:
        if end := self._end(conversation, ticket, host):
            self._forget(end)
            end.owner.ended(errors.from_wire(why), tally)
        elif host and (conversation, ticket) in self._knocked:
            self._forget_knock(conversation, ticket)

    def _end(self, conversation: Conversation, ticket: int, hosts: bool) -> End | None:
        return self._by_ticket.get((conversation, ticket, hosts))

    def _call(self, end: End, call: Call, *fields: Any) -> None:
        if end in self.ends and end.conversation is not None and end.ticket is not None:
            end.conversation.call(call, end.ticket, not end.hosts, *fields)

    # The end.

    def _fail(self, end: End, error: Exception) -> None:
        """Both ends are told."""
        if end in self.ends:
            self._leave(end, error, None)
            end.owner.ended(error, None)

    def _leave(self, end: End, error: Exception, tally: Tally | None) -> None:
        if end in self.ends:
            self._call(end, Call.ENDED, errors.to_wire(error), tally)
            self._forget(end)

    def _forget(self, end: End) -> None:
        del self.ends[end]
        self._unwatch(end)
        _discard(self._early, end.node, end)
        _discard(self._hosts, end.pair, end)
        for conversation in filter(None, (end.conversation, end.pinned)):
            conversation.parties.pop(end, None)
        if end.conversation is not None and end.ticket is not None:
            del self._by_ticket[end.conversation, end.ticket, end.hosts]

    def _unwatch(self, end: End) -> None:
        watch, end.watch = end.watch, None
        if watch is not None:
            self._watches.remove(watch)


def _discard(groups: dict[Any, dict[Any, Any]], key: object, member: object) -> None:
    if key in groups:
        groups[key].pop(member, None)
        if not groups[key]:
            del groups[key]
