"""An origin's trees: planting one for each cohort, merging cohorts, and doing without silent nodes.

- Nodes that come together form a cohort, and are first sent what is retained. One cohort at a
  time is, so that the others gather and share a tree.
- Cohorts merge when they have drawn level.
- When a tree breaks, the node at fault is parked, and the rest get a new tree. All that was not
  known to have arrived goes down that again. Once the node answers, it catches up by itself.
"""

from collections.abc import Callable
from functools import partial
from itertools import count

from rml import limits
from rml.protocol.links.calls import Call
from rml.protocol.links.network import Network
from rml.protocol.links.publications import Claim, Seat
from rml.protocol.timers import Alarm
from rml.protocol.topics.cohorts import Audience, Cohort, Want
from rml.protocol.topics.forks import Fork, Forks
from rml.protocol.topics.items import Item
from rml.protocol.topics.publishers import Origin, in_order

_REVIEW = 0.25  # seconds between looks at cohorts that are yet to merge
_PROBE_PAUSE = 0.01  # of the peer time-out


class Trees:
    def __init__(
        self, network: Network, forks: Forks, origin: Origin, claims: Callable[[Want], list[Claim]]
    ) -> None:
        self._network, self._forks, self._origin, self._claims = network, forks, origin, claims
        self._numbers = count(1)
        self._stirred: dict[Audience, None] = {}
        self._planted: dict[Audience, None] = {}
        self._unsettled: dict[Audience, None] = {}
        self._tending = Alarm(network.timers, self._tend_stirred)
        self._reviewing = Alarm(network.timers, self._review)

    # Coming and going.

    def join(self, want: Want, items: list[Item], fresh: set[str]) -> None:
        """Those are what it has yet to get."""
        cohorts = want.audience.cohorts
        last = cohorts[-1] if cohorts else None
        if items or not last or last.fork or last.parked or last.backlog or last.fresh != fresh:
            last = self._found(want.audience, items, fresh, parked=False)
        last.wants[want.node], want.cohort = want, last
        self.stir(want.audience)

    def _found(
        self, audience: Audience, items: list[Item], fresh: set[str], parked: bool
    ) -> Cohort:
        cohort = Cohort(self._origin.room, audience, self.stir)
        cohort.reset(items, 0, parked)
        cohort.fresh = set(fresh)
        audience.cohorts.append(cohort)
        return cohort

    def leave(self, want: Want) -> None:
        cohort, want.cohort = want.cohort, None
        assert cohort is not None
        del cohort.wants[want.node]
        cohort.uproot()
        if not cohort.wants:
            self._dissolve(cohort)
        self.stir(want.audience)

    def _dissolve(self, cohort: Cohort) -> None:
        cohort.reset([], 0, parked=False)
        cohort.audience.cohorts.remove(cohort)

    # Failures.

    def _broken(self, cohort: Cohort, culprit: str | None) -> None:
        cohort.uproot()
        if culprit is None:
            cohort.fresh.add(cohort.audience.pattern)
        elif culprit in cohort.wants:
            self.park(cohort.wants[culprit])
        self.stir(cohort.audience)

    def park(self, want: Want) -> None:
        assert want.cohort is not None
        alone = self._found(want.audience, want.cohort.items(), want.cohort.fresh, parked=True)
        self.leave(want)
        alone.wants[want.node], want.cohort = want, alone
        self._probe_soon(alone)

    def _probe_soon(self, parked: Cohort) -> None:
        pause = self._network.peer_timeout * _PROBE_PAUSE
        Alarm(self._network.timers, partial(self._probe, parked)).within(pause)

    def _probe(self, parked: Cohort) -> None:
        for node in parked.wants:
            if self._network.obstacle(node):
                self._probe_soon(parked)
            else:
                self._network.conversation(node).request(partial(self._probed, parked), Call.PING)

    def _probed(self, parked: Cohort, result: object) -> None:
        if isinstance(result, Exception):
            self._probe_soon(parked)
        elif parked.wants:
            parked.reset(parked.items(), 0, parked=False)
            # It may be only its parent that could not reach it.
            parked.apart_until = self._network.timers.now + self._network.peer_timeout
            self.stir(parked.audience)

    # Planting and merging.

    def stir(self, audience: Audience) -> None:
        if self._origin.stamp:
            self._stirred[audience] = None
            self._tending.within(0)

    def stir_planted(self) -> None:
        for audience in self._planted:
            self.stir(audience)

    def _tend_stirred(self) -> None:
        while self._stirred:
            self._tend(self._stirred.popitem()[0], overdue=False)

    def _review(self) -> None:
        unsettled, self._unsettled = self._unsettled, {}
        for audience in unsettled:
            self._tend(audience, overdue=True)

    def _tend(self, audience: Audience, overdue: bool) -> None:
        self._merge([each for each in audience.cohorts if each.fresh and not each.parked])
        self._merge(self._level(audience, overdue))
        needed = bool(self._origin.retained(audience.pattern))  # to hear who has lost those
        greeting = any(each.greeting for each in audience.cohorts)
        for cohort in [each for each in audience.cohorts if not each.parked]:
            if cohort.fresh and greeting and not cohort.greeting:
                continue
            if cohort.fork is None and (cohort.backlog or cohort.fresh or needed):
                self._plant(cohort)
            elif not (cohort.backlog or self._origin.publishers):
                cohort.uproot()
        planted = any(each.fork for each in audience.cohorts)
        if planted:
            self._planted[audience] = None
        else:
            self._planted.pop(audience, None)
        if planted and (len(audience.cohorts) > 1 or not self._origin.publishers):
            self._unsettled[audience] = None
            self._reviewing.within(_REVIEW)

    def _level(self, audience: Audience, overdue: bool) -> list[Cohort]:
        """Those that are to merge now. Whatever they have under way is then sent again."""
        now = self._network.timers.now
        ready = [
            each
            for each in audience.cohorts
            if not (each.parked or each.fresh or each.greeting) and each.apart_until <= now
        ]
        lead = min((each.backlog for each in ready), default=0)
        level = [each for each in ready if each.backlog - lead <= limits.TOPIC_WINDOW]
        if overdue or len(level) > limits.TREE_RADIX:
            return level
        return [each for each in level if not (each.fork and each.backlog)]

    def _merge(self, cohorts: list[Cohort]) -> None:
        if len(cohorts) < 2:
            return
        queues = [each.items() for each in cohorts]
        items = in_order([item for queue in queues for item in queue])
        alike = all(queue[:1] == items[:1] for queue in queues)
        merged = max(cohorts, key=lambda each: len(each.wants))
        merged.reset(items, min(each.offset for each in cohorts) if alike else 0, parked=False)
        for cohort in cohorts:
            if cohort is not merged:
                merged.fresh |= cohort.fresh
                for want in cohort.wants.values():
                    merged.wants[want.node], want.cohort = want, merged
                cohort.wants.clear()
                self._dissolve(cohort)

    def _plant(self, cohort: Cohort) -> None:
        seats = [Seat(node, self._claims(want)) for node, want in cohort.wants.items()]
        afresh = cohort.audience.pattern in cohort.fresh
        if cohort.fresh:
            self._greet(cohort, seats)
        network, ident = self._network, self._network.membership.me.ident
        tree = ident + next(self._numbers).to_bytes(8, "big")  # so later ones sort last
        cohort.fork = Fork(network, self._forks, tree, cohort.moved, partial(self._broken, cohort))
        cohort.fork.plant(network.name, ident, afresh, seats)
        if cohort.fork is not None:
            cohort.pump()

    def _greet(self, cohort: Cohort, seats: list[Seat]) -> None:
        """Queues what is retained, and a mark from which each node can tell what it has missed."""
        origin, queued = self._origin, cohort.items()
        retained = [item for pattern in cohort.fresh for item in origin.retained(pattern)]
        mark = origin.mark(cohort.audience.pattern)
        patterns = sorted({claim.pattern for seat in seats for claim in seat.claims})
        mark.numbers = {pattern: origin.audiences[pattern].count for pattern in patterns}
        cohort.reset(in_order([*queued, *retained, mark]), 0, parked=False)
        cohort.greeting, cohort.fresh = mark, set()
