"""This node's seats in groups, and telling them when a member has gone.

Collectives run in the clients. A member's departure travels along the group's tree of nodes,
with the number of collectives that it had finished: those can still complete, and all later ones
fail. A conversation with a neighbour that ends may have lost mail, so it fails them all, unless
that neighbour had bowed out: its members had gone, and all their mail was stored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from rml import errors, limits
from rml.formats import radix
from rml.formats.notes import Notice
from rml.protocol.flows.outflow import Outflow
from rml.protocol.flows.table import FlowTable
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
    size: int
    address: str
    order: int
    formed: Callable[[Any], None]
    notify: Callable[..., None]
    objection: str | None = None  # it only calls the group off, and its size is 0
    groups: tuple["_Group", ...] = ()  # the whole group and its part on this node, once formed
    finished: tuple[int, int] = (0, 0)  # collectives, in each
    reminder: Alarm | None = None


class _Group:
    def __init__(self, number: int, seats: list[Seat]) -> None:
        self.number = number
        self.seats = dict.fromkeys(seats)
        self.neighbours: dict[Conversation, None] = {}
        self.departure: Departure | None = None
        self.loose_ends = len(seats) + 1  # seats, their unstored mail, and passing on the roster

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
        self._waiting: dict[int, Seat] = {}
        self._root: Conversation | None = None  # by which the waiting seats were asked for
        self._unreachable: dict[str, Alarm] = {}  # roots
        self._groups: dict[int, _Group] = {}
        self._postponed: dict[Alarm, Callable[[], bool]] = {}  # each with what it waits for

    # Waiting for a group to fill.

    def join(
        self,
        name: str,
        size: int,
        address: str,
        order: int,
        formed: Callable[[Any], None],
        notify: Callable[..., None],
        objection: str | None = None,
    ) -> Seat:
        self._find_root()
        seat = Seat(next(self._tickets), name, size, address, order, formed, notify, objection)
        self._waiting[seat.ticket] = seat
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
        parts = (_Group(roster.number, seats), _Group(roster.number + 1, seats))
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
            seat.formed([roster.number, roster.members])
        for part in parts:
            if part.departure is not None:
                for seat in part.seats:
                    seat.notify(Notice.DEPARTED, part.number, part.departure)
            self._tie_up(part)

    def remind(self, seat: Seat, action: Callable[[], None]) -> None:
        seat.reminder = seat.reminder or Alarm(self._network.timers, action)
        seat.reminder.within(limits.REMINDER)

    # Parting.

    def leave(self, seat: Seat, why: str) -> None:
        self._stop_waiting(seat)
        if seat.reminder is not None:
            seat.reminder.cancel()
        name = seat.address.partition("/")[2]
        for group, finished in zip(seat.groups, seat.finished, strict=False):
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
    root.call(
        Call.JOIN, seat.ticket, seat.name, seat.size, seat.order, seat.address, seat.objection
    )
