"""What this node knows of each group's regroup, and what it answers when it no longer does.

Tickets only grow. So one number, the highest ticket in a record that was dropped, tells a roster
that is new to this node from one on which it may have voted.
"""

from collections.abc import Callable

from rml import errors, limits
from rml.protocol.groups.group import Group, Seat
from rml.protocol.groups.regrouping.ballots import Acceptor
from rml.protocol.groups.regrouping.succession import Succession
from rml.protocol.groups.roster import Departure, Roster, hand_to
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.links.votes import Ballot, Decree
from rml.protocol.shapes import Natural


class Successions:
    def __init__(self, network: Network, is_unseated: Callable[[int], bool]) -> None:
        """`is_unseated` takes a ticket."""
        self._network = network
        self._is_unseated = is_unseated
        self._open: dict[int, Succession] = {}  # groups with members here, and no known successor
        self._deserted: dict[int, Acceptor] = {}  # likewise, but their members here have gone
        self._successors: dict[int, Roster] = {}  # of open groups, by their predecessors
        self._heirs: dict[Seat, Seat] = {}  # each with the seat that it is to succeed
        self._forgotten = 0

    # From this node.

    def add(self, group: Group, ranks: dict[Seat, int], tickets: list[int]) -> None:
        """The roster has come, maybe not for the first time. `tickets` are all ours in it."""
        roster = group.roster
        for seat in ranks:
            self._heirs.pop(seat, None)
        if roster.predecessor is not None:
            self._conclude(roster.predecessor)
        if roster.number in self._open or roster.number in self._deserted or not tickets:
            return
        acceptor = Acceptor(min(tickets))
        if ranks:  # a seat is taken only once
            self._open[roster.number] = Succession(self._network, group, ranks, acceptor)
            if roster.predecessor is not None:
                self._successors[roster.predecessor] = roster
        elif acceptor.ticket > self._forgotten:
            self._desert(roster.number, acceptor)

    def _of(self, seat: Seat) -> Succession | None:
        succession = self._open.get(seat.groups[0].number) if seat.groups else None
        return succession if succession and seat in succession.ranks else None

    def wish(self, seat: Seat, heir: Seat, min_size: int, patience: float | None) -> None:
        if succession := self._of(seat):
            self._heirs[heir] = seat
            succession.wish(seat, heir, min_size, patience)
        else:
            heir.refuse(_left_out(seat.name))

    def leave(self, seat: Seat) -> None:
        if (former := self._heirs.pop(seat, None)) and (succession := self._of(former)):
            succession.withdraw(former, seat)
        if succession := self._of(seat):
            succession.leave(seat)
            if not succession.ranks:
                self._close(succession, decided=False)
                self._desert(succession.group.number, succession.acceptor)

    def node_changed(self, node: str) -> None:
        for coordinator in [each.coordinator for each in self._open.values() if each.coordinator]:
            coordinator.node_changed(node)

    def joiners_changed(self, number: int) -> None:
        if (succession := self._open.get(number)) and succession.coordinator:
            succession.coordinator.consider()

    def _close(self, succession: Succession, decided: bool) -> None:
        group = succession.group
        del self._open[group.number]
        if group.roster.predecessor is not None:
            self._successors.pop(group.roster.predecessor, None)
        succession.end(decided, _left_out(group.name))

    def _desert(self, number: int, acceptor: Acceptor) -> None:
        self._deserted[number] = acceptor
        if len(self._deserted) > limits.DESERTED_GROUPS:
            self._forget(self._deserted.pop(next(iter(self._deserted))))

    def _forget(self, acceptor: Acceptor) -> None:
        self._forgotten = max(self._forgotten, acceptor.ticket)

    def _conclude(self, number: int) -> None:
        if succession := self._open.get(number):
            self._close(succession, decided=True)
            self._forget(succession.acceptor)
            if succession.group.departure is None:
                succession.group.depart(Departure(0, "the others have regrouped"))
        elif number in self._deserted:
            self._forget(self._deserted.pop(number))

    # From other nodes.

    def _find(
        self, conversation: Conversation, number: int, departure: Departure | None = None
    ) -> Succession | None:
        """One who asks about a group that has a successor is told so, ahead of the answer."""
        if (succession := self._open.get(number)) and departure is not None:
            succession.group.depart(departure)  # the tree may be in pieces
        if (roster := self._successors.get(number)) and conversation.node in roster.nodes:
            hand_to(conversation, roster, self._open[roster.number].group.departure)
        elif roster:
            conversation.call(Call.SUPERSEDED, number)
        return succession

    def urge(
        self,
        conversation: Conversation,
        respond: Respond,
        number: Natural,
        departure: Departure | None,
    ) -> None:
        """Answers True once there is a successor, and False if this node will not see to it."""
        if succession := self._find(conversation, number, departure):
            succession.urge(conversation.node, respond)
        else:
            respond(False)

    def canvass(
        self,
        conversation: Conversation,
        respond: Respond,
        number: Natural,
        tickets: list[Natural],
        seen: Natural,
        departure: Departure | None,
    ) -> None:
        """Without a standing, it answers whether the roster would be news here."""
        if succession := self._find(conversation, number, departure):
            succession.canvass(conversation.node, respond, seen)
        elif number in self._deserted:
            respond(self._deserted[number].standing())
        else:
            unseated = any(map(self._is_unseated, tickets))
            respond(unseated or min(tickets, default=0) > self._forgotten)

    def vote(
        self,
        conversation: Conversation,
        respond: Respond,
        number: Natural,
        ballot: Ballot,
        decree: Decree | None,
    ) -> None:
        if succession := self._find(conversation, number):
            respond(succession.acceptor.vote(ballot, decree, list(succession.ranks.values())))
        elif number in self._deserted:
            respond(self._deserted[number].vote(ballot, decree, []))
        else:
            respond(None)

    def struck(self, conversation: Conversation, number: Natural, ranks: list[Natural]) -> None:
        if number in self._open:
            self._open[number].strike(ranks)

    def superseded(self, conversation: Conversation, number: Natural) -> None:
        self._conclude(number)


def _left_out(name: str) -> Exception:
    return errors.PeerLost(
        f"group {name!r} has gone on without this member, which came too late or was out of "
        "reach; `join` it again"
    )
