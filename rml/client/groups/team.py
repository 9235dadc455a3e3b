"""Collectives, as messages along a tree.

The first member on each node speaks for it, and those members form a radix tree. So a payload
crosses the fabric once for each node.
"""

from collections import Counter
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple, TypeVar

import msgpack

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Steps, Task
from rml.client.groups import neighbours
from rml.client.groups.neighbours import Call, Disagreement, Exchange, Neighbour, Reminder
from rml.client.groups.post import Post
from rml.formats import radix, tallies
from rml.formats.notes import Command

T = TypeVar("T")


class Departure(NamedTuple):
    finished: float  # collectives that can still complete
    why: str
    gone: str = ""  # the member's address


class Member:
    """What a group and its part on this node share: one seat with the daemon."""

    def __init__(self, post: Post, seat: int, slot: int) -> None:
        self.post = post
        self.seat = seat
        self.reminder = Reminder(post, seat)
        self.teams: tuple[Team, ...] = ()  # those two, once the group has formed
        self.slot = slot
        self.tally = post.session.segment.tally(slot)
        for word in range(tallies.WORDS):
            self.tally[word] = 0
        self.direct = False

    def counts(self) -> list[int]:
        return self.tally.tolist()

    def leave(self) -> None:
        for team in self.teams:
            team.departed(0, "this member has left it")
            if self.post.session.life.state.attached:
                self.post.session.agenda.whole(
                    self.post.leave, team.number, team.running is not None
                )

    def gone(self, member: str, why: str) -> None:
        """Nothing follows members yet."""

    def cut_off(self, member: str, error: errors.DeliveryError, lost: bool) -> None:
        if lost:
            self.post.session.tell(Command.CUT_OFF, self.seat, member, error.args[0])

    def form(self, group: int, members: list[str], direct: bool) -> None:
        self.direct = direct
        here = [each for each in members if each.startswith(f"{self.post.session.node}/")]
        self.teams = (
            Team(self, group, members, local=False),
            Team(self, group + 1, here, local=True),
        )

    def reminded(self) -> None:
        self.reminder.due = False
        for team in self.teams:
            team.exchange.reminded()


class Collective(Task):
    """It goes on when its caller times out, and the same call picks it up again."""

    def __init__(self, team: "Team", call: Call, payload: bytes, steps: Steps[Any]) -> None:
        self.call = call
        self.attended = True
        self._payload = payload
        self._team = team
        super().__init__(team.session.agenda, steps, f"the others in {call}")

    def pick_up(self, call: Call, payload: bytes) -> None:
        if self.attended:
            raise ValueError(f"another caller is still in this group's {self.call}; wait for it")
        if (call, payload) != (self.call, self._payload):
            differing = "with other data" if call == self.call else f"with {call}"
            raise ValueError(
                f"this group's {self.call} timed out or was cancelled, and cannot go on "
                f"{differing}: call it again with the same arguments, or leave the group"
            )
        self.attended = True

    def collect(self) -> Any:
        self._team.running = None
        return super().collect()

    def abandon(self, error: BaseException) -> None:
        self.attended = False
        if isinstance(error, errors.Closed):
            self.cancel(error)
        elif isinstance(error, errors.Timeout):
            self._team.exchange.spare_answers()


class Team:
    """A group, or its part on one node, as one member sees it."""

    def __init__(self, member: Member, number: int, members: list[str], *, local: bool) -> None:
        self.session = session = member.post.session
        self.number = number
        self.members = tuple(members)
        self.rank = members.index(session.address)
        self.running: Collective | None = None
        self.member = member
        self.local = local
        self._finished = 0
        self._departure = Departure(inf, "")  # the earliest
        self._mismatch = ""  # as a reason it comes before the departures that it causes
        self._parents = _parents(members)
        fan, me = max(Counter(self._parents).values()), f"rank {self.rank} ({session.address})"
        self.exchange = Exchange(member.post, member.reminder, me, fan)
        children = [rank for rank, parent in enumerate(self._parents) if parent == self.rank]
        # Other nodes come first: they are slower to reach, and have their own to pass it on to.
        children.sort(key=lambda rank: members[rank].startswith(f"{session.node}/"))
        self._children = [Neighbour(number, rank, members[rank], below=True) for rank in children]
        above = self._parents[self.rank]
        self._parent = (
            None if above is None else Neighbour(number, above, members[above], below=False)
        )
        self._neighbours = {each.rank: each for each in (self._parent, *self._children) if each}

    def barrier(self) -> Collective:
        return self._begin(Call(neighbours.BARRIER), b"", self._barrier)

    def broadcast(self, data: object, root: object) -> Collective:
        origin = arguments.integer(root, "root", 0, len(self.members) - 1)
        payload = arguments.joined(data) if origin == self.rank else b""
        call = Call(neighbours.BROADCAST, origin)
        return self._begin(call, payload, lambda: self._broadcast(payload, origin))

    def allgather(self, data: object) -> Collective:
        payload = arguments.joined(data)
        return self._begin(Call(neighbours.ALLGATHER), payload, lambda: self._allgather(payload))

    def _begin(self, call: Call, payload: bytes, steps: Callable[[], Steps[Any]]) -> Collective:
        running = self.running
        if self._finished >= self._departure.finished and (
            running is None or running.error is not None
        ):
            raise self._broken()
        if running is not None:
            running.pick_up(call, payload)
            return running
        self.running = Collective(self, call, payload, self._counted(call, steps()))
        return self.running

    def _counted(self, call: Call, steps: Steps[T]) -> Steps[T]:
        self.exchange.begin(call)
        try:
            result = yield from steps
        except Disagreement as found:
            self._disagreed(found)
            raise self._broken() from None
        except Exception as error:
            self._look_for_disagreement()
            if self._mismatch:
                raise self._broken() from None
            gone = error.address if isinstance(error, errors.DeliveryError) else ""
            self._spoil(self._finished, self.session.shielded(str, error), gone)
            raise
        if call.kind != neighbours.BROADCAST:
            self.exchange.heard_from_all()
        self.member.tally[tallies.FINISHED + self.local] = self._finished = self._finished + 1
        self._note(self._departure)  # this may have been the last that it allows
        return result

    def _note(self, departure: Departure) -> None:
        self._departure = min(self._departure, departure)
        if self._finished >= self._departure.finished:
            self.member.post.broken.add(self.number)

    def _spoil(self, finished: int, why: str, gone: str = "") -> None:
        self._note(self.session.shielded(Departure, finished, why, gone))
        mismatch = bool(self._mismatch)
        self.session.tell(Command.SPOIL, self.number, finished, why[: limits.LOG_LINE], mismatch)

    def _disagreed(self, found: Disagreement) -> None:
        self._mismatch = found.args[0]
        self._spoil(found.serial, self._mismatch)

    def _look_for_disagreement(self) -> None:
        """A member that has gone may have left the evidence behind."""

        def look() -> None:
            try:
                self.exchange.review(self._neighbours.values())
            except Disagreement as found:
                self._disagreed(found)

        if not self._mismatch and self.session.life.state.attached:
            self.session.agenda.whole(look)

    def departed(self, finished: int, why: str, gone: str = "", mismatch: bool = False) -> None:
        self._note(self.session.shielded(Departure, finished, why, gone))
        if mismatch:
            self._mismatch = self._mismatch or why
        if self.running is not None and self._finished >= finished:
            self.running.cancel(self._broken())

    def _broken(self) -> errors.Error:
        self._look_for_disagreement()
        if self._mismatch:
            return errors.Mismatch(f"{self._mismatch}; the group is broken")
        if self.session.life.state.refusal is None:
            self.member.post.launcher.tell_of_broken_group()
        _, why, gone = self._departure
        text, gone = f"the group is broken: {why}", gone if gone in self.members else ""
        return self.session.shielded(errors.PeerLost, text, gone)

    def _barrier(self) -> Steps[None]:
        exchange = self.exchange
        for child in self._children:
            yield from exchange.receive(child)
        if self._parent is not None:
            yield from exchange.send([(self._parent, b"")])
            yield from exchange.receive(self._parent)
        yield from exchange.send([(child, b"") for child in self._children])

    def _broadcast(self, payload: bytes, root: int) -> Steps[bytes]:
        source = None if root == self.rank else self._towards(root)
        if source is not None:
            payload = yield from self.exchange.receive(source)
        if onward := [each for each in self._neighbours.values() if each is not source]:
            self.exchange.review(onward)
            yield from self.exchange.send([(each, payload) for each in onward])
        return payload

    def _towards(self, rank: int) -> Neighbour | None:
        """The neighbour on the way to another member."""
        while (parent := self._parents[rank]) not in (None, self.rank):
            assert parent is not None
            rank = parent
        return self._parent if parent is None else self._neighbours[rank]

    def _allgather(self, payload: bytes) -> Steps[list[bytes]]:
        exchange, known = self.exchange, {self.rank: payload}
        has: dict[Neighbour, dict[int, bytes]] = {}
        for child in self._children:
            has[child] = _unpack((yield from exchange.receive(child)))
            known |= has[child]
        if self._parent is not None:
            yield from exchange.send([(self._parent, _pack(known))])
            known |= _unpack((yield from exchange.receive(self._parent)))
        for child, theirs in has.items():
            lacking = {rank: data for rank, data in known.items() if rank not in theirs}
            yield from exchange.send([(child, _pack(lacking))])
        return [known[rank] for rank in range(len(self.members))]


def _pack(parts: dict[int, bytes]) -> bytes:
    return bytes(msgpack.Packer().pack(parts))


def _unpack(data: bytes) -> dict[int, bytes]:
    return dict(msgpack.unpackb(data, strict_map_key=False))


def _parents(members: list[str]) -> list[int | None]:
    leaders: list[int] = []
    by_node: dict[str, int] = {}
    parents: list[int | None] = []
    for rank, member in enumerate(members):
        if (node := member.partition("/")[0]) in by_node:
            parents.append(by_node[node])
        else:
            above = radix.parent(len(leaders))
            parents.append(None if above is None else leaders[above])
            leaders.append(rank)
            by_node[node] = rank
    return parents
