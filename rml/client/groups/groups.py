"""Joining and leaving groups."""

from itertools import count
from typing import TYPE_CHECKING, Any

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation
from rml.client.groups.post import Post
from rml.formats import records
from rml.formats.notes import Command

if TYPE_CHECKING:  # loaded by the first `join`, to keep `import rml` quick
    from rml.client.groups.team import Member, Team

_TOO_LARGE_FOR_CHANNELS = (
    f"a direct group may have {limits.DIRECT_GROUP_SIZE} members, as each has channels to all"
)


class Seat(Operation):
    """Our place in a group. It finishes, and gives itself, when the group has formed."""

    def __init__(self, groups: "Groups", member: "Member", name: str, size: int) -> None:
        self.what = f"{size} members to join the group {name!r}"
        super().__init__(member.post.session.agenda)
        self.member = member
        self.name = name
        self.callers = 1  # of `world`, who share it
        self._groups = groups

    def withdraw(self) -> bool:
        self._groups.leave(self)
        return True

    def abandon(self, error: BaseException) -> None:
        self.callers -= 1
        if (not self.callers or isinstance(error, errors.Closed)) and not self.cancel(error):
            self._groups.leave(self)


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
        self, name: object, size: object, rank: object, direct: object, order: int = 0
    ) -> Seat:
        checked = address.check_name(name, "group name")
        members = arguments.integer(size, "group size", 1, limits.GROUP_SIZE)
        place = None if rank is None else arguments.integer(rank, "rank", 0, members - 1)
        if direct and members > limits.DIRECT_GROUP_SIZE:
            raise ValueError(_TOO_LARGE_FOR_CHANNELS)
        self._check_room()
        if any(seat.name == checked and not seat.finished for seat in self._seats.values()):
            raise ValueError(f"this client is already joining the group {checked!r}")
        member = self._new_member()
        self._seats[member.seat] = Seat(self, member, checked, members)
        terms = members, order, place, bool(direct)
        self._session.tell(Command.JOIN, member.seat, member.slot, checked, terms)
        return self._seats[member.seat]

    def _new_member(self) -> "Member":
        from rml.client.groups.team import Member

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
            name, size, order = self._post.launcher.world()
            self._world, self._direct_world = self.join(name, size, None, direct, order), direct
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
        seat.member.leave()

    # What the daemon says.

    def on_formed(self, number: int, error: list[str] | None, result: Any) -> None:
        if (seat := self._seats.get(number)) is None:
            return
        if error is not None:
            seat.cancel(self._session.shielded(errors.from_wire, error))
            return
        self._session.shielded(seat.member.form, *result)
        self._teams |= {team.number: team for team in seat.member.teams}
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
