"""Seeded faults against the real forming and parting of groups.

Members join at their own pace, and some give up or leave. A group that nobody has called broken
must be whole, and one that nothing has harmed must form and stay.
"""

from dataclasses import dataclass, field
from itertools import count

from rml.protocol.groups.roster import Terms

from .scenario import LAYOUTS, Scenario


@dataclass(eq=False)
class Member:
    host: object
    address: str
    seat: object = None
    outcome: object = None  # the group's number and members, or an error
    broken: str | None = None  # why, as it was told
    left: bool = False
    root: str | None = None  # at which it asked
    party: list = field(default_factory=list)

    @property
    def present(self):
        return self.host.running and not self.left

    @property
    def formed(self):
        return isinstance(self.outcome, list)

    def join(self, name):
        groups, self.root = self.host.node.groups, self.host.daemon.table.root()
        self.seat = groups.join(
            name, Terms(len(self.party)), self.address, self._formed, self._notify
        )

    def leave(self):
        if self.seat and not self.left:
            self.left = True
            self.host.node.groups.leave(self.seat, "has left it")

    def _formed(self, outcome):
        assert self.outcome is None, f"{self.address} was answered twice"
        self.outcome = outcome

    def _notify(self, notice, number, departure):
        if self.formed and number == self.outcome[0]:
            self.broken = departure.why


class Groups(Scenario):
    layouts = (*LAYOUTS[2:], dict.fromkeys("abcdefg", ("plain",)))  # the last has an inner node

    def __init__(self, seed):
        super().__init__(seed)
        self.parties = []
        self.serials = count()

    def act(self, host):
        random, name = self.random, f"group-{next(self.serials)}"
        hosts = [host, *(other for other in self.others(host) if random.random() < 0.85)]
        party = []
        for each in hosts + random.choices(hosts, k=random.randrange(3)):
            party.append(Member(each, f"{each.name}/m{next(self.serials)}", party=party))
        for member in party:
            self.later(0.01, member, member.join, name)
        if random.random() < 0.3:
            leaver = random.choice(party)
            self.later(random.choice([0.02, 0.5]), leaver, leaver.leave)
        self.parties.append(party)

    def later(self, seconds, member, *call):
        self.world.after(self.random.uniform(0, seconds), member.host.run, *call)

    def members(self):
        return (member for party in self.parties for member in party)

    def check_nothing_waits_on(self, dead):
        for member in self.members():
            doomed = any(other.host is dead for other in member.party) and member.host is not dead
            if doomed and member.present and member.formed:
                assert member.broken, f"{member.address} waits on the dead"

    def conclude(self):
        self.wait(1.5)
        for party in self.parties:
            self.check_party(party)
        for member in self.members():
            member.host.run(member.leave)

    def check_party(self, party):
        whole = all(member.present for member in party)
        nodes = {node for member in party for node in (member.host.name, member.root)}
        unharmed = whole and not self.excuses & nodes
        for member in filter(lambda member: member.present, party):
            if member.formed and not member.broken:
                assert whole, f"{member.address} was not told that a member has gone"
                assert sorted(member.outcome[1]) == sorted(other.address for other in party)
                assert all(other.outcome == member.outcome for other in party), "rosters differ"
                assert not any(other.broken for other in party), "only some call it broken"
            elif not member.outcome and whole:
                assert not unharmed, f"{member.address} waits in vain"
                assert any(other.outcome for other in party), "a full group did not form"
            else:
                assert not unharmed, f"failed without cause: {member.broken or member.outcome}"

    def holdings(self, host):
        groups = host.node.groups
        return {
            "seats": groups._seats,
            "groups": groups._groups,
            "meetings": host.node.rendezvous._meetings,
            "conversations in use": host.conversations_in_use(),
        }
