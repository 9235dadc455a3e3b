"""Groups, and collectives as messages along a tree.

The first member on each node speaks for it, and those members form a radix tree. So a payload
crosses the fabric once for each node. The messages have a lane of their own, which all of a
member's groups share. So that none fills it, a sender runs only a little ahead of a receiver,
and then knocks and waits for an answer.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any

import msgpack

from rml import address, errors, limits
from rml.client import arguments
from rml.client.operation import Operation, Steps, Task, outcome
from rml.client.sending import Destination
from rml.fragment import radix, records

if TYPE_CHECKING:
    from rml.client.core import Core

_BARRIER, _BROADCAST, _ALLGATHER, _ANSWER = range(4)
_KIND_BITS = 2
_KNOCK = b"\xffknock"  # then the number of parts. A payload that begins so is knocked for too.
_LEAD = limits.GROUP_LANE // 8  # bytes by which all of a member's neighbours may be ahead of it
_PART = limits.GROUP_LANE // 4
_OVERHEAD = 2 * limits.BATCH_OVERHEAD


class Collective(Task[Any]):
    """It goes on when its caller times out, and the same call picks it up again."""

    def __init__(self, team: "Team", call: tuple[int, int], steps: Steps[Any], what: str) -> None:
        self.call = call
        self.attended = True
        self._team = team
        super().__init__(team.core, steps, what)

    def collect(self) -> Any:
        self._team.running = None
        return super().collect()

    def abandon(self, error: BaseException) -> None:
        self.attended = False
        if isinstance(error, errors.Closed):
            self.cancel(error)


class Team:
    """A group, or its part on one node, as one member sees it."""

    def __init__(self, core: "Core", number: int, members: list[str], done: Callable[[], None]):
        self.core = core
        self.number = number
        self.members = tuple(members)
        self.rank = members.index(f"{core.node}/{core.name}")
        self.finished = 0
        self.running: Collective | None = None
        self.departure: tuple[float, str] = (inf, "")
        self._report = done
        self._parents = _parents(members)
        children = [rank for rank, parent in enumerate(self._parents) if parent == self.rank]
        self._lead = _LEAD // (1 + max(Counter(self._parents).values()))
        self._ahead: Counter[int] = Counter()  # by rank: bytes sent since the last knock
        # Other nodes come first: they are slower to reach, and have their own to pass it on to.
        self._children = sorted(
            children, key=lambda rank: members[rank].startswith(f"{core.node}/")
        )

    @property
    def broken(self) -> bool:
        return self.finished >= self.departure[0]

    def barrier(self) -> Collective:
        return self._begin((_BARRIER, 0), self._barrier, "a barrier")

    def broadcast(self, data: object, root: object) -> Collective:
        origin = arguments.integer(root, "root", 0, len(self.members) - 1)
        payload = _own_copy(data) if origin == self.rank else b""
        return self._begin(
            (_BROADCAST, origin), lambda: self._broadcast(payload, origin), "a broadcast"
        )

    def allgather(self, data: object) -> Collective:
        payload = _own_copy(data)
        return self._begin((_ALLGATHER, 0), lambda: self._allgather(payload), "an allgather")

    def _begin(
        self, call: tuple[int, int], steps: Callable[[], Steps[Any]], name: str
    ) -> Collective:
        running = self.running
        if self.broken and (running is None or running.error is not None):
            raise self._broken()
        if running is not None:
            if running.attended or running.call != call:
                raise ValueError(
                    "another collective of this group is unfinished; if it timed out, call it again"
                )
            running.attended = True
            return running
        self.running = Collective(self, call, self._counted(steps()), f"the others in {name}")
        return self.running

    def _counted(self, steps: Steps[Any]) -> Steps[Any]:
        try:
            result = yield from steps
        except Exception as error:
            self.departure = min(self.departure, (self.finished, str(error)))
            self.core.tell("spoil", self.number, self.finished, str(error)[: limits.LOG_LINE])
            raise
        self.finished += 1
        self._report()
        return result

    def departed(self, finished: int, why: str) -> None:
        self.departure = min(self.departure, (finished, why))
        if self.running is not None and self.finished >= finished:
            self.running.cancel(self._broken())

    def _broken(self) -> errors.PeerLost:
        self.core.groups.tell_of_broken_group()
        why = self.departure[1]
        gone = next((word for word in why.split() if word in self.members), "")
        return errors.PeerLost(f"the group is broken: {why}", gone)

    def _neighbours(self) -> list[int]:
        parent = self._parents[self.rank]
        return self._children if parent is None else [parent, *self._children]

    def _send(self, kind: int, payloads: Iterable[tuple[int, bytes]]) -> Steps[None]:
        sends, knocked = [], []
        step = min(_PART, self.core.message_limit)
        try:
            for rank, payload in payloads:
                self._ahead[rank] += len(payload) + _OVERHEAD
                within = self._ahead[rank] <= self._lead and len(payload) <= step
                if within and not payload.startswith(_KNOCK):
                    sends.append(self._post(kind, rank, payload))
                    continue
                self._ahead[rank], view = 0, memoryview(payload)
                parts = [view[start : start + step] for start in range(0, len(view), step)]
                yield from outcome(self._post(kind, rank, _KNOCK + b"%d" % len(parts)))
                knocked.append((rank, parts))
            for rank, parts in knocked:
                yield from self._take(_ANSWER, rank)
                sends += [self._post(kind, rank, part) for part in parts]
            for send in sends:
                yield from outcome(send)
        finally:
            for send in reversed(sends):
                send.cancel()

    def _post(self, kind: int, rank: int, data: bytes | memoryview) -> Operation[None]:
        node, _, name = self.members[rank].partition("/")
        to = Destination(node, name, records.GROUP, None, self.number)
        return self.core.sender.start(to, self._tag(kind), [memoryview(data)])

    def _receive(self, kind: int, rank: int) -> Steps[bytes]:
        data = yield from self._take(kind, rank)
        if not data.startswith(_KNOCK):
            return data
        yield from outcome(self._post(_ANSWER, rank, b""))
        parts = []
        for _ in range(int(data.removeprefix(_KNOCK))):
            parts.append((yield from self._take(kind, rank)))
        return b"".join(parts)

    def _take(self, kind: int, rank: int) -> Steps[bytes]:
        receiver = self.core.receiver
        node, _, name = self.members[rank].partition("/")
        receive = receiver.start(receiver.group, (self._tag(kind), node, name), None)
        if not receive.finished:
            self.core.groups.sweep()
        data: bytes = (yield from outcome(receive)).data
        return data

    def _tag(self, kind: int) -> int:
        return self.number << _KIND_BITS | kind

    def _barrier(self) -> Steps[None]:
        for child in self._children:
            yield from self._receive(_BARRIER, child)
        if (parent := self._parents[self.rank]) is not None:
            yield from self._send(_BARRIER, [(parent, b"")])
            yield from self._receive(_BARRIER, parent)
        yield from self._send(_BARRIER, [(child, b"") for child in self._children])

    def _broadcast(self, payload: bytes, root: int) -> Steps[bytes]:
        source = None if root == self.rank else self._towards(root)
        if source is not None:
            payload = yield from self._receive(_BROADCAST, source)
        onward = [(rank, payload) for rank in self._neighbours() if rank != source]
        yield from self._send(_BROADCAST, onward)
        return payload

    def _towards(self, rank: int) -> int | None:
        """The neighbour on the way to another member."""
        while (parent := self._parents[rank]) not in (None, self.rank):
            assert parent is not None
            rank = parent
        return self._parents[self.rank] if parent is None else rank

    def _allgather(self, payload: bytes) -> Steps[list[bytes]]:
        known = {self.rank: payload}
        has: dict[int, dict[int, bytes]] = {}
        for child in self._children:
            has[child] = _unpack((yield from self._receive(_ALLGATHER, child)))
            known |= has[child]
        if (parent := self._parents[self.rank]) is not None:
            yield from self._send(_ALLGATHER, [(parent, msgpack.packb(known))])
            known |= _unpack((yield from self._receive(_ALLGATHER, parent)))
        for child, theirs in has.items():
            lacking = {rank: data for rank, data in known.items() if rank not in theirs}
            yield from self._send(_ALLGATHER, [(child, msgpack.packb(lacking))])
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
        self.what = f"{size} members to join the group {name!r}"

    def withdraw(self) -> bool:
        self.core.groups.leave(self)
        return True

    def abandon(self, error: BaseException) -> None:
        self.callers -= 1
        if (not self.callers or isinstance(error, errors.Closed)) and not self.cancel(error):
            self.core.groups.leave(self)

    def report(self) -> None:
        self.core.tell("finished", self.number, self.whole.finished, self.local.finished)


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
        core.handlers.update(formed=self._formed, departed=self._departed)

    def join(self, name: object, size: object, order: int = 0) -> Seat:
        checked = address.check_name(name, "group name")
        members = arguments.integer(size, "group size", 1, limits.GROUP_SIZE)
        self._check_room()
        if any(seat.name == checked and not seat.finished for seat in self._seats.values()):
            raise ValueError(f"this client is already joining the group {checked!r}")
        seat = Seat(self._core, next(self._numbers), checked, members, order)
        self._seats[seat.number] = seat
        self._core.tell("join", seat.number, checked, members, order)
        return seat

    def call_off(self, name: object, why: str) -> None:
        checked = address.check_name(name, "group name")
        self._core.enter()
        if checked not in self._called_off:
            self._check_room()
            self._called_off.add(checked)
            self._core.tell("call_off", next(self._numbers), checked, why[: limits.LOG_LINE])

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
        self._core.tell("leave", seat.number)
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
            number = mail.message.tag >> _KIND_BITS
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
        seat.whole = self._teams[group] = Team(core, group, members, seat.report)
        seat.local = self._teams[group + 1] = Team(core, group + 1, here, seat.report)
        seat.finish(seat)

    def _departed(self, group: int, finished: int, why: str) -> None:
        if group in self._teams:
            self._teams[group].departed(finished, why)
