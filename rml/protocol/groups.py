"""Forming groups, and telling their members when one has gone. Collectives run in the clients.

Those who join a name meet at the root of the membership tree. A member's departure travels
along the group's own tree of nodes, with the number of collectives that it had finished: those
can still complete, and all later ones fail.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import inf
from typing import Any

from rml import errors
from rml.fragment import radix
from rml.protocol.conversation import Conversation
from rml.protocol.network import ALIVE, Network

_EARLY_DEPARTURES = 1024  # kept for groups whose forming has not reached this node yet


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
    groups: tuple[int, ...] = ()  # the whole group and its part on this node, once formed
    finished: tuple[int, int] = (0, 0)  # collectives, in each


class _Group:
    def __init__(self, nodes: list[str], seats: list[Seat]) -> None:
        self.nodes = nodes
        self.seats = seats
        self.departure: tuple[float, str] = (inf, "")
        self.accounted_for: set[str] = set()  # nodes on which a departure was announced


class _Lobby:
    """At the root: the tickets that came by one conversation."""

    def __init__(self, groups: "Groups", conversation: Conversation) -> None:
        self.conversation = conversation
        self.tickets: dict[int, str] = {}
        self._groups = groups

    def ended(self, error: errors.DeliveryError) -> None:
        for ticket in list(self.tickets):
            self._groups.unjoin(self.conversation, ticket)


class Groups:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._tickets = count(1)
        self._waiting: dict[int, Seat] = {}
        self._root: Conversation | None = None  # by which the waiting seats were asked for
        self._groups: dict[int, _Group] = {}
        self._lives: dict[int, dict[str, object]] = {}
        self._early: dict[int, tuple[int, str]] = {}
        self._lobbies: dict[Conversation, _Lobby] = {}
        self._meetings: dict[str, dict[tuple[Conversation, int], tuple[int, int, str]]] = {}
        network.handlers.calls.update(
            join=self._join,
            unjoin=self.unjoin,
            formed=self._formed,
            unfit=self._unfit,
            departed=self._departed,
        )

    # A member's node.

    def join(
        self, name: str, size: int, address: str, order: int, *callbacks: Callable[..., None]
    ) -> Seat:
        self._find_root()
        seat = Seat(next(self._tickets), name, size, address, order, *callbacks)  # type: ignore[arg-type]
        self._waiting[seat.ticket] = seat
        if self._root is None:
            self._find_root()
        else:
            self._ask(self._root, seat)
        return seat

    def _ask(self, root: Conversation, seat: Seat) -> None:
        root.call("join", seat.ticket, seat.name, seat.size, seat.order, seat.address)

    def _find_root(self) -> None:
        name, former = self._network.membership.root(), self._root
        reachable = self._waiting and self._network.state(name) in ALIVE
        self._root = self._network.conversation(name) if reachable else None
        if self._root is former:
            return
        if former is not None:
            former.parties.pop(self, None)
            for ticket in self._waiting:
                former.call("unjoin", ticket)
        if self._root is not None:
            self._root.parties[self] = None
            for seat in self._waiting.values():
                self._ask(self._root, seat)

    def ended(self, error: errors.DeliveryError) -> None:
        self._find_root()

    def leave(self, seat: Seat, why: str) -> None:
        if self._waiting.pop(seat.ticket, None) and self._root is not None:
            self._root.call("unjoin", seat.ticket)
            self._find_root()
        for number, finished in zip(seat.groups, seat.finished, strict=False):
            group = self._groups[number]
            group.seats.remove(seat)
            self._depart(number, finished, f"{seat.address} {why}", None)
            if not group.seats:
                del self._groups[number]
                self._lives.pop(number, None)

    def _formed(
        self, conversation: Conversation, number: int, members: list[str], tickets: list[int]
    ) -> None:
        if number in self._groups:
            return
        seats = [seat for ticket in tickets if (seat := self._waiting.pop(ticket, None))]
        for seat in seats if self._root is not None and self._root is not conversation else ():
            self._root.call("unjoin", seat.ticket)  # type: ignore[union-attr]
        nodes = list(dict.fromkeys(member.partition("/")[0] for member in members))
        self._groups[number] = _Group(nodes, seats)
        self._groups[number + 1] = _Group([self._network.name], list(seats))
        self._lives[number] = dict.fromkeys(nodes)
        for seat in seats:
            seat.groups = (number, number + 1)
            seat.formed([number, members])
        if len(seats) < len(tickets):
            for part in (number, number + 1):
                self._depart(part, 0, f"a member on {self._network.name} gave up joining", None)
        if number in self._early:
            self._depart(number, *self._early.pop(number), None)
        for node in nodes:
            self._check_node(number, node)
        if not seats:
            del self._groups[number], self._groups[number + 1], self._lives[number]
        self._find_root()

    def _unfit(self, conversation: Conversation, ticket: int, reason: str) -> None:
        if seat := self._waiting.pop(ticket, None):
            seat.formed(ValueError(reason))
            self._find_root()

    def node_changed(self, node: str) -> None:
        self._find_root()
        for number, lives in self._lives.items():
            if node in lives:
                self._check_node(number, node)

    def _check_node(self, number: int, node: str) -> None:
        state, member = self._network.state(node), self._network.membership.get(node)
        lives = self._lives[number]
        lives[node] = lives[node] or (member and member.ident)
        restarted = member is not None and member.ident != lives[node]
        # A node that leaves has first announced its members' departures itself.
        if state == "lost" or (restarted and node not in self._groups[number].accounted_for):
            self._depart(number, 0, f"node {node} is lost", None)
        elif state == "left":
            self._groups[number].accounted_for.add(node)

    def _departed(self, conversation: Conversation, number: int, finished: int, why: str) -> None:
        if number in self._groups:
            self._depart(number, finished, why, conversation.node)
            return
        self._early[number] = min((finished, why), self._early.get(number, (finished, why)))
        if len(self._early) > _EARLY_DEPARTURES:
            del self._early[next(iter(self._early))]

    def _depart(self, number: int, finished: int, why: str, heard_from: str | None) -> None:
        group, network = self._groups[number], self._network
        if finished >= group.departure[0]:
            return
        group.departure = (finished, why)
        for seat in group.seats:
            seat.notify("departed", number, finished, why)
        for place in radix.neighbours(group.nodes.index(network.name), len(group.nodes)):
            node = group.nodes[place]
            if node != heard_from and network.state(node) in ALIVE:
                network.conversation(node).call("departed", number, finished, why)

    # The root.

    def _join(
        self,
        conversation: Conversation,
        ticket: int,
        name: str,
        size: int,
        order: int,
        address: str,
    ) -> None:
        meeting = self._meetings.setdefault(name, {})
        expected = next(iter(meeting.values()))[0] if meeting else size
        if size != expected:
            reason = f"group {name!r} is being formed with {expected} members, not {size}"
            conversation.call("unfit", ticket, reason)
            return
        meeting[conversation, ticket] = (size, order, address)
        if conversation not in self._lobbies:
            lobby = self._lobbies[conversation] = _Lobby(self, conversation)
            conversation.parties[lobby] = None
        self._lobbies[conversation].tickets[ticket] = name
        if len(meeting) == size:
            self._form(name, dict(meeting))

    def unjoin(self, conversation: Conversation, ticket: int) -> None:
        lobby = self._lobbies.get(conversation)
        name = lobby.tickets.pop(ticket, None) if lobby else None
        if lobby is None or name is None:
            return
        del self._meetings[name][conversation, ticket]
        if not self._meetings[name]:
            del self._meetings[name]
        if not lobby.tickets:
            del self._lobbies[conversation]
            conversation.parties.pop(lobby, None)

    def _form(
        self, name: str, meeting: dict[tuple[Conversation, int], tuple[int, int, str]]
    ) -> None:
        by_node: dict[Conversation, list[tuple[int, str, int]]] = {}
        for (conversation, ticket), (_, order, address) in meeting.items():
            by_node.setdefault(conversation, []).append((order, address, ticket))
            self.unjoin(conversation, ticket)
        seats = [seat for local in sorted(map(sorted, by_node.values())) for seat in local]
        # Two roots that form the same group during a hand-over give it the same number.
        digest = hashlib.blake2b(repr((name, seats)).encode(), digest_size=7).digest()
        number = int.from_bytes(digest, "little") << 1
        members = [address for _, address, _ in seats]
        for conversation, local in by_node.items():
            conversation.call("formed", number, members, [ticket for _, _, ticket in local])
