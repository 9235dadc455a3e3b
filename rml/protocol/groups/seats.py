"""This node's seats in groups, and telling them when a member has gone.

Collectives run in the clients. A member's departure travels along the group's tree of nodes,
with the number of collectives that it had finished: those can still complete, and all later ones
fail. A conversation with a neighbour that ends may have lost mail, so it fails them all, unless
that neighbour had bowed out: its members had gone, and all their mail was stored.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain, count
from typing import Any

from rml import errors, limits
from rml.formats import radix, records, tallies
from rml.formats.notes import Notice
from rml.protocol.flows.outflow import Outflow
from rml.protocol.flows.table import FlowTable
from rml.protocol.groups.group import Group, Seat
from rml.protocol.groups.inquiries import RollCall, after_mail
from rml.protocol.groups.lobby import Lookout
from rml.protocol.groups.regrouping.successions import Successions
from rml.protocol.groups.roster import Departure, Roster, Terms, hand_down, hand_to, heard_of, reach
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.shapes import Failure, Natural
from rml.protocol.timers import Alarm

_REGROUPS = "has called regroup"


class Groups:
    def __init__(self, network: Network, flows: FlowTable[Outflow]) -> None:
        self._network = network
        self._flows = flows
        self._tickets = count(1)
        self._seats: dict[int, Seat] = {}  # by ticket
        self._waiting: dict[int, Seat] = {}  # those of them that the root is to find a group for
        self._root: Conversation | None = None  # by which the waiting seats were asked for
        self._unreachable: dict[str, Alarm] = {}  # roots
        self._groups: dict[int, Group] = {}
        self._postponed: dict[Alarm, Callable[[], bool]] = {}  # each with what it waits for
        self._lookout = Lookout(network, self._counted)
        self.successions = Successions(network, self._is_unseated)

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
                seat.refuse(error)

    def _stop_waiting(self, seat: Seat) -> None:
        if self._waiting.pop(seat.ticket, None) and self._root is not None:
            self._root.call(Call.UNJOIN, seat.ticket)  # a new root may have been asked meanwhile
            self._find_root()

    def unfit(self, conversation: Conversation, ticket: Natural, error: Failure) -> None:
        if seat := self._waiting.get(ticket):
            self._stop_waiting(seat)
            seat.refuse(errors.from_wire(error))

    def node_changed(self, node: str) -> None:
        self._find_root()
        self._lookout.find_root()
        self.successions.node_changed(node)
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
        whole, place = parts[0], roster.nodes.index(here)
        if departure is not None:
            whole.depart(departure, conversation)
        above, below = radix.parent(place), radix.children(place, len(roster.nodes))
        if above is not None and roster.nodes[above] == conversation.node:
            whole.link(conversation, above=True)
            above = None
        if not known:
            opening = partial(self._open, parts, above, below, respond)
            self._when_heard_of(roster, below if above is None else [above, *below], opening)
            return
        if any(roster.nodes[child] == conversation.node for child in below):
            whole.link(conversation, above=False)
        self._lookout.review(whole)
        respond(True)

    def _take_seats(self, roster: Roster) -> tuple[Group, ...]:
        here = self._network.name
        ours = [rank for rank, each in enumerate(roster.members) if each.startswith(f"{here}/")]
        same_life = roster.lives[roster.nodes.index(here)] == self._network.membership.me.ident
        tickets = [roster.tickets[rank] for rank in ours] if same_life else []
        ranks = {
            seat: rank
            for rank, seat in zip(ours, map(self._seats.get, tickets), strict=False)
            if seat and seat.unseated and seat.address == roster.members[rank]
        }
        parts = tuple(Group(roster.number + local, list(ranks), roster) for local in (0, 1))
        parts[0].orphaned = self._lookout.review
        for seat in ranks:
            self._stop_waiting(seat)
            seat.groups, seat.unseated = parts, False
        for part in parts:
            self._groups.setdefault(part.number, part)  # a former local part may still be parting
            if len(ranks) < len(ours):
                part.depart(Departure(0, f"a member on {here} gave up joining"))
        self.successions.add(parts[0], ranks, tickets)
        return parts

    def _when_heard_of(self, roster: Roster, places: list[int], then: Callable[[], None]) -> None:
        def ready() -> bool:
            return all(heard_of(self._network, roster, place) for place in places)

        def go_on() -> None:
            del self._postponed[alarm]
            then()

        if ready():
            then()
            return
        alarm = Alarm(self._network.timers, go_on)
        alarm.within(self._network.peer_timeout)
        self._postponed[alarm] = ready

    def _open(
        self, parts: tuple[Group, ...], above: int | None, below: list[int], respond: Respond
    ) -> None:
        """`above` is our parent if the roster came from elsewhere, as a successor's may."""
        network, whole, roster = self._network, parts[0], parts[0].roster
        children = [roster.nodes[place] for place in below]
        for node in children:
            if error := network.obstacle(node):
                whole.depart(Departure(0, str(error)))
        hand_down(network, roster, below, whole.departure, respond)
        for node in children:
            if network.state(node) in ALIVE:
                whole.link(network.conversation(node), above=False)
        if above is not None and (whole.departure is None or whole.departure.finished):
            if isinstance(parent := reach(network, roster, above), Exception):
                whole.depart(Departure(0, str(parent)))
            else:
                hand_to(parent, roster, whole.departure)
                whole.link(parent, above=True)
        self._lookout.review(whole)
        outcome = [roster.number, roster.members, roster.direct, roster.epoch, roster.joined]
        for seat in whole.seats:
            seat.tally[tallies.WAITING] = whole.waiting
            seat.formed(outcome)
        for part in parts:
            if part.departure is not None:
                for seat in part.seats:
                    seat.notify(Notice.DEPARTED, part.number, part.departure)
            self._tie_up(part)

    def remind(self, seat: Seat, action: Callable[[], None]) -> None:
        seat.reminder = seat.reminder or Alarm(self._network.timers, action)
        seat.reminder.within(limits.REMINDER)

    # Regrouping.

    def heir_to(self, seat: Seat, formed: Callable[[Any], None]) -> Seat:
        """Its seat in the successor. After a failure it gets the same ticket again, which a decree
        that was accepted meanwhile may name."""
        if not seat.heir_ticket or seat.heir_ticket in self._seats:
            seat.heir_ticket = next(self._tickets)
        heir = Seat(seat.heir_ticket, seat.name, Terms(0), seat.address, formed, seat.notify)
        self._seats[heir.ticket] = heir
        return heir

    def regroup(self, seat: Seat, heir: Seat, min_size: int, patience: float | None) -> None:
        """The member takes no further part in the group, so nobody may wait for it there."""
        self._bid_farewell(seat, f"{seat.address} {_REGROUPS}")
        if heir.unseated:
            self.successions.wish(seat, heir, min_size, patience)

    def _is_unseated(self, ticket: int) -> bool:
        return ticket in self._seats and self._seats[ticket].unseated

    def waiting(self, conversation: Conversation, number: Natural, joiners: Natural) -> None:
        if number in self._groups:
            self._lookout.hear(conversation, self._groups[number], joiners)

    def _counted(self, group: Group, joiners: int) -> None:
        group.count_joiners(joiners)
        self.successions.joiners_changed(group.number)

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
        elif seat.heir_ticket:
            tell(f"{member} {_REGROUPS}")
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
        seat.unseated = False
        if seat.reminder is not None:
            seat.reminder.cancel()
        name = seat.address.partition("/")[2]
        del self._seats[seat.ticket]
        self.successions.leave(seat)
        for group in seat.groups:
            del group.seats[seat]
        self._bid_farewell(seat, f"{seat.address} {why}")
        for group in seat.groups:
            for flow in self._flows.in_group(name, group.number):
                group.loose_ends += 1
                flow.when_stored(partial(self._mail_stored, group, seat.address))
            if not group.seats:
                self._lookout.review(group)
            self._tie_up(group)

    def _bid_farewell(self, seat: Seat, why: str) -> None:
        for follower in list(seat.followers):
            self._tell_followers(seat, follower, why)
        for local, group in enumerate(seat.groups):
            group.depart(Departure(seat.tally[tallies.FINISHED + local], why, seat.address))

    def _mail_stored(self, group: Group, sender: str, error: errors.DeliveryError | None) -> None:
        # A receiver that has gone, or whose conversation has ended, is news in its own right.
        if error is not None and not isinstance(error, errors.PeerLost):
            group.depart(Departure(0, f"{sender} had mail under way, and {error}", sender))
        self._tie_up(group)

    def _tie_up(self, group: Group) -> None:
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
