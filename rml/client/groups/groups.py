"""Groups, and collectives as messages along a tree.

The first member on each node speaks for it, and those members form a radix tree. So a payload
crosses the fabric once for each node.
"""

import os
from collections import Counter
from collections.abc import Callable
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any

import msgpack

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation, Steps, Task
from rml.client.groups import neighbours
from rml.client.groups.neighbours import Call, Disagreement, Exchange, Neighbour
from rml.client.mail.sending import Destination
from rml.formats import radix, records
from rml.formats.notes import Command, Notice

if TYPE_CHECKING:
    from rml.client.engine import Core


class Collective(Task[Any]):
    """It goes on when its caller times out, and the same call picks it up again."""

    def __init__(self, team: "Team", call: Call, payload: bytes, steps: Steps[Any]) -> None:
        self.call = call
        self.attended = True
        self._payload = payload
        self._team = team
        super().__init__(team.core, steps, f"the others in {call}")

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

    def __init__(self, seat: "Seat", number: int, members: list[str]) -> None:
        self.core = core = seat.core
        self.number = number
        self.members = tuple(members)
        self.rank = members.index(f"{core.node}/{core.name}")
        self.finished = 0
        self.running: Collective | None = None
        self.departure: tuple[float, str, str] = (inf, "", "")  # from when, why, and who has gone
        self._mismatch = ""  # as a reason it comes before the departures that it causes
        self._report = seat.report
        self._parents = _parents(members)
        fan, me = max(Counter(self._parents).values()), f"rank {self.rank} ({members[self.rank]})"
        self.exchange = Exchange(core, me, fan, seat.remind)
        children = [rank for rank, parent in enumerate(self._parents) if parent == self.rank]
        # Other nodes come first: they are slower to reach, and have their own to pass it on to.
        children.sort(key=lambda rank: members[rank].startswith(f"{core.node}/"))
        self._children = [Neighbour(number, rank, members[rank], below=True) for rank in children]
        above = self._parents[self.rank]
        self._parent = (
            None if above is None else Neighbour(number, above, members[above], below=False)
        )
        self._neighbours = {each.rank: each for each in (self._parent, *self._children) if each}

    @property
    def broken(self) -> bool:
        return self.finished >= self.departure[0]

    def barrier(self) -> Collective:
        return self._begin(Call(neighbours.BARRIER), b"", self._barrier)

    def broadcast(self, data: object, root: object) -> Collective:
        origin = arguments.integer(root, "root", 0, len(self.members) - 1)
        payload = _own_copy(data) if origin == self.rank else b""
        call = Call(neighbours.BROADCAST, origin)
        return self._begin(call, payload, lambda: self._broadcast(payload, origin))

    def allgather(self, data: object) -> Collective:
        payload = _own_copy(data)
        return self._begin(Call(neighbours.ALLGATHER), payload, lambda: self._allgather(payload))

    def _begin(self, call: Call, payload: bytes, steps: Callable[[], Steps[Any]]) -> Collective:
        running = self.running
        if self.broken and (running is None or running.error is not None):
            raise self._broken()
        if running is not None:
            running.pick_up(call, payload)
            return running
        self.running = Collective(self, call, payload, self._counted(call, steps()))
        return self.running

    def _counted(self, call: Call, steps: Steps[Any]) -> Steps[Any]:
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
            self._spoil(self.finished, str(error), getattr(error, "address", ""))
            raise
        if call.kind != neighbours.BROADCAST:
            self.exchange.heard_from_all()
        self.finished += 1
        self._report()
        return result

    def _spoil(self, finished: int, why: str, gone: str = "") -> None:
        self.departure = min(self.departure, (finished, why, gone))
        mismatch = bool(self._mismatch)
        self.core.tell(Command.SPOIL, self.number, finished, why[: limits.LOG_LINE], mismatch)

    def _disagreed(self, found: Disagreement) -> None:
        self._mismatch = str(found)
        self._spoil(found.serial, self._mismatch)

    def _look_for_disagreement(self) -> None:
        """A member that has gone may have left the evidence behind."""

        def look() -> None:
            try:
                self.exchange.review(self._neighbours.values())
            except Disagreement as found:
                self._disagreed(found)

        if not (self._mismatch or self.core.detached):
            self.core.guard.whole(look)

    def departed(self, finished: int, why: str, gone: str = "", mismatch: bool = False) -> None:
        self.departure = min(self.departure, (finished, why, gone))
        if mismatch:
            self._mismatch = self._mismatch or why
        if self.running is not None and self.finished >= finished:
            self.running.cancel(self._broken())

    def _broken(self) -> errors.Error:
        self._look_for_disagreement()
        if self._mismatch:
            return errors.Mismatch(f"{self._mismatch}; the group is broken")
        self.core.groups.tell_of_broken_group()
        _, why, gone = self.departure
        return errors.PeerLost(f"the group is broken: {why}", gone if gone in self.members else "")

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
            yield from exchange.send([(self._parent, msgpack.packb(known))])
            known |= _unpack((yield from exchange.receive(self._parent)))
        for child, theirs in has.items():
            lacking = {rank: data for rank, data in known.items() if rank not in theirs}
            yield from exchange.send([(child, msgpack.packb(lacking))])
        return [known[rank] for rank in range(len(self.members))]


def _own_copy(data: object) -> bytes:
    return data if type(data) is bytes else b"".join(arguments.parts(data))


def _unpack(data: bytes) -> dict[int, bytes]:
    return dict(msgpack.unpackb(data, strict_map_key=False))


def _parents(members: list[str]) -> list[int | None]:
    leaders: list[int] = []
    parents: list[int | None] = []
    for rank, member in enumerate(members):
        if leaders and members[leaders[-1]].partition("/")[0] == member.partition("/")[0]:
            parents.append(leaders[-1])
        else:
            above = radix.parent(len(leaders))
            parents.append(None if above is None else leaders[above])
            leaders.append(rank)
    return parents


class Seat(Operation["Seat"]):
    """Our place in a group. It finishes when the group has formed."""

    whole: Team
    local: Team

    def __init__(self, core: "Core", number: int, name: str, size: int, order: int) -> None:
        super().__init__(core)
        self.order = order
        self.number = number
        self.name = name
        self.callers = 1  # of `world`, who share it
        self._reminder_due = False
        self.what = f"{size} members to join the group {name!r}"

    def withdraw(self) -> bool:
        self.core.groups.leave(self)
        return True

    def abandon(self, error: BaseException) -> None:
        self.callers -= 1
        if (not self.callers or isinstance(error, errors.Closed)) and not self.cancel(error):
            self.core.groups.leave(self)

    def report(self) -> None:
        self.core.tell(Command.FINISHED, self.number, self.whole.finished, self.local.finished)

    def remind(self) -> None:
        """A client has no clock of its own, so its daemon tells it when a while has passed."""
        if not self._reminder_due:
            self._reminder_due = True
            self.core.tell(Command.REMIND, self.number)

    def reminded(self) -> None:
        self._reminder_due = False
        self.whole.exchange.reminded()
        self.local.exchange.reminded()


def bystander_tag(rank: int) -> int:
    return 1 << 32 | rank


class Groups:
    def __init__(self, core: "Core") -> None:
        self._core = core
        self._seats: dict[int, Seat] = {}
        self._teams: dict[int, Team] = {}
        self._left: dict[int, None] = {}  # the numbers of the latest teams that we have left
        self._called_off: set[str] = set()
        self._numbers = count(1)
        self._world: Seat | None = None
        self._told_run = False
        core.handlers.update(
            {
                Notice.FORMED: self._formed,
                Notice.DEPARTED: self._departed,
                Notice.REMINDER: self._reminder,
            }
        )

    def join(self, name: object, size: object, order: int = 0) -> Seat:
        checked = address.check_name(name, "group name")
        members = arguments.integer(size, "group size", 1, limits.GROUP_SIZE)
        self._check_room()
        if any(seat.name == checked and not seat.finished for seat in self._seats.values()):
            raise ValueError(f"this client is already joining the group {checked!r}")
        seat = Seat(self._core, next(self._numbers), checked, members, order)
        self._seats[seat.number] = seat
        self._core.tell(Command.JOIN, seat.number, checked, members, order)
        return seat

    def call_off(self, name: object, why: str) -> None:
        checked = address.check_name(name, "group name")
        self._core.enter()
        if checked not in self._called_off:
            self._check_room()
            self._called_off.add(checked)
            self._core.tell(Command.CALL_OFF, next(self._numbers), checked, why[: limits.LOG_LINE])

    def _check_room(self) -> None:
        if len(self._seats) + len(self._called_off) >= limits.GROUPS:
            raise errors.Error(f"a client may be in {limits.GROUPS} groups; leave some")

    def world(self) -> Seat:
        if self._world is None or self._world.number not in self._seats:
            try:
                name, size, rank = (os.environ[f"RML_{v}"] for v in ("WORLD", "WORLD_SIZE", "RANK"))
            except KeyError:
                raise errors.Error(
                    "there is no world: start this program with rml-cli run"
                ) from None
            self._world = self.join(name, int(size), arguments.integer(int(rank), "RML_RANK"))
        else:
            self._world.callers += 1
        return self._world

    def tell_of_broken_group(self) -> None:
        """Lets `rml-cli run` know that if this copy fails now, another may be the cause."""
        core, node = self._core, os.environ.get("RML_RUN_NODE")
        if node and self._world is not None and not self._told_run and core.refusal is None:
            self._told_run = True
            run = Destination(address.check_node(node), self._world.name, records.MAIL, None)
            core.sender.start(run, bystander_tag(self._world.order), [])

    def leave(self, seat: Seat) -> None:
        if self._seats.pop(seat.number, None) is None:
            return
        self._core.tell(Command.LEAVE, seat.number)
        for team in (seat.whole, seat.local) if hasattr(seat, "whole") else ():
            del self._teams[team.number]
            team.departed(0, "this member has left it")
            self._left[team.number] = None
            if len(self._left) > limits.GROUPS:
                del self._left[next(iter(self._left))]
            if not self._core.detached:
                self._core.guard.whole(self._clear_up_after, team)

    def _clear_up_after(self, team: Team) -> None:
        self._core.sender.retire_routes(team.number)
        if team.running is not None:  # large parts may be waiting for it
            self._core.receiver.pull(everything=True)
            self.sweep()

    def sweep(self) -> None:
        """Drops what was sent for collectives that will never finish, to keep the lane clear."""
        receiver = self._core.receiver
        for mail in list(receiver.group.backlog.all.values()):
            number = neighbours.team_of(mail.message.tag)
            if number in self._left or (number in self._teams and self._teams[number].broken):
                receiver.group.backlog.remove(mail.number)
                receiver.mark_taken(mail)

    def _formed(self, number: int, error: list[str] | None, result: Any) -> None:
        seat, core = self._seats.get(number), self._core
        if seat is None:
            return
        if error is not None:
            seat.cancel(errors.from_wire(error))
            return
        group, members = result
        here = [member for member in members if member.startswith(f"{core.node}/")]
        seat.whole = self._teams[group] = Team(seat, group, members)
        seat.local = self._teams[group + 1] = Team(seat, group + 1, here)
        seat.finish(seat)

    def _departed(self, group: int, departure: list[Any]) -> None:
        if group in self._teams:
            self._teams[group].departed(*departure)

    def _reminder(self, number: int) -> None:
        if number in self._seats:
            self._seats[number].reminded()
