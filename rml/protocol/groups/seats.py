"""This node's seats in groups, and telling them when a member has gone.

Collectives run in the clients. A member's departure travels along the group's tree of nodes,
with the number of collectives that it had finished: those can still complete, and all later ones
fail. A conversation with a neighbour that ends may have lost mail, so it fails them all, unless
that neighbour had bowed out: its members had gone, and all their mail was stored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, count
from typing import Any

from rml import errors, limits
from rml.formats import radix, records, tallies
from rml.formats.notes import Notice
from rml.protocol.flows.outflow import Outflow
from rml.protocol.flows.table import FlowTable
from rml.protocol.groups.inquiries import RollCall, after_mail
from rml.protocol.groups.rendezvous import Terms
from rml.protocol.groups.roster import Departure, Roster, hand_down
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.shapes import Failure, Natural
from rml.protocol.timers import Alarm


@dataclass(eq=False)
class Seat:
    """One client's place in a group, from the moment it asks for one."""

    ticket: int
    name: str
    terms: Terms
    address: str
    formed: Callable[[Any], None]
    notify: Callable[..., None]
    objection: str | None = None  # it only calls the group off, and its size is 0
    groups: tuple["_Group", ...] = ()  # the whole group and its part on this node, once formed
    tally: Sequence[int] = tallies.NONE
    reminder: Alarm | None = None
    followers: dict[str, list[Respond]] = field(default_factory=dict)  # by address
    cut_off: dict[str, str] = field(default_factory=dict)  # members that lack its mail, and why


class _Group:
    def __init__(self, number: int, seats: list[Seat], roster: Roster) -> None:
        self.number = number
        self.roster = roster
        self.seats = dict.fromkeys(seats)
        self.neighbours: dict[Conversation, None] = {}
        self.departure: Departure | None = None
        self.loose_ends = len(seats) + 1  # seats, their unstored mail, and passing on the roster

    @cached_property
    def tickets(self) -> dict[str, int]:
        return dict(zip(self.roster.members, self.roster.tickets, strict=True))

    @cached_property
    def incarnations(self) -> dict[str, int]:
        return dict(zip(self.roster.nodes, self.roster.incarnations, strict=True))

    def depart(self, departure: Departure, heard_by: Conversation | None = None) -> None:
        if self.departure is not None and departure.finished >= self.departure.finished:
            return
        self.departure = departure
        for seat in self.seats:
            seat.notify(Notice.DEPARTED, self.number, departure)
        for conversation in self.neighbours:
            if conversation is not heard_by:
                conversation.call(Call.DEPARTED, self.number, departure)

    def link(self, conversation: Conversation) -> None:
        self.neighbours[conversation] = None
        conversation.parties[self] = partial(self._lose, conversation)
        if self.departure is not None:  # it may have broken as it formed
            conversation.call(Call.DEPARTED, self.number, self.departure)

    def unlink(self, conversation: Conversation) -> None:
        self.neighbours.pop(conversation, None)
        conversation.parties.pop(self, None)

    def _lose(self, conversation: Conversation, error: errors.DeliveryError) -> None:
        self.unlink(conversation)
        self.depart(Departure(0, str(error)))


class Groups:
    def __init__(self, network: Network, flows: FlowTable[Outflow]) -> None:
        self._network = network
        self._flows = flows
        self._tickets = count(1)
        self._seats: dict[int, Seat] = {}  # by ticket
        self._waiting: dict[int, Seat] = {}  # those of them that have no group yet
        self._root: Conversation | None = None  # by which the waiting seats were asked for
        self._unreachable: dict[str, Alarm] = {}  # roots
        self._groups: dict[int, _Group] = {}
        self._postponed: dict[Alarm, Callable[[], bool]] = {}  # each with what it waits for

    # Waiting for a group to fill.

    def join(
        self,
        name: str,
        terms: Terms,
        address: str,
        formed: Callable[[Any], None],
        notify: Callable[..., None],
        objection: str | None = None,
    ) -> Seat:
        self._find_root()
        seat = Seat(next(self._tickets), name, terms, address, formed, notify, objection)
        self._seats[seat.ticket] = self._waiting[seat.ticket] = seat
        if self._root is None:
            self._find_root()
        else:
            _ask(self._root, seat)
        return seat

    def _find_root(self) -> None:
        name, former = self._network.membership.root(), self._root
        reachable = self._waiting and self._network.state(name) in ALIVE
        self._root = self._network.conversation(name) if reachable else None
        if self._waiting and not reachable:
            # By then a root that has died is replaced.
            give_up = Alarm(self._network.timers, partial(self._give_up_on, name))
            self._unreachable.setdefault(name, give_up).within(self._network.peer_timeout)
        elif name in self._unreachable:
            self._unreachable.pop(name).cancel()
        if self._root is former:
            return
        if former is not None:
            former.parties.pop(self, None)
            for ticket in self._waiting:
                former.call(Call.UNJOIN, ticket)
        if self._root is not None:
            self._root.parties[self] = lambda _: self._find_root()
            for seat in self._waiting.values():
                _ask(self._root, seat)

    def _give_up_on(self, root: str) -> None:
        """It stays a member, although the fabric does not reach it."""
        network = self._network
        del self._unreachable[root]
        if network.membership.root() == root and (why := network.obstacle(root)):
            error = errors.PeerLost(f"groups form at the cluster's root, and {why}", root)
            for seat in [seat for seat in self._waiting.values() if seat.objection is None]:
                self._stop_waiting(seat)
                seat.formed(error)

    def _stop_waiting(self, seat: Seat) -> None:
        if self._waiting.pop(seat.ticket, None) and self._root is not None:
            self._root.call(Call.UNJOIN, seat.ticket)  # a new root may have been asked meanwhile
            self._find_root()

    def unfit(self, conversation: Conversation, ticket: Natural, error: Failure) -> None:
        if seat := self._waiting.get(ticket):
            self._stop_waiting(seat)
            seat.formed(errors.from_wire(error))

    def node_changed(self, node: str) -> None:
        self._find_root()
        for alarm, ready in self._postponed.items():
            if ready():
                alarm.within(0)

    # Forming.

    def formed(
        self,
        conversation: Conversation,
        respond: Respond,
        roster: Roster,
        departure: Departure | None,
    ) -> None:
        here = self._network.name
        roster.check(here)
        known = roster.number in self._groups
        parts = (self._groups[roster.number],) if known else self._take_seats(roster)
        if departure is not None:
            parts[0].depart(departure, conversation)
        place = roster.nodes.index(here)
        above = radix.parent(place)
        if above is not None and roster.nodes[above] == conversation.node:
            parts[0].link(conversation)
        if known:
            respond(True)
            return
        below = radix.children(place, len(roster.nodes))
        self._when_heard_of(roster, below, partial(self._open, roster, parts, below, respond))

    def _take_seats(self, roster: Roster) -> tuple[_Group, ...]:
        here = self._network.name
        ours = [
            (address, self._waiting.get(ticket))
            for address, ticket in zip(roster.members, roster.tickets, strict=True)
            if address.startswith(f"{here}/")
        ]
        seats = [seat for address, seat in ours if seat and seat.address == address]
        parts = (_Group(roster.number, seats, roster), _Group(roster.number + 1, seats, roster))
        for seat in seats:
            self._stop_waiting(seat)
            seat.groups = parts
        for part in parts:
            self._groups.setdefault(part.number, part)  # a former local part may still be parting
            if len(seats) < len(ours):
                part.depart(Departure(0, f"a member on {here} gave up joining"))
        return parts

    def _when_heard_of(self, roster: Roster, places: list[int], then: Callable[[], None]) -> None:
        """The roster can outrun the news that one of its nodes has joined the cluster."""

        def heard_of(place: int) -> bool:
            member = self._network.membership.get(roster.nodes[place])
            return member is not None and member.incarnation >= roster.incarnations[place]

        def go_on() -> None:
            del self._postponed[alarm]
            then()

        if all(map(heard_of, places)):
            then()
            return
        alarm = Alarm(self._network.timers, go_on)
        alarm.within(self._network.peer_timeout)
        self._postponed[alarm] = lambda: all(map(heard_of, places))

    def _open(
        self, roster: Roster, parts: tuple[_Group, ...], below: list[int], respond: Respond
    ) -> None:
        network, whole = self._network, parts[0]
        children = [roster.nodes[place] for place in below]
        for node in children:
            if error := network.obstacle(node):
                whole.depart(Departure(0, str(error)))
        hand_down(network, roster, below, whole.departure, respond)
        for node in children:
            if network.state(node) in ALIVE:
                whole.link(network.conversation(node))
        for seat in whole.seats:
            seat.formed([roster.number, roster.members, roster.direct])
        for part in parts:
            if part.departure is not None:
                for seat in part.seats:
                    seat.notify(Notice.DEPARTED, part.number, part.departure)
            self._tie_up(part)

    def remind(self, seat: Seat, action: Callable[[], None]) -> None:
        seat.reminder = seat.reminder or Alarm(self._network.timers, action)
        seat.reminder.within(limits.REMINDER)

    # What members ask about each other.

    def call_roll(
        self,
        conversation: Conversation | None,
        respond: Respond,
        number: Natural,
        serial: Natural,
        seconds: float,
    ) -> None:
        """Answers with the members that have not begun that collective."""
        if (group := self._groups.get(number)) is None:
            respond([])
            return
        begun = tallies.BEGUN + number % 2
        absent = [seat.address for seat in group.seats if seat.tally[begun] <= serial]
        onward = [each for each in group.neighbours if each is not conversation]
        seconds = min(limits.ROLL_CALL, seconds)
        RollCall(self._network.timers, absent, respond).ask(onward, number, serial, seconds)

    def follow(self, seat: Seat, member: str, gone: Callable[[str], None]) -> None:
        """Says why, once that member has gone and all its messages for this one are stored."""
        group, node, network = seat.groups[0], member.partition("/")[0], self._network
        ticket, life = group.tickets[member], network.membership.get(node)
        if error := network.obstacle(node):
            gone(str(error))
        elif life is not None and 0 < group.incarnations[node] < life.incarnation:
            gone(f"node {node} was lost")
        else:
            fields = ticket, group.number, member, seat.address
            network.conversation(node).request(lambda why: gone(str(why)), Call.FOLLOW, *fields)

    def followed(
        self,
        conversation: Conversation,
        respond: Respond,
        ticket: Natural,
        number: Natural,
        member: str,
        follower: str,
    ) -> None:
        def tell(why: str) -> None:
            name, parts = member.partition("/")[2], (number, number + 1)
            flows = [self._flows.in_group(name, part | records.BY_RANK) for part in parts]
            after_mail(chain(*flows), follower, partial(respond, why))

        seat = self._seats.get(ticket)
        if seat is None or seat.address != member:
            tell(f"{member} has gone")
        elif follower in seat.cut_off:
            tell(seat.cut_off[follower])
        else:
            seat.followers.setdefault(follower, []).append(tell)

    def cut_off(self, seat: Seat, member: str, why: str) -> None:
        """Messages for that member may be lost. If its node has left, nobody misses them."""
        group = seat.groups[0]
        if member in group.tickets and self._network.state(member.partition("/")[0]) != "left":
            seat.cut_off[member] = why = f"{seat.address} failed: {why}"
            self._tell_followers(seat, member, why)
            near = member.startswith(f"{self._network.name}/")
            for part in seat.groups[: 1 + near]:
                part.depart(Departure(0, why, seat.address))

    def _tell_followers(self, seat: Seat, follower: str, why: str) -> None:
        for tell in seat.followers.pop(follower, ()):
            tell(why)

    # Parting.

    def leave(self, seat: Seat, why: str) -> None:
        self._stop_waiting(seat)
        if seat.reminder is not None:
            seat.reminder.cancel()
        name = seat.address.partition("/")[2]
        del self._seats[seat.ticket]
        for follower in list(seat.followers):
            self._tell_followers(seat, follower, f"{seat.address} {why}")
        for group, finished in zip(seat.groups, seat.tally[tallies.FINISHED :], strict=False):
            del group.seats[seat]
            group.depart(Departure(finished, f"{seat.address} {why}", seat.address))
            for flow in self._flows.in_group(name, group.number):
                group.loose_ends += 1
                flow.when_stored(partial(self._mail_stored, group, seat.address))
            self._tie_up(group)

    def _mail_stored(self, group: _Group, sender: str, error: errors.DeliveryError | None) -> None:
        # A receiver that has gone, or whose conversation has ended, is news in its own right.
        if error is not None and not isinstance(error, errors.PeerLost):
            group.depart(Departure(0, f"{sender} had mail under way, and {error}", sender))
        self._tie_up(group)

    def _tie_up(self, group: _Group) -> None:
        group.loose_ends -= 1
        if not group.loose_ends:
            if self._groups.get(group.number) is group:
                del self._groups[group.number]
            for conversation in list(group.neighbours):
                conversation.call(Call.BOWED_OUT, group.number)
                group.unlink(conversation)

    def spoil(self, number: int, address: str, finished: int, why: str, mismatch: bool) -> None:
        """A collective has failed in one member, for a reason that the others may not see."""
        group = self._groups.get(number)
        if group is None or (group.departure and finished >= group.departure.finished):
            return
        if any(seat.address == address for seat in group.seats):
            why = why if mismatch else f"{address} failed: {why}"
            group.depart(Departure(finished, why, address, mismatch))

    def departed(self, conversation: Conversation, number: Natural, departure: Departure) -> None:
        if number in self._groups:
            self._groups[number].depart(departure, conversation)

    def bowed_out(self, conversation: Conversation, number: Natural) -> None:
        if number in self._groups:
            self._groups[number].unlink(conversation)


def _ask(root: Conversation, seat: Seat) -> None:
    root.call(Call.JOIN, seat.ticket, seat.name, seat.terms, seat.address, seat.objection)
