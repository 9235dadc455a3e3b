"""How a group's daemons agree on its one successor: single-decree Paxos, weighted by members.

Rules:
1. The acceptors are the daemons of the roster, each in the life that the roster names. One that has
   restarted, or has dropped its record of the group, never votes on it again.
2. A coordinator holds a ballot in two halves. First a quorum promises to ignore lower ballots.
   Then a quorum accepts a decree: that of the highest ballot which any promiser had accepted, or
   else the coordinator's own. That decree is chosen, and the successor follows from it alone.
3. A vote names the daemon's living members, whether or not they have called `regroup`. A set of
   votes is a quorum if those members outweigh all the members of the other daemons. More members
   weigh more; of two sets of one size, that with the lowest rank does.
4. A member that goes before its daemon has ever voted is *struck*. Whoever hears of that, by any
   way, leaves it out of the other daemons' members. Any later death counts only through rule 3,
   that is, together with a vote of the daemon that saw it.

Why there is one successor. Paxos needs only that any two quorums share an acceptor. Take two, A and
B, that share none, whenever they voted and whichever deaths they knew of. The members that B's
votes name are on daemons outside A, and none is ever struck, as each lived to be named. So A's
coordinator weighed all of them against A: A's members outweigh B's. Likewise B's outweigh A's,
which cannot be. Forgetting is harmless, since it only turns an acceptor into one that is silent.

The rest (who coordinates, whom it waits for, and who joins) decides only which decree is proposed.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from rml.protocol.groups.roster import Roster
from rml.protocol.links.votes import Ballot, Decree, Standing, Vote

NO_BALLOT = (0, 0)


@dataclass(slots=True)
class Acceptor:
    ticket: int  # the first that the roster has for this node
    promised: Ballot = NO_BALLOT
    accepted: Ballot = NO_BALLOT
    decree: Decree | None = None

    @property
    def has_voted(self) -> bool:
        return self.promised != NO_BALLOT

    def vote(self, ballot: Ballot, decree: Decree | None, living: list[int]) -> Vote:
        """Without a decree it is asked for a promise."""
        if ballot >= self.promised:
            self.promised = ballot
            if decree is not None:
                self.accepted, self.decree = ballot, decree
        return Vote(self.promised, self.accepted, self.decree if decree is None else None, living)

    def standing(self) -> Standing:
        """As it is once all the node's members have gone."""
        return Standing(0, [], [], 0, None, [], self.promised[0], self.decree is not None)


def is_quorum(named: Collection[int], others: Collection[int]) -> bool:
    """Both hold ranks."""
    return _weight(named) > _weight(others)


def _weight(ranks: Collection[int]) -> tuple[int, int]:
    return len(ranks), -min(ranks, default=0)


def successor(roster: Roster, decree: Decree) -> Roster:
    seats = {
        member: ticket
        for member, ticket in zip(roster.members, decree.tickets, strict=True)
        if ticket
    }
    survivors = len(seats)
    known = dict(
        zip(roster.nodes, zip(roster.incarnations, roster.lives, strict=True), strict=True)
    )
    lives = {node: known[node] for node in (member.partition("/")[0] for member in seats)}
    for joiner in decree.joiners:
        life = lives.setdefault(joiner.address.partition("/")[0], (joiner.incarnation, joiner.life))
        if life[1] == joiner.life:
            seats.setdefault(joiner.address, joiner.ticket)
    identity = msgspec.msgpack.encode([roster.number, decree])
    return Roster(
        int.from_bytes(hashlib.blake2b(identity, digest_size=7).digest(), "little") << 1,
        list(seats),
        list(seats.values()),
        list(lives),
        [incarnation for incarnation, _ in lives.values()],
        [life for _, life in lives.values()],
        roster.direct,
        roster.epoch + 1,
        len(seats) - survivors,
        roster.number,
    )
