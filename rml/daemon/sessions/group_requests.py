"""A client's requests about its groups."""

from functools import partial
from typing import Any

from rml import address, errors, limits
from rml.daemon.sessions.channel_requests import ChannelRequests
from rml.daemon.sessions.connection import Connection
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.staging import Staging
from rml.formats import tallies
from rml.formats.notes import Notice
from rml.protocol.groups.group import Seat
from rml.protocol.groups.roster import Terms
from rml.protocol.links.conversation import Respond
from rml.protocol.links.votes import Seconds
from rml.protocol.node import Node
from rml.protocol.shapes import Natural


class GroupRequests(ChannelRequests):
    def __init__(
        self, node: Node, reader: Reader, connection: Connection, staging: Staging
    ) -> None:
        super().__init__(node, reader, connection, staging)
        self.dropped = False  # so its last mail was not read, whatever its tallies say
        self._groups = node.groups
        self._seats: dict[int, Seat] = {}
        self._follows = 0  # unanswered

    def leave_groups(self, why: str) -> None:
        while self._seats:
            seat = self._seats.popitem()[1]
            seat.tally = [0] * tallies.WORDS if self.dropped else list(seat.tally)
            self._groups.leave(seat, why)

    def do_join(self, number: Natural, slot: Natural, name: str, terms: Terms) -> None:
        if terms.size > limits.GROUP_SIZE or (terms.rank or 0) >= (terms.size or terms.late):
            raise ValueError("it asked for a place that no group has")
        tally = self._reader.tally(slot)
        self._take_seat(number, name, terms, None).tally = tally

    def do_call_off(self, number: Natural, name: str, why: str) -> None:
        self._take_seat(number, name, Terms(0), why[: limits.LOG_LINE])

    def _take_seat(self, number: int, name: str, terms: Terms, why: str | None) -> Seat:
        if len(self._seats) >= limits.GROUPS or number in self._seats:
            raise ValueError("it joined a group that it may not")
        name, formed = address.check_name(name), partial(self._formed, number)
        seat = self._groups.join(name, terms, self._address, formed, self._notify, why)
        self._seats[number] = seat
        return seat

    def do_regroup(
        self,
        number: Natural,
        heir: Natural,
        slot: Natural,
        min_size: Natural,
        patience: Seconds | None,
    ) -> None:
        """With the same heir again, it changes the terms."""
        seat, tally = self._seats[number], self._reader.tally(slot)
        if not seat.groups or len(self._seats) + (heir not in self._seats) > limits.GROUPS:
            raise ValueError("it regrouped a group that it may not")
        if heir not in self._seats:
            self._seats[heir] = self._groups.heir_to(seat, partial(self._formed, heir))
            self._seats[heir].tally = tally
        elif self._seats[heir].ticket != seat.heir_ticket:
            raise ValueError("it named a seat that is not the heir")
        self._groups.regroup(seat, self._seats[heir], min_size, patience)

    def _formed(self, number: int, result: Any) -> None:
        failed = isinstance(result, Exception)
        outcome = (errors.to_wire(result), None) if failed else (None, result)
        self._notify(Notice.FORMED, number, *outcome)

    def do_remind(self, number: Natural) -> None:
        self._groups.remind(self._seats[number], partial(self._notify, Notice.REMINDER, number))

    def do_spoil(self, group: Natural, finished: Natural, why: str, mismatch: bool) -> None:
        self._groups.spoil(group, self._address, finished, why[: limits.LOG_LINE], mismatch)

    def do_cut_off(self, number: Natural, member: str, why: str) -> None:
        self._groups.cut_off(self._seats[number], member, why[: limits.LOG_LINE])

    def do_follow(self, number: Natural, member: str) -> None:
        def gone(why: str) -> None:
            self._follows -= 1
            notice = Notice.GONE, number, member, why
            self._reader.notify_after_mail(notice, lambda: number not in self._seats)

        self._follows += 1
        if self._follows > limits.FOLLOWS:
            raise ValueError("it follows too many members")
        self._groups.follow(self._seats[number], member, gone)

    def do_roll_call(
        self, respond: Respond, group: Natural, serial: Natural, seconds: float
    ) -> None:
        self._groups.call_roll(None, respond, group, serial, seconds)

    def do_leave(self, number: Natural, tally: tallies.Tally) -> None:
        """The client may have given its slot to another seat by now."""
        seat = self._seats.pop(number)
        seat.tally = list(tally)
        self._groups.leave(seat, "has left it")
