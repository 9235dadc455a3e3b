"""Watches the few nodes that this one answers for, and says when one has gone quiet.

A daemon watches its tree neighbours and whoever it is connected to. When one falls silent, the
nodes which that one was watching may have gone with it. So they are probed, and the probing
spreads, a hop further each round, until it meets nodes that answer.

A firewall can reset a connection and refuse a dial, but only the other host closes one. So a close
and then a refusal raise the alarm that a daemon has ended. Those that died with it may have had no
other neighbour to see a close, so around an alarm a node's first refusal is taken in the same way.
"""

import math
from dataclasses import dataclass

from rml.protocol.membership.member import Member
from rml.protocol.membership.table import UP, Membership


@dataclass(slots=True)
class _Watch:
    ident: bytes
    since: float  # silent since then, as far as this node can tell
    dial_at: float
    due: float  # becomes suspect then; infinite once it has
    met: bool = False  # `since` is when a connection last carried its word
    reach: int = 1  # hops of the tree to probe if it stays silent
    alarm: float = math.inf  # when the probing that led here began
    closed: bool = False  # its host has closed a connection, and no dial has been refused since

    @property
    def raised(self) -> bool:
        return self.due == math.inf


class FailureDetector:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._timing = membership.timing
        self._watches: dict[str, _Watch] = {}
        self._refusals: dict[str, float] = {}  # kept for an alarm that is yet to be heard of
        self._reshapes = membership.reshapes
        self._retree_at = math.inf
        # The tree as it is acted on: a little behind the table, so that changes come in bunches.
        self.parent: str | None = None
        self.neighbours: list[str] = []
        self.deadline = math.inf

    def heard(self, peer: Member, now: float) -> None:
        self._membership.vouch(peer.name, now)
        stale, silence = now + self._timing.stale, now + self._timing.silence
        self._watches[peer.name] = _Watch(peer.ident, now, stale, silence, met=True)

    def broken(self, name: str, now: float) -> None:
        """Its last connection ended without a goodbye."""
        if watch := self._watches.get(name):
            watch.dial_at = now
            if not watch.raised:
                watch.due = min(watch.due, now + self._timing.probe)

    def closed(self, name: str) -> None:
        if watch := self._watches.get(name):
            watch.closed = True

    def refused(self, name: str, now: float, connected: bool) -> None:
        """There is no answer to wait for. If it is still `connected`, a firewall has refused."""
        watch = self._watches.get(name)
        if watch is None or watch.dial_at > now:
            return
        if not connected and (watch.closed or not watch.raised):
            self._refusals[name] = now
            if watch.closed:
                watch.closed, self._membership.alarm = False, now
        if not watch.raised:
            watch.due = now

    def parted(self, name: str, now: float) -> None:
        """Its last connection was closed on purpose."""
        if name not in self.neighbours:
            self._watches.pop(name, None)
        elif watch := self._watches.get(name):
            watch.dial_at = now

    def step(self, now: float) -> list[Member]:
        """Raise the suspicions that are due. Returns the nodes that should be dialled."""
        membership = self._membership
        self._retree(now)
        while membership.doubts:
            name, since = membership.doubts.popitem()
            if name not in self._watches or self._watches[name].raised:
                self._probe(name, since, now, due=since + self._timing.silence)
        explored: dict[str, int] = {}
        for name, watch in list(self._watches.items()):
            if self._is_over(name, watch):
                del self._watches[name]
            elif watch.due <= now:
                self._raise(name, watch, now, explored)
        self._weigh_refusals(now)

        self.deadline = self._retree_at
        silent = []
        for name, watch in self._watches.items():
            self.deadline = min(self.deadline, watch.due)
            if watch.dial_at > now:
                self.deadline = min(self.deadline, watch.dial_at)
            elif member := membership.get(name):
                silent.append(member)
        return silent

    def _weigh_refusals(self, now: float) -> None:
        membership, together = self._membership, self._timing.together
        for name, when in list(self._refusals.items()):
            if now - when > together or membership.last_heard(name) > when:
                del self._refusals[name]
            elif when - membership.alarm < together:
                del self._refusals[name]
                membership.seems_ended(name, now)

    def _is_over(self, name: str, watch: _Watch) -> bool:
        membership = self._membership
        member = membership.get(name)
        if member is None or member.ident != watch.ident or not membership.is_alive(name):
            return True
        if name in self.neighbours:
            # One that refutes, yet stays out of reach, is excused: it is dialled but not blamed.
            return False
        if watch.raised:
            return not watch.met or membership.state(name) == UP
        return not watch.met and membership.last_heard(name) > watch.dial_at

    def _retree(self, now: float) -> None:
        membership = self._membership
        if self._reshapes != membership.reshapes:
            self._reshapes = membership.reshapes
            self._retree_at = min(self._retree_at, now + self._timing.retree)
        if now < self._retree_at:
            return
        self._retree_at = math.inf
        self.parent, self.neighbours = membership.parent(), membership.neighbours()
        # A new neighbour may have been dead for a little while, unseen in the reshuffle.
        since = now - self._timing.beat
        for name in self.neighbours:
            watch, member = self._watches.get(name), membership.get(name)
            if member is None or (watch and watch.ident == member.ident and not watch.raised):
                continue
            # The child dials. Its parent tries only if that does not come about.
            dial_at = now if name == self.parent else now + self._timing.probe
            if watch is None or watch.ident != member.ident or membership.state(name) == UP:
                due = now + self._timing.silence
                self._watches[name] = _Watch(member.ident, since, dial_at, due)

    def _raise(self, name: str, watch: _Watch, now: float, explored: dict[str, int]) -> None:
        membership = self._membership
        watch.due = math.inf
        membership.suspect(name, max(watch.since, membership.last_heard(name)), now)
        alarm = min(watch.alarm, now)
        for other in self._around(name, watch.reach, now, explored):
            # One that has refuted since the alarm is left alone, or probing would go in circles.
            if other not in self._watches and membership.last_heard(other) < alarm:
                self._probe(other, watch.since, now, reach=watch.reach + 1, alarm=alarm)
        if watch.met:
            # The excused were left to those who can reach them, and this may have been the one.
            for other in self.neighbours:
                if other in self._watches and self._watches[other].raised:
                    self._probe(other, watch.since, now, alarm=alarm)

    def _around(self, name: str, hops: int, now: float, explored: dict[str, int]) -> list[str]:
        """The nodes within `hops` of `name` in the tree, short of any that is known to answer.

        `explored` has how far this step has looked from each node, which it does not do again."""
        membership = self._membership
        seen = {name: None}
        edge = [name]
        for left in range(hops, 0, -1):
            edge = [each for each in edge if explored.get(each, 0) < left]
            explored |= dict.fromkeys(edge, left)
            edge = [
                other
                for member in filter(None, map(membership.get, edge))
                for other in membership.tree.neighbours(member)
                if other not in seen and not self._answers(other, now)
            ]
            seen |= dict.fromkeys(edge)
        return list(seen)[1:]

    def _answers(self, name: str, now: float) -> bool:
        watch = self._watches.get(name)
        return name == self._membership.me.name or bool(watch and watch.met and watch.dial_at > now)

    def _probe(
        self,
        name: str,
        since: float,
        now: float,
        *,
        due: float = 0.0,
        reach: int = 1,
        alarm: float = math.inf,
    ) -> None:
        member = self._membership.get(name)
        if member and member is not self._membership.me and self._membership.state(name) == UP:
            due = max(due, now + self._timing.probe)
            self._watches[name] = _Watch(member.ident, since, now, due, reach=reach, alarm=alarm)
