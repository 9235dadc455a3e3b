"""Joining and leaving groups."""

from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation
from rml.client.groups.post import Post
from rml.formats import records, tallies
from rml.formats.notes import Command

if TYPE_CHECKING:  # loaded by the first `join`, to keep `import rml` quick
    from rml.client.groups.collectives.team import Team
    from rml.client.groups.member import Member

_TOO_LARGE_FOR_CHANNELS = (
    f"a direct group may have {limits.DIRECT_GROUP_SIZE} members, as each has channels to all"
)
_SPLIT = "split-{:x}-{}-{}"  # the group, the collective, and the first member
_TAKEN_IN = "a regroup to take this client into the group"
_LEFT_ALREADY = "this member has left the group; after a regroup, use the group that it returned"


class Seat(Operation):
    """Our place in a group. It finishes, and gives itself, when the group has formed."""

    def __init__(self, groups: "Groups", member: "Member", name: str, what: str) -> None:
        self.what = what
        super().__init__(member.post.session.agenda)
        self.member = member
        self.name = name
        self.callers = 1  # of `world`, who share it
        self.epoch = 0
        self.joined = 0  # so many of the last ranks are new
        self.heir: Heir | None = None  # from a call of `regroup` until a caller has the successor
        self._groups = groups

    def withdraw(self) -> bool:
        self._groups.leave(self)
        return True

    def abandon(self, error: BaseException) -> None:
        self.callers -= 1
        if (not self.callers or isinstance(error, errors.Closed)) and not self.cancel(error):
            self._groups.leave(self)


class Heir(Seat):
    """Our place in a successor. The others count on it, so it outlasts a caller's time-out."""

    def abandon(self, error: BaseException) -> None:
        if isinstance(error, errors.Closed):
            self.cancel(error)


class Groups:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._session = post.session
        self._seats: dict[int, Seat] = {}
        self._teams: dict[int, Team] = {}
        self._called_off: set[str] = set()
        self._numbers = count(1)
        self._free_slots: list[int] = []  # of tallies
        self._world: Seat | None = None
        self._direct_world: object = False

    def join(
        self,
        name: object,
        size: object,
        rank: object,
        direct: object,
        order: int = 0,
        late: bool = False,
    ) -> Seat:
        """If `late`, a regroup may take us in instead."""
        checked = address.check_name(name, "group name")
        members = arguments.integer(size, "group size", 1, limits.GROUP_SIZE)
        place = None if rank is None else arguments.integer(rank, "rank", 0, members - 1)
        if direct and members > limits.DIRECT_GROUP_SIZE:
            raise ValueError(_TOO_LARGE_FOR_CHANNELS)
        what = _TAKEN_IN if late else f"{members} members to join the group"
        return self._ask(checked, what, (members, order, place, bool(direct), late))

    def join_late(self, name: object) -> Seat:
        return self._ask(
            address.check_name(name, "group name"), _TAKEN_IN, (0, 0, None, False, True)
        )

    def _ask(self, name: str, what: str, terms: tuple[object, ...]) -> Seat:
        self._check_room()
        if any(seat.name == name and not seat.finished for seat in self._seats.values()):
            raise ValueError(f"this client is already joining the group {name!r}")
        return self._take_seat(name, f"{what} {name!r}", terms)

    def _take_seat(self, name: str, what: str, terms: tuple[object, ...]) -> Seat:
        member = self._new_member()
        self._seats[member.seat] = Seat(self, member, name, what)
        self._session.tell(Command.JOIN, member.seat, member.slot, name, terms)
        return self._seats[member.seat]

    def split(self, seat: Seat, local: bool, color: object, key: object) -> Operation:
        """Its result is our seat in the new group, if we have one."""
        team, direct = seat.member.teams[local], seat.member.direct and not local

        def join(serial: int, first: int, size: int, rank: int) -> Seat:
            name = self._session.shielded(_SPLIT.format, team.number, serial, first)
            return self._take_seat(name, "the split", (size, 0, rank, direct, False))

        self._check_room()
        return team.split(color, key, join)

    def suspend_split(self, seat: Seat, offspring: Seat) -> None:
        """Its caller has given up while the channels opened, and may repeat the call."""
        if seat.member.seat not in self._seats or not seat.member.teams[0].put_back_split():
            self.leave(offspring)

    def regroup(self, seat: Seat, local: bool, min_size: object, patience: object) -> Seat:
        if local:
            raise ValueError("a group's local part cannot regroup: regroup the whole group")
        most = limits.DIRECT_GROUP_SIZE if seat.member.direct else limits.GROUP_SIZE
        least = arguments.integer(min_size, "min_size", 1, most)
        seconds = self._session.shielded(_check_patience, patience)
        if seat.member.seat not in self._seats:
            raise errors.PeerLost(_LEFT_ALREADY)
        if seat.heir is None or seat.heir.error is not None:
            self._check_room()
            heir = seat.heir = Heir(self, self._new_member(), seat.name, "")
            self._seats[heir.member.seat] = heir
        heir, member = seat.heir, seat.heir.member
        if not heir.finished:
            enough = f", and for {least} members in all" if least > 1 else ""
            heir.what = f"the living members of the group {seat.name!r} to call regroup{enough}"
            terms = member.seat, member.slot, least, seconds
            seat.member.end_messages("this member has called regroup")
            self._session.tell(Command.REGROUP, seat.member.seat, *terms)
        return heir

    def succeed(self, former: Seat) -> None:
        """A caller has the successor."""
        heir, former.heir = former.heir, None
        if self._world is former:
            self._world = heir
        self.leave(former)

    def waiting(self, seat: Seat) -> int:
        return seat.member.tally[tallies.WAITING] if seat.member.seat in self._seats else 0

    def _new_member(self) -> "Member":
        from rml.client.groups.member import Member

        slot = self._free_slots.pop() if self._free_slots else len(self._seats)
        return Member(self._post, next(self._numbers), slot)

    def call_off(self, name: str, why: str) -> None:
        if name not in self._called_off:
            self._check_room()
            self._called_off.add(name)
            self._session.tell(Command.CALL_OFF, next(self._numbers), name, why[: limits.LOG_LINE])

    def _check_room(self) -> None:
        if len(self._seats) + len(self._called_off) >= limits.GROUPS:
            raise errors.Error(f"a client may be in {limits.GROUPS} groups; leave some")

    def world(self, direct: object) -> Seat:
        if self._world is None or self._world.member.seat not in self._seats:
            launcher = self._post.launcher
            name, size, order = launcher.world()
            self._world = self.join(name, size, None, direct, order, late=launcher.restart > 0)
            self._direct_world = direct
            launcher.tell_of_waiting(self._world)
        elif bool(direct) != bool(self._direct_world):
            raise ValueError("the world was formed with the other value of direct; leave it first")
        else:
            self._world.callers += 1
        return self._world

    def leave(self, seat: Seat) -> None:
        if self._seats.pop(seat.member.seat, None) is None:
            return
        self._session.tell(Command.LEAVE, seat.member.seat, seat.member.counts())
        self._free_slots.append(seat.member.slot)
        for team in seat.member.teams:
            del self._teams[team.number]
            if (offspring := team.uncollected_split()) is not None:
                self.leave(offspring)
        seat.member.leave()
        heir, seat.heir = seat.heir, None
        if heir is not None:
            heir.cancel(self._session.shielded(errors.PeerLost, _LEFT_ALREADY))
            self.leave(heir)

    def check_receives(self) -> None:
        for seat in self._seats.values():
            seat.member.check_receives()

    # What the daemon says.

    def on_formed(self, number: int, error: list[str] | None, result: Any) -> None:
        if (seat := self._seats.get(number)) is None:
            return
        if error is not None:
            seat.cancel(self._session.shielded(errors.from_wire, error))
            return
        group, members, direct, seat.epoch, seat.joined = result
        self._session.shielded(seat.member.form, group, members, direct)
        self._teams |= {team.number: team for team in seat.member.teams}
        if self._world is not None and self._world.name == seat.name and type(seat) is Seat:
            self._world, self._direct_world = seat, direct  # it may have been left out, and joined
        if seat is self._world and not seat.epoch:
            self._session.agenda.ranks = seat.member.teams[0].ranks
        seat.finish(seat)

    def on_departed(self, group: int, departure: list[Any]) -> None:
        if group in self._teams:
            self._teams[group].departed(*departure)

    def on_reminder(self, number: int) -> None:
        if seat := self._seats.get(number):
            seat.member.reminded()

    def on_gone(self, number: int, member: str, why: str) -> None:
        if seat := self._seats.get(number):
            seat.member.gone(member, why)

    def on_cut_off(self, group: int, member: str, error: errors.DeliveryError, lost: bool) -> None:
        """A route has failed, and if `lost`, with messages that were taken for sent."""
        if team := self._teams.get(group & ~records.BY_RANK):
            team.member.cut_off(member, error, lost)


def _check_patience(patience: Any) -> float | None:
    try:
        seconds = arguments.seconds(patience)
    except (TypeError, ValueError) as error:
        raise type(error)(f"patience is None or a number of seconds, not {patience!r}") from None
    return None if seconds == inf else seconds
