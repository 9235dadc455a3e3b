"""This node's table of the cluster, and the rules by which news changes it.

    (unknown, expected) -> up <-> suspect -> lost -> up        any -> left

- Only a node itself makes a new edition of its record, and a new edition means `up`.
- Anyone may suspect an edition. The suspect refutes that by making a new one.
- `lost` is this node's own verdict, by its own timer. Somebody else's is a fresh suspicion, so a
  node that was cut off and gave up on everyone harms nobody when it returns.
- A suspect whose daemon seems to have ended gets a last call. If it has not refuted by then, and
  refuses this node's own dial, it is lost at once.
- `left` is said by the node itself, and ends that life.
"""

import heapq
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rml import limits
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.messages import Aged, News, Taken
from rml.protocol.membership.timing import Timing
from rml.protocol.membership.tree import Tree
from rml.protocol.timers import nothing

UP, SUSPECT, LOST, LEFT, EXPECTED = "up", "suspect", "lost", "left", "expected"
_SWEEP_INTERVAL = 60.0

log = logging.getLogger("rml.membership")


class _Dead(NamedTuple):
    state: str
    since: float


class _Ended(NamedTuple):
    alarm: float
    noted: float  # when its last call began here


class Membership:
    def __init__(self, me: Member, peer_timeout: float, wake: Callable[[], None] = nothing) -> None:
        """`wake` is called when the overlay should take a step."""
        self.me = me
        self.timing = Timing(peer_timeout)
        self.changed: list[str] = []  # names, for the node to take after each step or message
        self.leaving = False
        self.tree = Tree()
        self.tree.add(me)
        self.reshapes = 0  # counts the changes of the tree
        self.digest = me.fingerprint  # of the records that are alive
        self.alarm = -math.inf  # when a node last closed a connection, and then refused a dial
        # Work for the overlay, which empties these.
        self.last_calls: dict[str, float] = {}  # when to dial each, soonest first
        self.untold: set[str] = set()
        self.doubts: dict[str, float] = {}
        self.claim: Taken | None = None  # news of a later life under this node's own name

        self._wake = wake
        self._members = {me.name: me}
        self._by_ident = {me.ident: me}
        self._suspects: dict[str, float] = {}  # silent since
        self._dead: dict[str, _Dead] = {}  # oldest first
        self._ended: dict[str, _Ended] = {}  # suspect or lost, in the edition that is held
        self._unseen: dict[str, str] = {}  # listed, but never joined: expected or lost
        self._spellings: dict[str, list[str]] = {}  # of the listed hosts, by their short names
        self._heard: dict[str, float] = {}
        self._verdicts: list[tuple[float, str, float]] = []  # heap of (due, name, since)
        self._join_deadlines: list[tuple[float, str]] = []  # heap
        self._next_sweep = 0.0
        self._alive: list[Member] | None = None

    def get(self, name: str) -> Member | None:
        return self._members.get(name)

    def by_ident(self, ident: bytes) -> Member | None:
        return self._by_ident.get(ident)

    def state(self, name: str) -> str | None:
        if name in self._dead:
            return self._dead[name].state
        if name in self._members:
            return SUSPECT if name in self._suspects else UP
        return self._unseen.get(name)

    def states(self) -> dict[str, str]:
        states = dict.fromkeys(self._members, UP) | dict.fromkeys(self._suspects, SUSPECT)
        return states | {name: dead.state for name, dead in self._dead.items()} | self._unseen

    def is_alive(self, name: str) -> bool:
        return name in self._members and name not in self._dead

    def alive(self) -> Sequence[Member]:
        if self._alive is None:
            self._alive = [self._members[name] for name in self.tree]
        return self._alive

    def missing(self) -> list[str]:
        """The nodes that may yet answer a dial: lost, then suspect, the latest last."""
        return [name for name, dead in self._dead.items() if dead.state == LOST] + [*self._suspects]

    def root(self) -> str:
        return self.tree[0]

    def parent(self) -> str | None:
        return self.tree.parent(self.me)

    def neighbours(self) -> list[str]:
        return self.tree.neighbours(self.me)

    def last_heard(self, name: str) -> float:
        return self._heard.get(name, -math.inf)

    def vouch(self, name: str, now: float) -> None:
        """This node has just heard from `name`, so others' suspicion cannot make it lost."""
        if name in self._members:
            self._heard[name] = now

    def doubt(self, name: str, since: float, now: float) -> None:
        """A link to `name` has been silent since `since`: have it checked."""
        if self.state(name) == UP and now - self.last_heard(name) > self.timing.beat:
            self.doubts[name] = max(since, self.last_heard(name))
            self._wake()

    def expect(self, names: Iterable[str], deadline: float, *, hosts: bool = False) -> None:
        """List nodes that are to join. Those that have not by `deadline` are lost.

        The nodes of `hosts` may come with a domain more or less."""
        for name in map(str.lower, names):
            if self.state(name) is None:
                self._unseen[name] = EXPECTED
                if hosts:
                    self._spellings.setdefault(name.partition(".")[0], []).append(name)
                heapq.heappush(self._join_deadlines, (deadline, name))
                self.changed.append(name)
        self._wake()

    def advertise(self, endpoints: Iterable[Advert], host: str | None = None) -> None:
        """Announce new fabric endpoints, and with `host` a new control address too."""
        self._reissue(replace(self.me, endpoints=tuple(endpoints), host=host or self.me.host))

    def outlive(self, former: Member) -> None:
        """Count as later than a former life of this name, even if the clock was set back."""
        if former.edition > self.me.edition:
            self._reissue(replace(self.me, incarnation=former.incarnation + 1))

    def leave(self) -> None:
        self.leaving = True
        self._reissue(self.me)

    def suspect(self, name: str, since: float, now: float) -> None:
        """This node itself has found `name` silent."""
        if self.state(name) == UP:
            self._set_suspect(self._members[name], since, now)
            self.untold.add(name)

    def seems_ended(self, name: str, now: float) -> None:
        """This node itself has found reason to think that the daemon of a suspect has ended."""
        if self._set_ended(name, self.alarm, now):
            self.untold.add(name)

    def refused(self, name: str, now: float) -> None:
        """This node has no connection to `name`, and its dial was refused."""
        ended, last_call = self._ended.get(name), self.timing.last_call
        if ended is None or name not in self._suspects or now < ended.noted + last_call:
            return
        # What a daemon said just before its death may be noticed just after.
        if self.last_heard(name) < ended.noted + last_call / 4:
            self._set_dead(self._members[name], LOST, now)

    def why_lost(self, name: str) -> str | None:
        """The cause and the remedy, if more is known than that it is silent."""
        if name not in self._ended or self.state(name) != LOST:
            return None
        return (
            f"its daemon has ended, and nothing listens at {self._members[name].where}; "
            "see its log and the kernel's on that host, and start it again"
        )

    def merge(self, news: News, now: float) -> list[str]:
        """Take in what another node says. Returns the names that are worth passing on."""
        changed = []
        for state, records in ((LEFT, news.left), (LOST, news.lost), (SUSPECT, news.suspect)):
            for member, age in records:
                if self._merge_bad(member, state, now - age, now):
                    changed.append(member.name)
        members, dead = self._members, self._dead
        for member, age in news.ended:
            if members.get(member.name) == member and self._set_ended(member.name, now - age, now):
                changed.append(member.name)
        for member in news.up:
            held = members.get(member.name)
            if held is None or member.edition > held.edition:
                if self._merge_up(member, held, now):
                    changed.append(member.name)
            elif member.name in dead:
                self.untold.add(member.name)  # so that the node learns it must refute
        return changed

    def report(self, names: Iterable[str] | None, now: float) -> News:
        """What this node holds about `names`, or about everyone."""
        up: list[Member] = []
        bad: dict[str, list[Aged]] = {SUSPECT: [], LOST: [], LEFT: []}
        members, suspects, dead = self._members, self._suspects, self._dead
        ended: list[Aged] = []
        leaver = self.me if self.leaving else None
        for member in members.values() if names is None else filter(None, map(members.get, names)):
            name = member.name
            if name in suspects:
                bad[SUSPECT].append((member, max(0.0, now - suspects[name])))
            elif name in dead:
                bad[dead[name].state].append((member, max(0.0, now - dead[name].since)))
            elif member is leaver:
                bad[LEFT].append((member, 0.0))
            else:
                up.append(member)
            if name in self._ended and (age := now - self._ended[name].alarm) < self.timing.lost:
                ended.append((member, max(0.0, age)))
        return News(up, bad[SUSPECT], bad[LOST], bad[LEFT], ended)

    def beyond_digest(self) -> list[str]:
        """The names whose state two tables with one digest may still disagree about."""
        return [*self._suspects, self.me.name] if self.leaving else [*self._suspects]

    @property
    def deadline(self) -> float:
        timers = (heap[0][0] for heap in (self._verdicts, self._join_deadlines) if heap)
        return min([self._next_sweep, *timers])

    def advance(self, now: float) -> None:
        """Pass the verdicts that are due."""
        while self._verdicts and self._verdicts[0][0] <= now:
            _, name, since = heapq.heappop(self._verdicts)
            if self._suspects.get(name) != since:
                continue
            due = self.last_heard(name) + self.timing.lost
            if due > now:
                heapq.heappush(self._verdicts, (due, name, since))
            else:
                self._set_dead(self._members[name], LOST, now)
        while self._join_deadlines and self._join_deadlines[0][0] <= now:
            _, name = heapq.heappop(self._join_deadlines)
            if name in self._unseen:
                self._unseen[name] = LOST
                self.changed.append(name)
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_INTERVAL
            for name, dead in list(self._dead.items()):
                if now - dead.since > limits.DEAD_RECORD_AGE:
                    self._forget(name)

    def _merge_up(self, member: Member, held: Member | None, now: float) -> bool:
        name = member.name
        if name == self.me.name:
            self._merge_own(member, UP)
            return False
        if held is None:
            if not self._has_room():
                return False
        elif held.ident == member.ident and self.state(name) == LEFT:
            return False
        before = self.state(name)
        self._store(member, alive=True)
        if before in (SUSPECT, LOST):
            self._heard[name] = now
        self._announce(member, held, before != UP)
        return True

    def _merge_bad(self, member: Member, state: str, since: float, now: float) -> bool:
        name = member.name
        if name == self.me.name:
            self._merge_own(member, state)
            return False
        held, before = self._members.get(name), self.state(name)
        if held is not None:
            if member.edition < held.edition or (before == LEFT and held.ident == member.ident):
                return False
            if member.edition == held.edition and before != UP and state != LEFT:
                return False
        if state == LEFT or name in self._dead:
            self._set_dead(member, LEFT if state == LEFT else LOST, since)
        elif held is not None:
            self._set_suspect(member, since if state == SUSPECT else now, now)
        elif state == SUSPECT and self._has_room():
            self._set_suspect(member, since, now)
        elif now - since < limits.DEAD_RECORD_AGE:
            self._set_dead(member, LOST, since)
        else:
            return False
        return True

    def _merge_own(self, member: Member, state: str) -> None:
        if member.ident != self.me.ident:
            if member.edition > self.me.edition:
                self.claim = Taken(member, alive=state in (UP, SUSPECT))
        elif state != UP and member.edition == self.me.edition and not self.leaving:
            self._reissue(self.me)

    def _has_room(self) -> bool:
        if len(self.tree) >= limits.MAX_MEMBERS:
            log.error("ignoring a new node: a cluster has at most %d", limits.MAX_MEMBERS)
        return len(self.tree) < limits.MAX_MEMBERS

    def _reissue(self, me: Member) -> None:
        self.me = replace(me, version=me.version + 1)
        self._store(self.me, alive=True)
        self.untold.add(me.name)
        self._wake()

    def _set_suspect(self, member: Member, since: float, now: float) -> None:
        name = member.name
        held, before = self._members.get(name), self.state(name)
        self._store(member, alive=True)
        self._suspects[name] = since
        due = max(since + self.timing.lost, now + self.timing.grace)
        heapq.heappush(self._verdicts, (due, name, since))
        self._announce(member, held, before != SUSPECT)

    def _set_ended(self, name: str, alarm: float, now: float) -> bool:
        if name not in self._suspects or name in self._ended:
            return False
        self.alarm = max(self.alarm, alarm)
        self._ended[name] = _Ended(alarm, now)
        self.last_calls[name] = now + self.timing.last_call
        return True

    def _set_dead(self, member: Member, state: str, since: float) -> None:
        name = member.name
        held, before = self._members.get(name), self.state(name)
        self._store(member, alive=False)
        self._dead[name] = _Dead(state, since)
        self._announce(member, held, before != state)
        if len(self._dead) > limits.DEAD_RECORDS:
            self._forget(next(iter(self._dead)))

    def _store(self, member: Member, *, alive: bool) -> None:
        """Put `member` in place of the record held, with no state yet, and mend the indexes."""
        name = member.name
        held = self._members.get(name)
        placed = False
        if held is None:
            if self._unseen.pop(name, None) is None:
                self._forget_other_spellings(name)
        else:
            self._suspects.pop(name, None)
            self.last_calls.pop(name, None)
            if held.edition != member.edition:
                self._ended.pop(name, None)
            if held.ident != member.ident:
                self._by_ident.pop(held.ident, None)
                self._heard.pop(name, None)
            if self._dead.pop(name, None) is None:
                self.digest ^= held.fingerprint
                placed = alive and held.incarnation == member.incarnation
                if not placed:
                    self.tree.remove(held)
                    self.reshapes += 1
        self._members[name] = self._by_ident[member.ident] = member
        self._alive = None
        if alive:
            self.digest ^= member.fingerprint
            if not placed:
                self.tree.add(member)
                self.reshapes += 1

    def _forget_other_spellings(self, name: str) -> None:
        short, _, domain = name.partition(".")
        if domain.rpartition(".")[2].isdecimal():  # one of a job's nodes, and no host
            return
        for other in self._spellings.get(short, ()):
            if short in (name, other) and other in self._unseen:
                del self._unseen[other]
                self.changed.append(other)

    def _announce(self, member: Member, held: Member | None, new_state: bool) -> None:
        if (
            new_state
            or held is None
            or (held.ident, held.endpoints) != (member.ident, member.endpoints)
        ):
            self.changed.append(member.name)

    def _forget(self, name: str) -> None:
        del self._dead[name]
        self._ended.pop(name, None)
        self._by_ident.pop(self._members.pop(name).ident, None)
        self._heard.pop(name, None)
        self.changed.append(name)
