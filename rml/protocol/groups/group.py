"""A client's seat in a group, and the group as one node has it: its seats and its neighbours."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from rml import errors
from rml.formats import tallies
from rml.formats.notes import Notice
from rml.formats.words import Words
from rml.protocol.groups.roster import Departure, Roster, Terms
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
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
    unseated: bool = True  # a roster may still take it
    groups: tuple["Group", ...] = ()  # the whole group and its part on this node, once formed
    tally: list[int] | Words = field(default_factory=lambda: [0] * tallies.WORDS)
    reminder: Alarm | None = None
    followers: dict[str, list[Respond]] = field(default_factory=dict)  # by address
    cut_off: dict[str, str] = field(default_factory=dict)  # members that lack its mail, and why
    heir_ticket: int = 0  # of its seat in the successor, once it has called `regroup`

    def refuse(self, error: Exception) -> None:
        if self.unseated:
            self.unseated = False
            self.formed(error)


class Group:
    def __init__(self, number: int, seats: list[Seat], roster: Roster) -> None:
        self.number = number
        self.roster = roster
        self.name = seats[0].name if seats else ""
        self.seats = dict.fromkeys(seats)
        self.neighbours: dict[Conversation, None] = {}
        self.above: Conversation | None = None  # the neighbour that is our parent
        self.orphaned: Callable[[Group], None] = lambda _: None
        self.departure: Departure | None = None
        self.waiting = 0  # in `join`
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

    def count_joiners(self, waiting: int) -> None:
        self.waiting = waiting
        for seat in self.seats:
            seat.tally[tallies.WAITING] = waiting
        for conversation in self.neighbours:
            if conversation is not self.above:
                conversation.call(Call.WAITING, self.number, waiting)

    def link(self, conversation: Conversation, *, above: bool) -> None:
        self.neighbours[conversation] = None
        conversation.parties[self] = partial(self._lose, conversation)
        if self.departure is not None:  # it may have broken as it formed
            conversation.call(Call.DEPARTED, self.number, self.departure)
        if above:
            self.above = conversation
        elif self.waiting:
            conversation.call(Call.WAITING, self.number, self.waiting)

    def unlink(self, conversation: Conversation) -> None:
        self.neighbours.pop(conversation, None)
        conversation.parties.pop(self, None)
        if conversation is self.above:
            self.above = None
            self.orphaned(self)

    def _lose(self, conversation: Conversation, error: errors.DeliveryError) -> None:
        self.unlink(conversation)
        self.depart(Departure(0, str(error)))
