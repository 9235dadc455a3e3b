"""A node's topics, put together: its subscriptions, their listings, and the trees to them."""

from collections.abc import Callable
from itertools import count, islice
from math import inf
from typing import Any

from rml import address, errors, limits
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.listings import TOPIC, Key
from rml.protocol.links.network import Network
from rml.protocol.links.publications import Claim, Seat
from rml.protocol.mailboxes.store import Bounds
from rml.protocol.services.directory import Directory, Done
from rml.protocol.timers import nothing
from rml.protocol.topics.audiences import Audiences
from rml.protocol.topics.branches import Branch, Branches
from rml.protocol.topics.forks import Forks
from rml.protocol.topics.items import Room
from rml.protocol.topics.publishers import Origin, Publisher
from rml.protocol.topics.subscriptions import Interest, Subscriber, Subscription, Tap


class Topics:
    def __init__(self, network: Network, directory: Directory, bounds: Bounds) -> None:
        self.largest = min(bounds.message, bounds.daemon)  # of a value
        self._network, self._directory, self._share = network, directory, bounds.mailbox
        self.room = Room(network.timers, bounds.daemon)
        self._origin = Origin(self.room)
        self._forks = Forks()
        self._audiences = Audiences(network, self._forks, self._origin)
        self._branches = Branches(network, self._forks, self.room)
        self._subscriptions: dict[Subscription, Interest] = {}
        self._tickets = count(1)
        self._origins: dict[str, tuple[bytes, dict[Interest, None]]] = {}  # its ident, who taps it
        self._joined_at = inf
        self._has_asked = False  # whether the directory is current
        directory.listeners[TOPIC] = self._listed
        self.handlers: dict[int, Callable[..., None]] = {
            Call.PLANT: self.plant,
            Call.FELL: self.fell,
            Call.PUBLISH: self._branches.publish,
            Call.MARK: self._branches.mark,
            Call.REACHED: self._forks.reached,
            Call.BROKEN: self.broken,
        }

    # This node's clients.

    def add_publisher(self, name: str, tell: Callable[[int], None]) -> Publisher:
        publisher = Publisher(self._origin, f"{self._network.name}/{name}", tell)
        if self._is_new():
            self._directory.when_current(publisher.open)
        else:  # a parent that is silent now need not hold it up
            publisher.open()
        return publisher

    def _is_new(self) -> bool:
        """Later its neighbours have told it all, or have been lost and replaced."""
        return self._network.timers.now < self._joined_at + 2 * self._network.peer_timeout

    def remove_publisher(self, publisher: Publisher) -> None:
        publisher.end()
        if not self._origin.publishers:
            self._audiences.trees.stir_planted()

    def settled(self) -> bool:
        """No message is still kept for another node, not even for a silent one."""
        audiences = self._origin.audiences.values()
        cohorts = (cohort for audience in audiences for cohort in audience.cohorts)
        return not any(item.count for cohort in cohorts for item in cohort.items())

    def subscribe(
        self, subscriber: Subscriber, pattern: str, keep: int, done: Done
    ) -> Subscription:
        if len(self._subscriptions) >= limits.NODE_SUBSCRIPTIONS:
            raise errors.Error(
                f"node {self._network.name} has its limit of "
                f"{limits.NODE_SUBSCRIPTIONS} subscriptions"
            )
        interest = self._interest(pattern)
        if interest is None:
            ticket = self._network.membership.me.ident + next(self._tickets).to_bytes(8, "little")
            self._directory.put(Key(TOPIC, pattern, ""), ticket)
            interest = self._origin.audience(pattern).here = Interest(pattern, ticket)
        subscription = Subscription(self.room, subscriber, pattern, keep, self._share)
        self._subscriptions[subscription], interest.subscriptions[subscription] = interest, None
        for tap in interest.taps.values():
            tap.greet(subscription)
        for item in self._origin.retained(pattern):
            subscription.add(item)
        self._directory.when_spread(done)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        interest = self._subscriptions.pop(subscription)
        del interest.subscriptions[subscription]
        subscription.close()
        for tap in interest.taps.values():
            tap.part_from(subscription)
        if not interest.subscriptions:
            for origin in list(interest.taps):
                self._untap(interest, origin)
            self._directory.remove(Key(TOPIC, interest.pattern, ""))
            audience = self._origin.audiences[interest.pattern]
            audience.here = None
            self._origin.tidy(audience)

    def _interest(self, pattern: str) -> Interest | None:
        audience = self._origin.audiences.get(pattern)
        return None if audience is None else audience.here

    def _untap(self, interest: Interest, origin: str) -> None:
        interest.taps.pop(origin).forget_all()
        del self._origins[origin][1][interest]

    # Other nodes.

    def plant(
        self,
        conversation: Conversation,
        tree: bytes,
        origin: str,
        ident: bytes,
        afresh: bool,
        seats: list[Seat],
    ) -> None:
        """The first seat is this node's. With `afresh`, all that is retained will come."""
        me, nodes = self._network.name, [seat.node for seat in seats]
        proper = all(map(address.is_name, nodes)) and len({origin, *nodes}) > len(nodes)
        taken = tree in self._forks or tree.startswith(self._network.membership.me.ident)
        if nodes[:1] != [me] or not proper or taken:
            raise MalformedFrame("a tree is planted wrongly")
        self._origin_changed(origin)
        branches = self._branches.by_tree
        if not self._is_alive(origin, ident) or len(branches) >= limits.TOPIC_TREES:
            conversation.call(Call.BROKEN, tree, me)
            return
        self._origins.setdefault(origin, (ident, {}))
        taps = {c.pattern: tap for c in seats[0].claims if (tap := self._tap(origin, c))}
        if not afresh and any(tap.stale for tap in taps.values()):
            conversation.call(Call.BROKEN, tree, None)
            return
        for tap in taps.values():
            tap.stale = False
        branch = Branch(self._branches, conversation, tree, origin, ident)
        branch.taps = taps
        branch.fork.plant(origin, ident, afresh, seats[1:])

    def _tap(self, origin: str, claim: Claim) -> Tap | None:
        """None if the listing has ended, and the origin has yet to hear of that."""
        interest = self._interest(claim.pattern)
        if interest is None or interest.ticket != claim.ticket:
            return None
        if origin not in interest.taps:
            interest.taps[origin] = Tap(self.room, interest, claim.since)
            self._origins[origin][1][interest] = None
        return interest.taps[origin]

    def fell(self, conversation: Conversation, tree: bytes) -> None:
        branch = self._branches.by_tree.get(tree)
        if branch is not None and branch.parent is conversation:
            branch.fell()

    def broken(self, conversation: Conversation, tree: bytes, culprit: str | None) -> None:
        """The tree has broken at that node; with None, one lacks what is retained."""
        fork = self._forks.get(tree)
        if fork is not None and conversation in fork.edges:
            fork.broken(culprit)

    def _listed(self, pattern: str, address: str, ticket: bytes | None, fate: str) -> None:
        self._audiences.listed(pattern, address, ticket)
        if not self._has_asked and self._is_new():  # now, so that the first publisher need not
            self._has_asked = True
            self._directory.when_current(nothing)

    def node_changed(self, node: str) -> None:
        if node != self._network.name and self._network.state(node) in ALIVE:
            self._joined_at = min(self._joined_at, self._network.timers.now)
        self._audiences.node_changed(node)
        self._origin_changed(node)

    def _is_alive(self, node: str, ident: bytes) -> bool:
        member = self._network.membership.get(node)
        return member is not None and member.ident == ident and self._network.state(node) in ALIVE

    def _origin_changed(self, node: str) -> None:
        """One that is lost may return, so its numbers are kept."""
        if node not in self._origins or self._is_alive(node, self._origins[node][0]):
            return
        (ident, interests), member = self._origins[node], self._network.membership.get(node)
        for branch in [each for each in self._branches.by_tree.values() if each.origin == node]:
            branch.break_off(self._network.name)
        self._branches.assemblies.end_all_of(ident)
        if member and member.ident == ident and self._network.state(node) != "left":
            for interest in interests:
                interest.taps[node].lose_origin()
            return
        for interest in list(interests):
            self._untap(interest, node)
        del self._origins[node]

    def summary(self) -> dict[str, Any]:
        listed = islice(self._subscriptions, limits.LISTED_SUBSCRIPTIONS)
        return {
            "published": self._origin.published,
            "bytes": self.room.used,
            "retained_bytes": self.room.retained,
            "trees": len(self._forks),
            "subscription_count": len(self._subscriptions),
            "subscriptions": [
                {
                    "client": each.subscriber.name,
                    "topic": each.pattern,
                    "keep": each.keep,
                    "arrived": each.head,
                    "lost": each.lost,
                    "bytes": each.backlog,
                }
                for each in listed
            ],
        }
