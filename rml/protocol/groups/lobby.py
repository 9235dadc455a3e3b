"""Those who wait in `join`. The cluster's root lists them, and tells groups how many there are.

Nothing here has to outlive the root: joiners and groups come to the next one by themselves.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from math import inf

from rml import errors
from rml.protocol.groups.group import Group
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.links.votes import Joiner
from rml.protocol.shapes import Natural
from rml.protocol.timers import Alarm

SETTLING = 1 / 4  # of the peer time-out, for all to find a new root
NEWS_PAUSE = 0.01  # seconds between two counts, so that a crowd costs each group few

_Key = tuple[Conversation, int]  # with a joiner's ticket, or a group's number


class _Room:
    """For one name."""

    def __init__(self, network: Network, name: str) -> None:
        self.name = name
        self.free: dict[_Key, Joiner] = {}
        self.kept: dict[int, tuple[Conversation, dict[_Key, Joiner]]] = {}  # by group
        self.groups: dict[_Key, None] = {}  # that want the count
        self.refusals: dict[_Key, Exception] = {}  # for joiners, if no group of the name is left
        self._timers, self._timeout = network.timers, network.peer_timeout
        self._told_at = -inf
        self._news = Alarm(network.timers, self._tell)
        self._refusing = Alarm(network.timers, self._refuse)

    def changed(self) -> None:
        self._news.within(max(self._told_at + NEWS_PAUSE - self._timers.now, 0))

    def _tell(self) -> None:
        self._told_at = self._timers.now
        for conversation, number in self.groups:
            conversation.call(Call.WAITING, number, len(self.free))

    def doubt(self) -> None:
        """A group whose first node has just gone comes back by another, so that takes a while."""
        self._refusing.cancel()
        if self.refusals and not self.groups:
            self._refusing = Alarm(self._timers, self._refuse)
            self._refusing.within(SETTLING * self._timeout)

    def _refuse(self) -> None:
        while self.refusals:
            (conversation, ticket), error = self.refusals.popitem()
            conversation.call(Call.UNFIT, ticket, errors.to_wire(error))

    def close(self) -> None:
        self._news.cancel()
        self._refusing.cancel()


class Lobby:
    """The root's side."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._rooms: dict[str, _Room] = {}
        self._joiners: dict[_Key, _Room] = {}

    def _room(self, name: str) -> _Room:
        if name not in self._rooms:
            self._rooms[name] = _Room(self._network, name)
        return self._rooms[name]

    def _tidy(self, room: _Room) -> None:
        if not (room.free or room.kept or room.groups):
            self._rooms.pop(room.name).close()

    # Joiners.

    def __contains__(self, key: _Key) -> bool:
        return key in self._joiners

    def enter(self, conversation: Conversation, ticket: int, name: str, address: str) -> None:
        key, life = (conversation, ticket), self._network.membership.get(conversation.node)
        assert life is not None
        room = self._joiners[key] = self._room(name)
        room.free[key] = Joiner(address, ticket, life.incarnation, life.ident)
        conversation.parties["joiner", ticket] = lambda _: self.leave(conversation, ticket)
        room.changed()

    def leave(self, conversation: Conversation, ticket: int) -> None:
        key = conversation, ticket
        if room := self._joiners.pop(key, None):
            conversation.parties.pop(("joiner", ticket), None)
            room.refusals.pop(key, None)
            for _, joiners in room.kept.values():
                joiners.pop(key, None)
            if room.free.pop(key, None):
                room.changed()
            self._tidy(room)

    def refuse_unless_formed(self, key: _Key, error: Exception) -> None:
        """No group can form with this joiner. It may go on waiting for one that exists."""
        room = self._joiners[key]
        room.refusals[key] = error
        room.doubt()

    # Groups.

    def look(self, conversation: Conversation, name: str, number: Natural, on: bool) -> None:
        room, party = self._room(name), ("looker", name, number)
        if on:
            room.groups[conversation, number] = None
            conversation.parties[party] = lambda _: self.look(conversation, name, number, False)
            conversation.call(Call.WAITING, number, len(room.free))
        else:
            room.groups.pop((conversation, number), None)
            conversation.parties.pop(party, None)
        room.doubt()
        self._tidy(room)

    def recruit(
        self,
        conversation: Conversation,
        respond: Respond,
        name: str,
        number: Natural,
        least: Natural,
        most: Natural,
        but: list[str],
    ) -> None:
        """Keeps the joiners for that group, or none if they are too few: so of two groups of one
        name, neither gets the other's nor holds it up."""
        self._release(name, number, [])
        room, unwanted = self._room(name), set(but)
        fit = (entry for entry in room.free.items() if entry[1].address not in unwanted)
        joiners = dict(islice(fit, min(most, len(room.free))))
        if len(joiners) < least:
            joiners = {}
        if joiners:
            for key in joiners:
                del room.free[key]
            room.kept[number] = conversation, joiners
            release = partial(self.recruited, conversation, name, number, [])
            conversation.parties["recruiter", name, number] = lambda _: release()
            room.changed()
        respond(list(joiners.values()))
        self._tidy(room)

    def recruited(
        self,
        conversation: Conversation,
        name: str,
        number: Natural,
        seated: list[tuple[str, Natural]],
    ) -> None:
        """The others that were kept are free again. `seated` has addresses and tickets."""
        room = self._rooms.get(name)
        if room and number in room.kept and room.kept[number][0] is conversation:
            self._release(name, number, seated)

    def _release(self, name: str, number: int, seated: list[tuple[str, int]]) -> None:
        room = self._rooms.get(name)
        if room is None or number not in room.kept:
            return
        conversation, joiners = room.kept[number]
        conversation.parties.pop(("recruiter", name, number), None)
        taken = set(seated)
        for key in [key for key, each in joiners.items() if (each.address, each.ticket) in taken]:
            self.leave(*key)
        if joiners:
            room.free = joiners | room.free
            room.changed()
        del room.kept[number]
        self._tidy(room)


class Lookout:
    """The other side: it asks for the groups that have no node above this one to tell them."""

    def __init__(self, network: Network, counted: Callable[[Group, int], None]) -> None:
        self._network = network
        self._counted = counted
        self._root: Conversation | None = None
        self._groups: dict[Group, int] = {}  # each with the root's latest count
        self._settling: dict[Group, Alarm] = {}  # their counts do not fall yet

    def review(self, group: Group) -> None:
        wanted = bool(group.seats) and group.above is None
        if wanted and group not in self._groups:
            self.find_root()
            self._groups[group] = group.waiting
            self._ask(group) if self._root else self.find_root()
        elif group in self._groups and not wanted:
            del self._groups[group]
            if alarm := self._settling.pop(group, None):
                alarm.cancel()
            if self._root is not None:
                self._root.call(Call.LOOK, group.name, group.number, False)
            self.find_root()

    def find_root(self) -> None:
        network, former, name = self._network, self._root, self._network.membership.root()
        reachable = self._groups and network.state(name) in ALIVE
        self._root = network.conversation(name) if reachable else None
        if self._root is former:
            return
        if former is not None:
            former.parties.pop(self, None)
            for group in self._groups:
                former.call(Call.LOOK, group.name, group.number, False)
        if self._root is not None:
            self._root.parties[self] = lambda _: self.find_root()
            for group in self._groups:
                self._ask(group)

    def _ask(self, group: Group) -> None:
        assert self._root is not None
        self._root.call(Call.LOOK, group.name, group.number, True)
        if group.waiting and group not in self._settling:
            self._settling[group] = Alarm(self._network.timers, partial(self._settle, group))
            self._settling[group].within(SETTLING * self._network.peer_timeout)

    def _settle(self, group: Group) -> None:
        self._settling.pop(group).cancel()
        self._counted(group, self._groups[group])

    def hear(self, conversation: Conversation, group: Group, count: int) -> None:
        if group in self._groups and conversation is self._root:
            self._groups[group] = count
            if group not in self._settling:
                self._counted(group, count)
            elif count >= group.waiting:
                self._settle(group)
        elif conversation is group.above:
            self._counted(group, count)
