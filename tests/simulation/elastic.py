"""Members that regroup whenever their group breaks, and the promises that they are owed.

They run on the daemons of `exchange.py` or on the whole nodes of `fabric.py`.
"""

from typing import NamedTuple

from rml.formats import tallies
from rml.protocol.groups.roster import Terms


class Outcome(NamedTuple):
    number: int
    members: list
    direct: bool
    epoch: int
    joined: int


class Member:
    def __init__(self, crew, host, name):
        self.crew, self.world, self.host = crew, crew.world, host
        self.address = f"{host.name}/{name}"
        self.min_size, self.patience = 1, None
        self.thinks = 0.001  # seconds at most, before it reacts; None if it never does
        self.retries = 0  # after a failed regroup; then it joins anew if `rejoins`
        self.rejoins = False
        self.seat = self.heir = None
        self.group = None  # an Outcome
        self.broken = None  # why
        self.errors = []
        self.gone = False

    @property
    def alive(self):
        return self.host.running and not self.gone

    @property
    def waiting(self):
        return self.seat.tally[tallies.WAITING]

    @property
    def in_a_call(self):
        return self.alive and bool(self.heir or (self.seat and not self.group))

    @property
    def _groups(self):
        return self.host.node.groups

    def _soon(self, action, seconds=0):
        """As a client does: never from within its daemon's step."""
        self.world.after(self.world.random.uniform(0, seconds), self.host.run, action)

    def ask(self, terms):
        if not self.gone:
            fields = self.crew.name, terms, self.address, self._formed, self._notify
            self.seat = self._groups.join(*fields)

    def join(self):
        self.ask(Terms(0, late=True))

    def regroup(self):
        if self.alive and self.group:
            self.heir = self.heir or self._groups.heir_to(self.seat, self._formed)
            self._groups.regroup(self.seat, self.heir, self.min_size, self.patience)

    def die(self):
        self.gone = True
        self._leave()

    def _leave(self):
        seats, self.seat, self.heir, self.group = (self.heir, self.seat), None, None, None
        for seat in filter(None, seats):
            self._groups.leave(seat, "is lost")

    def _formed(self, outcome):
        if isinstance(outcome, Exception):
            self.errors.append(outcome)
            self._soon(self._failed)
            return
        former, outcome = self.heir and self.seat, Outcome(*outcome)
        self.seat, self.heir = self.heir or self.seat, None
        self.crew.note(self, outcome, self.seat.groups[0].roster.predecessor)
        self.group, self.broken = outcome, None
        if former:
            self._soon(lambda: self._groups.leave(former, "has left it"))

    def _failed(self):
        if self.heir and self.retries and "cannot go on" in str(self.errors[-1]):
            self.retries -= 1
            heir, self.heir = self.heir, None
            self._groups.leave(heir, "has left it")
            self._soon(self.regroup, self.world.peer_timeout)
        elif not self.gone:
            self._leave()
            if self.rejoins:
                self.join()

    def _notify(self, notice, number, departure):
        if self.group and number == self.group.number and not self.broken:
            self.broken, group = departure.why, self.group
            if self.thinks is not None:
                # A cut that no relay goes round can break one successor after the other.
                thinks = self.thinks if group.epoch < 50 else self.world.peer_timeout
                self._soon(lambda: self.group is group and self._react(), thinks)

    def _react(self):
        if not self.heir:
            self.regroup()


class Crew:
    """All who have to do with the groups of one name."""

    def __init__(self, world, name="g"):
        self.world, self.name = world, name
        self.members = []
        self.outcomes = {}  # by number
        self.successors = {}  # likewise

    def add(self, node):
        self.members.append(Member(self, self.world.hosts[node], f"m{len(self.members)}"))
        return self.members[-1]

    def form(self, nodes):
        """Their ranks are their places in `nodes`."""
        members = [self.add(node) for node in nodes]
        for rank, member in enumerate(members):
            member.host.run(member.ask, Terms(len(members), rank=rank))
        return members

    def add_joiner(self, node):
        member = self.add(node)
        member.host.run(member.join)
        return member

    def note(self, member, outcome, predecessor):
        """Somebody's call returns."""
        new = outcome.number not in self.outcomes
        assert self.outcomes.setdefault(outcome.number, outcome) == outcome, "members disagree"
        survivors = outcome.members[: len(outcome.members) - outcome.joined]
        if predecessor is not None:
            successor = self.successors.setdefault(predecessor, outcome.number)
            assert successor == outcome.number, "a group has two successors"
        if member.group:
            assert predecessor == member.group.number and member.address in survivors
            assert len(outcome.members) >= member.min_size, "the successor is too small"
        else:
            assert member.address in outcome.members[len(survivors) if outcome.epoch else 0 :]
        if new and (former := self.outcomes.get(predecessor)):
            kept = set(survivors)
            assert survivors == [each for each in former.members if each in kept]
            assert outcome.epoch == former.epoch + 1

    def living(self):
        return [member for member in self.members if member.alive]

    def check_at_rest(self):
        """Nobody waits in `regroup`, or in a group that it wrongly takes for whole."""
        seated = {}
        for member in self.living():
            assert not member.heir, f"{member.address} waits in regroup"
            if member.group and not member.broken:
                seated.setdefault(member.group.number, []).append(member)
        joiners = sum(member.in_a_call for member in self.members)
        for number, members in seated.items():
            expected = self.outcomes[number].members
            assert sorted(each.address for each in members) == sorted(expected), "one is missing"
            if not getattr(self.world, "cuts", None):
                assert {each.waiting for each in members} == {joiners}, "`waiting` is wrong"
        return list(seated.values())

    def check_together(self, members):
        assert [each.errors for each in members if each.errors] == [], "failed without cause"
        assert all(each.group and not each.broken for each in members), "some have no group"
        assert len({each.group.number for each in members}) == 1

    def disband(self):
        for member in self.members:
            member.thinks = None
            member.host.run(member.die)


def holdings(host):
    groups, lobby = host.node.groups, host.node.rendezvous.lobby
    successions = groups.successions
    return {
        "seats": groups._seats or successions._heirs,
        "groups": groups._groups or groups._lookout._groups,
        "successions": successions._open or successions._successors,
        "joiners": lobby._rooms or lobby._joiners or host.node.rendezvous._meetings,
        "conversations in use": host.conversations_in_use(),
    }
