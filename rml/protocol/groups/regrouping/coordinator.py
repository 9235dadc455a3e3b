"""The daemon that sees one regroup through: it canvasses, recruits, and holds the ballot.

A canvass is answered whenever that node's standing is new, so the coordinator follows all nodes
without a timer. Nobody votes until the members are ready, so those who go meanwhile are struck.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf
from random import Random
from typing import Any

from rml import errors, limits
from rml.protocol.groups.group import Group
from rml.protocol.groups.lobby import SETTLING
from rml.protocol.groups.regrouping import ballots
from rml.protocol.groups.roster import Roster, hand_down, hand_to, heard_of, reach
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.links.votes import Ballot, Decree, Joiner, Standing, Vote
from rml.protocol.timers import Alarm

# Shares of the peer time-out.
GRACE = 1 / 10  # for a daemon's answer that the regroup can do without
FIRST_PAUSE, LONGEST_PAUSE = 1 / 1000, 1 / 10  # after a ballot that has failed


class Coordinator:
    def __init__(
        self,
        network: Network,
        group: Group,
        acceptor: ballots.Acceptor,
        give_way: Callable[[int], None],
        fail: Callable[[Exception], None],
    ) -> None:
        """It stops before it gives way to the node at an earlier place, and before it fails."""
        self._network, self._timers = network, network.timers
        self._group, self._roster = group, group.roster
        self._acceptor = acceptor
        self._give_way, self._fail = give_way, fail
        self._places = {node: place for place, node in enumerate(group.roster.nodes)}
        self._place = self._places[network.name]
        self._ranks = group.roster.ranks_by_place()  # less those that are struck
        self._standings: dict[int, Standing] = {}
        # Sets of places, so that an answer costs the same in a group of any size.
        self._silent: set[int] = set()  # they have yet to answer
        self._tardy: set[int] = set()  # some of their members have yet to call
        self._strangers: set[int] = set()  # news of their joining the cluster may be under way
        self._sent_roster: set[int] = set()
        self._lost: dict[int, str] = {}  # with the reason
        self._deadlines: dict[int, float] = {}
        self._deadline = inf  # no later than the earliest of those
        self._grace_ends = self._timers.now + GRACE * network.peer_timeout
        self._recount = True  # the quorum may have gone
        self._round = 0
        self._pause = FIRST_PAUSE
        self._lobby: Conversation | None = None  # where joiners may be kept for us
        self._shunned: set[str] = set()  # joiners that the root reaches, but we do not
        self._short_since = inf  # of as many joiners as are said to wait
        self._step: object = None  # what is under way; answers to any other are stale
        self._stirred = self._stopped = False
        self._alarm = Alarm(self._timers, self.consider)
        self._step_alarm = Alarm(self._timers, self._rest)

    def start(self, struck: Iterable[int]) -> None:
        self._strike(struck)
        for place, ranks in enumerate(self._ranks):
            if ranks:
                self._canvass(place)
        self.consider()

    def stop(self) -> None:
        self._stopped, self._step = True, None
        self._alarm.cancel()
        self._step_alarm.cancel()
        self._release()

    def node_changed(self, node: str) -> None:
        place = self._places.get(node)
        self._shunned.clear()
        if place is not None and (place in self._lost or place in self._strangers):
            self._canvass(place)
        self.consider()

    # Following the nodes.

    def _canvass(self, place: int, seen: int = 0) -> None:
        roster = self._roster
        self._strangers.discard(place)
        self._lost.pop(place, None)
        if self._timers.now < self._grace_ends and not heard_of(self._network, roster, place):
            self._strangers.add(place)
        elif isinstance(conversation := reach(self._network, roster, place), Exception):
            self._lose(place, str(conversation))
        else:
            if place not in self._standings:
                self._silent.add(place)
            tickets = [roster.tickets[rank] for rank in self._ranks[place]]
            answered = partial(self._canvassed, place, conversation)
            fields = roster.number, tickets, seen, self._group.departure
            conversation.request(answered, Call.CANVASS, *fields)

    def _canvassed(self, place: int, conversation: Conversation, answer: Any) -> None:
        if self._stopped or not self._ranks[place]:
            return
        if isinstance(answer, Standing) and answer.living and place < self._place:
            self.stop()
            self._give_way(place)
            return
        if isinstance(answer, Standing):
            self._note(place, answer)
        elif conversation.fate:
            self._forget(place)
            self._canvass(place)
        elif answer is True and place not in self._sent_roster:  # the roster has missed it
            self._sent_roster.add(place)
            hand_to(conversation, self._roster, self._group.departure)
            self._canvass(place)
        else:
            self._lose(place, f"node {conversation.node} no longer knows the group")
        self.consider()

    def _note(self, place: int, standing: Standing) -> None:
        former, ranks = self._standings.get(place), self._ranks[place]
        living = ranks.intersection(standing.living)
        called = [(rank, ticket) for rank, ticket in standing.called if rank in living]
        recount = self._recount or former is None or len(former.living) != len(living)
        self._forget(place)
        self._recount = recount
        self._standings[place] = standing._replace(living=list(living), called=called)
        self._round = max(self._round, standing.round)
        if len(called) < len(living):
            self._tardy.add(place)
        if standing.patience is not None:
            self._deadlines[place] = self._timers.now + standing.patience
            self._deadline = min(self._deadline, self._deadlines[place])
        self._strike(standing.struck)
        if not standing.round:
            self._strike(ranks - living)
        if living and ranks:
            self._canvass(place, standing.version)

    def _strike(self, ranks: Iterable[int]) -> None:
        members = self._roster.members
        for rank in ranks:
            if rank < len(members):
                place = self._places[members[rank].partition("/")[0]]
                self._ranks[place].discard(rank)
                if not self._ranks[place]:
                    self._forget(place)

    def _forget(self, place: int) -> None:
        self._recount = True
        for places in (self._silent, self._tardy, self._strangers):
            places.discard(place)
        for table in (self._standings, self._deadlines, self._lost):
            table.pop(place, None)

    def _lose(self, place: int, why: str) -> None:
        self._forget(place)
        self._lost[place] = why

    # Deciding when to go on.

    def consider(self) -> None:
        """Something has changed."""
        self._stirred = self._step is not None
        if self._stopped or self._stirred:
            return
        if self._timers.now >= self._grace_ends:
            for place in list(self._strangers):
                self._canvass(place)
        ready = self._has_heard_all() and self._have_all_called()
        if not (ready or (self._recount and not self._silent and not self._strangers)):
            return
        self._recount = False
        named, others = self._weigh(self._standings)
        if ballots.is_quorum(named, others):
            if ready and any(each.called for each in self._standings.values()):
                self._recruit()
        elif not self._silent:
            self.stop()
            self._fail(self._outweighed(len(named), len(others)))

    def _has_heard_all(self) -> bool:
        """Or waited for them as long as it need."""
        if self._silent and not self._is_patience_over():
            return False
        return not (self._silent or self._strangers) or self._has_come(self._grace_ends)

    def _have_all_called(self) -> bool:
        return not self._tardy or self._is_patience_over()

    def _is_patience_over(self) -> bool:
        if self._timers.now >= self._deadline:
            self._deadline = min(self._deadlines.values(), default=inf)
        return self._has_come(self._deadline)

    def _has_come(self, moment: float) -> bool:
        """If not, we look again then."""
        if self._timers.now < moment:
            self._alarm.within(max(moment - self._timers.now, 1e-6))
        return self._timers.now >= moment

    def _weigh(self, answers: Mapping[int, Standing | Vote]) -> tuple[list[int], list[int]]:
        named: list[int] = []
        others: list[int] = []
        for place, ranks in enumerate(self._ranks):
            if place in answers:
                named += ranks.intersection(answers[place].living)
            else:
                others += ranks
        return named, others

    def _outweighed(self, named: int, others: int) -> Exception:
        place = min(self._lost, default=self._place)
        tie = ", and the lowest rank is among the others" if named == others else ""
        return errors.PeerLost(
            f"group {self._group.name!r} cannot go on here: only {named} of its {named + others} "
            f"members are within reach{tie} ({self._lost.get(place, 'all have gone')})",
            self._roster.nodes[place],
        )

    def _begin_step(self) -> object:
        self._step_alarm.cancel()
        self._step = object()
        return self._step

    def _end_step_in(self, share: float, then: Callable[[], None]) -> None:
        self._step_alarm = Alarm(self._timers, then)
        self._step_alarm.within(share * self._network.peer_timeout)

    def _rest(self) -> None:
        self._step_alarm.cancel()
        self._step = None
        self._release()
        if self._stirred:
            self.consider()

    def _back_off(self) -> None:
        """For different times, so that of two coordinators one gets through."""
        self._begin_step()
        self._release()
        self._stirred = True
        luck = Random(self._round * limits.MAX_MEMBERS + self._place).random()
        self._end_step_in(self._pause * luck, self._rest)
        self._pause = min(2 * self._pause, LONGEST_PAUSE)

    # Joiners.

    def _recruit(self) -> None:
        network, roster, standings = self._network, self._roster, self._standings.values()
        survivors = [roster.members[rank] for each in standings for rank, _ in each.called]
        needed = max(each.min_size for each in standings) - len(survivors)
        if any(each.has_accepted for each in standings):
            needed = 0  # that decree may be chosen, and its joiners seated
        root, step = network.membership.root(), self._begin_step()
        if network.state(root) not in ALIVE:
            self._recruited(step, needed, [])
            return
        room = (limits.DIRECT_GROUP_SIZE if roster.direct else limits.GROUP_SIZE) - len(survivors)
        others = [*survivors, *self._shunned]
        fields = self._group.name, roster.number, max(needed, 0), max(room, 0), others
        self._lobby = network.conversation(root)
        self._lobby.request(partial(self._recruited, step, needed), Call.RECRUIT, *fields)
        if needed <= 0 and not self._group.waiting:
            self._end_step_in(GRACE, partial(self._recruited, step, needed, []))

    def _recruited(self, step: object, needed: int, joiners: list[Joiner] | Exception) -> None:
        if step is not self._step:
            return
        if isinstance(joiners, Exception):
            self._back_off()
        elif shunned := [each.address for each in joiners if self._is_lost(each)]:
            self._shunned.update(shunned)  # they would break one successor after the other
            self._back_off()
        elif len(joiners) < needed or self._expects_more(len(joiners) + len(self._shunned)):
            self._rest()
        else:
            self._round = max(self._round, self._acceptor.promised[0]) + 1
            ballot = self._round, self._place
            self._acceptor.vote(ballot, None, [])  # so that this node never holds it twice
            self._ask(list(self._standings), ballot, None, partial(self._promised, ballot, joiners))

    def _is_lost(self, joiner: Joiner) -> bool:
        node = joiner.address.partition("/")[0]
        life = self._network.membership.get(node)
        if life is None or life.incarnation < joiner.incarnation:
            return False  # we have yet to hear of it
        return life.ident != joiner.life or self._network.state(node) not in ALIVE

    def _expects_more(self, found: int) -> bool:
        """After a change of root, those who wait need a moment to find the new one."""
        if found >= self._group.waiting:
            self._short_since = inf
            return False
        self._short_since = min(self._short_since, self._timers.now)
        return not self._has_come(self._short_since + SETTLING * self._network.peer_timeout)

    def _release(self) -> None:
        lobby, self._lobby = self._lobby, None
        if lobby is not None:
            lobby.call(Call.RECRUITED, self._group.name, self._roster.number, [])

    # The ballot.

    def _ask(
        self,
        places: list[int],
        ballot: Ballot,
        decree: Decree | None,
        then: Callable[[dict[int, Vote]], None],
    ) -> None:
        """`then` gets the votes in favour, once all have answered."""
        step, awaited = self._begin_step(), set(places)
        votes: dict[int, Vote] = {}

        def answered(place: int, vote: Vote | Exception | None) -> None:
            if step is not self._step:
                return
            if isinstance(vote, Vote) and self._fits(vote.decree):
                self._round = max(self._round, vote.promised[0])
                if vote.promised == ballot:
                    votes[place] = vote
            elif place in self._standings and not self._standings[place].living:
                self._lose(place, f"node {self._roster.nodes[place]} does not vote")  # no canvass
            awaited.remove(place)
            if not awaited:
                then(votes)

        for place in places:
            if isinstance(conversation := reach(self._network, self._roster, place), Exception):
                answered(place, conversation)
            else:
                fields = self._roster.number, ballot, decree
                conversation.request(partial(answered, place), Call.VOTE, *fields)

    def _fits(self, decree: Decree | None) -> bool:
        return decree is None or (
            len(decree.tickets) == len(self._roster.members) and any(decree.tickets)
        )

    def _promised(self, ballot: Ballot, joiners: list[Joiner], votes: dict[int, Vote]) -> None:
        # A quorum would do, but a node that has only stumbled is not to be left out.
        complete = self._standings.keys() <= votes.keys() and self._has_heard_all()
        if not (complete and self._have_all_called() and ballots.is_quorum(*self._weigh(votes))):
            self._back_off()
            return
        earlier = max(votes.values(), key=lambda vote: vote.accepted).decree
        if decree := earlier or self._draft(votes, joiners):
            self._ask(list(votes), ballot, decree, partial(self._accepted, decree))
        else:
            self._rest()

    def _draft(self, votes: dict[int, Vote], joiners: list[Joiner]) -> Decree | None:
        tickets, min_size = [0] * len(self._roster.members), 1
        for place, standing in self._standings.items():
            living = set(votes[place].living)
            min_size = max(min_size, standing.min_size)
            for rank, ticket in standing.called:
                tickets[rank] = ticket if rank in living else 0
        survivors = len(tickets) - tickets.count(0)
        enough = survivors and survivors + len(joiners) >= min_size
        return Decree(tickets, joiners) if enough else None

    def _accepted(self, decree: Decree, votes: dict[int, Vote]) -> None:
        if not ballots.is_quorum(*self._weigh(votes)):
            self._back_off()
            return
        lobby, self._lobby = self._lobby, None
        self.stop()
        chosen = ballots.successor(self._roster, decree)
        hand_down(self._network, chosen, [0], None, partial(self._handed_down, chosen, lobby))

    def _handed_down(self, chosen: Roster, lobby: Conversation | None, reached_all: bool) -> None:
        """Only now may the other nodes forget their votes: the roster could have been lost."""
        network, roster, within = self._network, self._roster, set(chosen.nodes)
        if lobby is not None:
            seats = list(zip(chosen.members, chosen.tickets, strict=True))
            seated = seats[len(seats) - chosen.joined :] if reached_all else []
            lobby.call(Call.RECRUITED, self._group.name, roster.number, seated)
        if not reached_all and network.name in within:
            hand_to(network.loopback, chosen, None)
        for place, node in enumerate(roster.nodes):
            if node not in within and isinstance(
                way := reach(network, roster, place), Conversation
            ):
                way.call(Call.SUPERSEDED, roster.number)
