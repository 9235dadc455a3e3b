"""Keeping an origin's cohorts in step with the directory: which node belongs to which."""

from rml.formats import topics
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.network import Network
from rml.protocol.links.publications import Claim
from rml.protocol.topics.cohorts import Want
from rml.protocol.topics.forks import Forks
from rml.protocol.topics.items import MOVING, Item
from rml.protocol.topics.publishers import Origin, in_order
from rml.protocol.topics.trees import Trees


class Audiences:
    """A lost node's wants are hidden, not forgotten: if it returns, it learns what it missed."""

    def __init__(self, network: Network, forks: Forks, origin: Origin) -> None:
        self.trees = Trees(network, forks, origin, self._claims)
        self._network, self._origin = network, origin
        self._wants: dict[str, dict[str, Want]] = {}  # by node, and then by pattern

    def listed(self, pattern: str, address: str, ticket: bytes | None) -> None:
        node = address.partition("/")[0]
        if node == self._network.name or not topics.is_pattern(pattern):
            return
        want = self._wants.get(node, {}).get(pattern)
        if want is not None and want.ticket == ticket:
            self._show(want, returns=True)
        elif want is not None and ticket is None and self._may_return(want):
            self._hide(want)
        else:
            if want is not None:
                self._remove(want)
            if ticket is not None and (member := self._network.membership.get(node)):
                want = Want(node, member.ident, self._origin.audience(pattern), ticket)
                want.audience.wants += 1
                self._wants.setdefault(node, {})[pattern] = want
                self._show(want, returns=False)

    def node_changed(self, node: str) -> None:
        """After the directory has heard of it."""
        suspect = self._network.state(node) == "suspect"
        for want in list(self._wants.get(node, {}).values()):
            if not (want.shown or self._may_return(want)):
                self._remove(want)
            elif suspect and want.cohort and want.cohort.fork and want.cohort.backlog:
                self.trees.park(want)

    def _may_return(self, want: Want) -> bool:
        member, state = self._network.membership.get(want.node), self._network.state(want.node)
        return member is not None and member.ident == want.ident and state not in (*ALIVE, "left")

    def _remove(self, want: Want) -> None:
        self._hide(want)
        del self._wants[want.node][want.audience.pattern]
        if not self._wants[want.node]:
            del self._wants[want.node]
        want.audience.wants -= 1
        self._origin.tidy(want.audience)

    def _under(self, want: Want) -> list[Want]:
        """Those that its node shows, and that it matches. That includes itself."""
        pattern = want.audience.pattern
        others = self._wants[want.node].values() if pattern.endswith("*") else [want]
        return [o for o in others if o.shown and topics.matches(pattern, o.audience.pattern)]

    def _broadest(self, want: Want) -> Want:
        """Of those that its node shows, and that match it."""
        wants = self._wants[want.node]
        patterns = topics.patterns_of(want.audience.pattern)
        return next(wants[each] for each in patterns if each in wants and wants[each].shown)

    def _claims(self, want: Want) -> list[Claim]:
        return [Claim(each.audience.pattern, each.ticket, each.since) for each in self._under(want)]

    def _show(self, want: Want, returns: bool) -> None:
        if want.shown:
            return
        want.shown, pattern = True, want.audience.pattern
        owed = self._origin.retained(pattern) or (returns and self._origin.stamp)
        head = self._broadest(want)
        served = [each for each in self._under(head) if each.cohort]
        self._move(served, [head], {pattern} if owed else set())

    def _hide(self, want: Want) -> None:
        want.shown = False
        if want.cohort is not None:
            heads = [each for each in self._under(want) if self._broadest(each) is each]
            self._move([want], heads, set())

    def _move(self, former: list[Want], heads: list[Want], fresh: set[str]) -> None:
        """What was to reach one node under some of its patterns now does so under others."""
        cohorts = [want.cohort for want in former if want.cohort]
        items = in_order([item for cohort in cohorts for item in cohort.items()]) if heads else []
        fresh = fresh.union(*(cohort.fresh for cohort in cohorts))
        marked = any(item.kept is not None for item in items)
        for item in items:  # which would go with the last cohort that holds them
            self._origin.room.hold(item, MOVING)
        for want in former:
            self.trees.leave(want)
        for head in heads:
            pattern = head.audience.pattern
            owed = {each for each in fresh if topics.matches(pattern, each)}
            # A mark speaks only for its own pattern, so a new one has to take its place.
            if marked or any(topics.matches(each, pattern) for each in fresh):
                owed.add(pattern)
            served = {want.audience.pattern for want in self._under(head)} if items else set()
            ours = [item for item in items if _concerns(item, pattern, served)]
            self.trees.join(head, ours, owed)
        for item in items:
            self._origin.room.release(item, MOVING)


def _concerns(item: Item, pattern: str, served: set[str]) -> bool:
    if item.retain:
        return topics.matches(pattern, item.topic)
    return item.kept is None and not served.isdisjoint(item.numbers)
