"""One node's part in a group's regroup, for as long as it has members in that group.

The coordinator is the first node of the roster that has living members and can be reached. A node
with a caller *urges* an earlier one to see to it: its parent in the tree, or else the nearest that
is willing. That one does the same, so finding the coordinator costs each node about one request.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, islice
from math import inf
from typing import NamedTuple

from rml import errors, limits
from rml.formats import radix
from rml.protocol.groups.group import Group, Seat
from rml.protocol.groups.regrouping.ballots import Acceptor
from rml.protocol.groups.regrouping.coordinator import Coordinator
from rml.protocol.groups.roster import reach
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.links.votes import Standing
from rml.protocol.timers import Alarm

ROSTER_DUE = 1 / 50  # of the peer time-out, after hearing that there is one; then we ask for it


class _Wish(NamedTuple):
    heir: Seat  # in the successor
    min_size: int
    since: float
    deadline: float


class Succession:
    def __init__(
        self, network: Network, group: Group, ranks: dict[Seat, int], acceptor: Acceptor
    ) -> None:
        self.group = group
        self.ranks = ranks  # of the living members here
        self.acceptor = acceptor
        self.coordinator: Coordinator | None = None
        self._network = network
        self._place = group.roster.nodes.index(network.name)
        self._struck: set[int] = set()  # here, and on the nodes that have told us
        self._wishes: dict[Seat, _Wish] = {}
        self._version = 1
        self._canvassers: dict[str, Respond] = {}  # by node; they wait for the next version
        self._urgers: dict[str, Respond] = {}  # they wait for the outcome
        self._under_way = self._over = False
        self._again = Alarm(network.timers, self._seek_afresh)

    # This node's members.

    def wish(self, seat: Seat, heir: Seat, min_size: int, patience: float | None) -> None:
        """A repeated call changes the terms. Its patience counts from the first."""
        since = self._wishes[seat].since if seat in self._wishes else self._network.timers.now
        deadline = inf if patience is None else since + patience
        self._wishes[seat] = _Wish(heir, min_size, since, deadline)
        self._changed()
        self._begin()

    def withdraw(self, seat: Seat, heir: Seat) -> None:
        if seat in self._wishes and self._wishes[seat].heir is heir:
            del self._wishes[seat]
            self._changed()

    def leave(self, seat: Seat) -> None:
        rank = self.ranks.pop(seat)
        if wish := self._wishes.pop(seat, None):
            wish.heir.refuse(errors.PeerLost("this member has left the group"))
        news = [] if self.acceptor.has_voted else [rank]
        self._struck.update(news)
        # They vouch for it if this daemon goes too. What we hold for others, we hand on.
        if news := (news if self.ranks else list(self._struck)):
            for conversation in self._witnesses():
                conversation.call(Call.STRUCK, self.group.number, news)
        self._changed()

    def _witnesses(self) -> dict[Conversation, None]:
        """All of a small group. Of a large one, our neighbours and the likely coordinators."""
        network, roster = self._network, self.group.roster
        places = self._inhabited(
            place for place in range(len(roster.nodes)) if place != self._place
        )
        ways = (reach(network, roster, place) for place in places)
        most = limits.ALL_WITNESSES if len(roster.nodes) <= limits.ALL_WITNESSES else 2
        chosen = islice((way for way in ways if isinstance(way, Conversation)), most)
        return self.group.neighbours | dict.fromkeys(chosen)

    def _inhabited(self, places: Iterable[int]) -> Iterator[int]:
        """As far as we know."""
        return (
            each for each in places if not (self._struck and self._everyone[each] <= self._struck)
        )

    @cached_property
    def _everyone(self) -> list[set[int]]:
        return self.group.roster.ranks_by_place()

    def strike(self, ranks: Iterable[int]) -> None:
        size, known = len(self.group.roster.members), len(self._struck)
        self._struck.update(rank for rank in ranks if rank < size)
        if len(self._struck) > known:
            self._changed()

    # What a coordinator asks.

    def canvass(self, node: str, respond: Respond, seen: int) -> None:
        if former := self._canvassers.pop(node, None):
            former(self._standing())
        if seen == self._version:
            self._canvassers[node] = respond
        else:
            respond(self._standing())

    def _standing(self) -> Standing:
        wishes = self._wishes.values()
        left = min((wish.deadline for wish in wishes), default=inf) - self._network.timers.now
        return self.acceptor.standing()._replace(
            version=self._version,
            living=list(self.ranks.values()),
            called=[(self.ranks[seat], wish.heir.ticket) for seat, wish in self._wishes.items()],
            min_size=max((wish.min_size for wish in wishes), default=0),
            patience=None if left == inf else max(left, 0.0),
            struck=list(self._struck),
        )

    def _changed(self) -> None:
        self._version += 1
        while self._canvassers:
            self._canvassers.popitem()[1](self._standing())

    # Finding the coordinator.

    def urge(self, node: str, respond: Respond) -> None:
        if former := self._urgers.get(node):
            former(False)
        self._urgers[node] = respond
        self._begin()

    def _begin(self) -> None:
        if not self._under_way:
            self._under_way = True
            self._seek_afresh()

    def _seek_afresh(self, first: int | None = None) -> None:
        self.coordinator = None
        likely = (place for place in (first, radix.parent(self._place)) if place is not None)
        self._seek(self._inhabited(chain(likely, reversed(range(self._place)))))

    def _seek(self, places: Iterator[int]) -> None:
        network, group = self._network, self.group
        for place in places:
            if isinstance(conversation := reach(network, group.roster, place), Conversation):
                answered = partial(self._urged, places, conversation)
                conversation.request(answered, Call.URGE, group.number, group.departure)
                return
        self.coordinator = Coordinator(network, group, self.acceptor, self._seek_afresh, self._fail)
        self.coordinator.start(self._struck)

    def _urged(
        self, places: Iterator[int], conversation: Conversation, decided: bool | Exception
    ) -> None:
        if self._over:
            return
        if conversation.fate:
            self._seek_afresh()
        elif isinstance(decided, Exception):
            self._fail(decided)
        elif decided:
            self._again.within(ROSTER_DUE * self._network.peer_timeout)
        else:
            self._seek(places)

    # The end.

    def _fail(self, error: Exception) -> None:
        """Members may try again, as the partition may heal."""
        self.coordinator, self._under_way = None, False
        self._answer_all(error, error)

    def end(self, decided: bool, error: Exception) -> None:
        """The error is for the callers that have not been seated."""
        self._over = True
        self._again.cancel()
        if self.coordinator is not None:
            self.coordinator.stop()
            self.coordinator = None
        self._answer_all(decided, error)

    def _answer_all(self, urgers: bool | Exception, callers: Exception) -> None:
        while self._wishes:
            self._wishes.popitem()[1].heir.refuse(callers)
        while self._urgers:
            self._urgers.popitem()[1](urgers)
        self._changed()
