"""Which nodes could relay to another. One look at the table serves all the links that ask."""

from math import inf

from rml.protocol.membership.member import Member
from rml.protocol.membership.table import UP, Membership

Fabrics = frozenset[tuple[str, str]]  # providers, with their scopes


class Relays:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._usable: list[tuple[str, Fabrics]] = []
        self._near: dict[Fabrics, list[str]] = {}
        self._good_until = -inf

    def towards(self, target: Member, now: float) -> tuple[list[str], list[str]]:
        """The nodes that share a provider with both ends, and those that do with this end.

        They were up a moment ago, and may include the target."""
        ours = _fabrics(self._membership.me)
        if now >= self._good_until:
            self._good_until = now + self._membership.timing.retree
            self._usable = [
                (member.name, _fabrics(member))
                for member in self._membership.alive()
                if self._membership.state(member.name) == UP and member is not self._membership.me
            ]
            self._near.clear()
        return self._sharing(ours, _fabrics(target)), self._sharing(ours, ours)

    def _sharing(self, ours: Fabrics, theirs: Fabrics) -> list[str]:
        if theirs not in self._near:
            self._near[theirs] = [name for name, its in self._usable if its & ours and its & theirs]
        return self._near[theirs]


def _fabrics(member: Member) -> Fabrics:
    return frozenset((advert.provider, advert.scope) for advert in member.endpoints)
