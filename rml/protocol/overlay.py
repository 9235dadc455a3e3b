"""The control connections of one daemon: which to open, what to say on them, when to close them.

The carrier reports what happened (`accepted`, `secured`, `received`, `ended`), then calls `step`
and does what that returns. It calls `step` again by `deadline`.

Connections along the tree stay. Any other is closed by its dialer, once both of its ends have
been connected up to the root for a while: so closing one never splits the cluster.
"""

import itertools
import logging
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from rml import limits
from rml.protocol.admission import Admission, Cause, Failure
from rml.protocol.dialer import Dialer, Target
from rml.protocol.gossip import Beat, ForeignHello, Goodbye, Hello, Message, News, Taken, Welcome
from rml.protocol.lookout import Lookout
from rml.protocol.member import Member
from rml.protocol.membership import LEFT, Membership
from rml.protocol.timing import Timing

_FAREWELL_DIALS = 8  # nodes that a leaver tries, when no connected one will pass its word on
_SILENCE = Failure(Cause.UNREACHABLE, "no answer")

log = logging.getLogger("rml.membership")


class Dial(NamedTuple):
    number: int
    address: str


class Send(NamedTuple):
    number: int
    message: Message


class Close(NamedTuple):
    """After what was sent. The overlay has already forgotten the connection."""

    number: int


Action = Dial | Send | Close


@dataclass(slots=True)
class _Opening:
    """A connection until each side has welcomed the other."""

    target: Target | None  # None if the other side dialled
    origin: str
    expires: float
    ours: Hello | None = None
    theirs: Hello | None = None  # once it is accepted


@dataclass(slots=True)
class _Connection:
    number: int
    peer: Member
    dialled: bool
    beat: float  # the shorter of the two sides' intervals
    heard: float
    needed: float  # when it last was
    rooted: bool = False  # the peer's word
    untold: dict[str, None] = field(default_factory=dict)


class Overlay:
    def __init__(self, membership: Membership, *, encrypt: bool) -> None:
        self._membership = membership
        self._timing = membership.timing
        self._admission = Admission(membership, encrypt)
        self._lookout = Lookout(membership)
        self._dialer = Dialer(membership)
        self._numbers = itertools.count()
        self._openings: dict[int, _Opening] = {}
        self._connections: dict[int, _Connection] = {}
        self._actions: list[Action] = []
        self._rooted = False
        self._last_beat = self._last_flood = -math.inf
        self._farewell_dials = 0
        self.departed = False  # after `Membership.leave`: the word is out, or nobody will take it
        self.deadline = 0.0

    @property
    def fatal(self) -> str | None:
        """Why the cluster refuses this daemon for good, if it does."""
        return self._admission.fatal

    @property
    def connections(self) -> int:
        return len(self._connections)

    def join(self, address: str, persistent: bool = True) -> None:
        self._dialer.join(address, persistent)

    def accepted(self, origin: str, now: float) -> int | None:
        """Number a connection from a holder of the key. None if there is no room for it."""
        if len(self._connections) + len(self._openings) >= limits.CONTROL_CONNECTIONS:
            log.warning("refusing %s: too many control connections; it will try again", origin)
            return None
        number = next(self._numbers)
        self._openings[number] = _Opening(None, origin, now + limits.HANDSHAKE_TIMEOUT)
        self.secured(number)
        return number

    def secured(self, number: int) -> None:
        """A dial has reached a holder of the key."""
        if opening := self._openings.get(number):
            opening.ours = self._admission.hello(opening.target and opening.target.expects)
            self._actions.append(Send(number, opening.ours))

    def received(self, number: int, message: Message, now: float) -> None:
        connection = self._connections.get(number)
        if connection is None:
            if number in self._openings:
                self._greet(number, message, now)
            return
        connection.heard = now
        if self._membership.by_ident(connection.peer.ident):
            self._lookout.heard(connection.peer, now)
        match message:
            case News():
                self._pass_on(self._membership.merge(message, now), connection)
            case Beat(rooted):
                connection.rooted = rooted
            case Goodbye(noted):
                self.departed |= noted
                self._close(connection, now, on_purpose=True)
            case Taken():
                self._admission.told(message)
                self._close(connection, now)
            case _:
                self._close(connection, now)

    def ended(self, number: int, failure: Failure, now: float) -> None:
        if connection := self._connections.get(number):
            log.debug("the connection to %s broke: %s", connection.peer.name, failure.text)
            self._close(connection, now)
        elif number in self._openings:
            self._abandon(number, failure, now)

    def step(self, now: float) -> list[Action]:
        membership = self._membership
        self.deadline = membership.advance(now)
        if claim := membership.claim:
            membership.claim = None
            self._admission.told(claim)
        for number, opening in list(self._openings.items()):
            if opening.expires <= now:
                self._abandon(number, _SILENCE, now)
        if not membership.leaving:
            self._reach_out(now)
        self._flood(now)
        self._prune(now)
        self._beat(now)
        if membership.leaving:
            self._seek_witness(now)
        for opening in self._openings.values():
            self._wake_at(opening.expires)
        actions, self._actions = self._actions, []
        return actions

    def _wake_at(self, when: float) -> None:
        self.deadline = min(self.deadline, when)

    # Opening connections.

    def _reach_out(self, now: float) -> None:
        lookout, dialer = self._lookout, self._dialer
        for member in lookout.step(now):
            # A node that the limit leaves undialled becomes suspect, and refutes if it is alive.
            if dialer.attempts < limits.CONTROL_DIALS or member.name in lookout.neighbours:
                self._dial(Target.of(member), now)
        for member in dialer.search(now):
            if not self._fresh(member.name, now):
                self._dial(Target.of(member), now)
        for target in dialer.unjoined():
            self._dial(target, now)
        if rival := self._admission.rival:
            self._dial(Target.of(rival), now)
        self._wake_at(min(lookout.deadline, dialer.next_search))

    def _seek_witness(self, now: float) -> None:
        if self.departed or self._connections or self._openings:
            return
        others = [member for member in self._membership.alive() if member != self._membership.me]
        if self._farewell_dials >= min(len(others), _FAREWELL_DIALS):
            self.departed = True
        else:
            self._begin(Target.of(others[self._farewell_dials]), now)
            self._farewell_dials += 1

    def _dial(self, target: Target, now: float) -> None:
        if self._dialer.next_try(target) <= now:
            self._begin(target, now)
        self._wake_at(self._dialer.next_try(target))

    def _begin(self, target: Target, now: float) -> None:
        number = next(self._numbers)
        patience = self._timing.dial if target.expects else limits.HANDSHAKE_TIMEOUT
        self._openings[number] = _Opening(target, target.address, now + patience)
        self._actions.append(Dial(number, target.address))
        if (replaced := self._dialer.begin(target, number, now)) is not None:
            self._abandon(replaced, None, now)

    def _greet(self, number: int, message: Message, now: float) -> None:
        opening = self._openings[number]
        match message:
            case Hello() | ForeignHello() if opening.ours and not opening.theirs:
                verdict = self._admission.judge(opening.ours, message, opening.target is not None)
                if isinstance(verdict, Hello):
                    opening.theirs = verdict
                    self._actions.append(Send(number, Welcome(self._membership.digest)))
                    return
                if isinstance(verdict, Taken):
                    self._actions.append(Send(number, verdict))
                    holder = verdict.holder
                    text = f"its name {holder.name} is held by the daemon at {holder.where}"
                    verdict = Failure(Cause.NAME, text)
                if opening.target is None and verdict.cause in (Cause.MISMATCH, Cause.NAME):
                    log.warning("refused the daemon at %s: %s", opening.origin, verdict.text)
                self._abandon(number, verdict, now)
            case Welcome(digest) if opening.theirs:
                self._establish(number, opening.theirs, digest, now)
            case Taken(holder):
                self._admission.told(message)
                text = f"the name {holder.name} is held by the daemon at {holder.where}"
                self._abandon(number, Failure(Cause.NAME, text), now)
            case _:
                self._abandon(number, Failure(Cause.STRANGER, "it spoke out of turn"), now)

    def _abandon(self, number: int, failure: Failure | None, now: float) -> None:
        target = self._openings.pop(number).target
        self._actions.append(Close(number))
        if target:
            if failure:
                self._admission.dial_failed(*target, failure)
            self._dialer.failed(target, number, None if self.fatal else failure, now)

    def _establish(self, number: int, hello: Hello, digest: int, now: float) -> None:
        membership, peer = self._membership, hello.member
        target = self._openings.pop(number).target
        names = membership.beyond_digest() if digest == membership.digest else None
        self._actions += [Send(number, Beat(self._rooted))]
        if names != []:
            self._actions.append(Send(number, membership.report(names, now)))
        beat = min(self._timing.beat, Timing(hello.peer_timeout).beat)
        connection = _Connection(number, peer, target is not None, beat, heard=now, needed=now)
        self._connections[number] = connection
        self._admission.admitted()
        if target:
            self._dialer.succeeded(target, number, peer)
        self._pass_on(membership.merge(News(up=[peer]), now), connection)
        if membership.by_ident(peer.ident):
            self._lookout.heard(peer, now)

    # Keeping and closing them.

    def _pass_on(self, names: list[str], source: _Connection | None) -> None:
        if names:
            untold = dict.fromkeys(names)
            for connection in self._connections.values():
                if connection is not source:
                    connection.untold |= untold

    def _flood(self, now: float) -> None:
        membership = self._membership
        self._pass_on(sorted(membership.untold), None)
        membership.untold.clear()
        waiting = [connection for connection in self._connections.values() if connection.untold]
        if not waiting:
            return
        if now < self._last_flood + self._timing.batch and not membership.leaving:
            self._wake_at(self._last_flood + self._timing.batch)
            return
        self._last_flood = now
        for connection in waiting:
            self._actions.append(Send(connection.number, membership.report(connection.untold, now)))
            connection.untold = {}

    def _beat(self, now: float) -> None:
        if not self._connections:
            self._wake_at(now + self._timing.beat)  # so that the search for lost nodes starts
            self._rooted = self._lookout.parent is None
            return
        parent = self._lookout.parent
        rooted = parent is None or any(each.rooted for each in self._fresh(parent, now))
        interval = min(connection.beat for connection in self._connections.values())
        if rooted != self._rooted or now >= self._last_beat + interval:
            self._rooted, self._last_beat = rooted, now
            self._actions += [Send(number, Beat(rooted)) for number in self._connections]
        self._wake_at(self._last_beat + interval)

    def _prune(self, now: float) -> None:
        membership = self._membership
        served = {
            connection.peer.name
            for connection in self._connections.values()
            # When two nodes have dialled each other, that of the lesser name keeps its connection.
            if not connection.dialled
            and connection.peer.name < membership.me.name
            and now - connection.heard < self._timing.stale
        }
        spares = 0
        for connection in list(self._connections.values()):
            name = connection.peer.name
            held = membership.get(name)
            if held is None or now - connection.heard > self._timing.peer_timeout:
                self._close(connection, now)
            elif held.ident != connection.peer.ident:
                self._close(connection, now, Taken(held, membership.is_alive(name)))
            elif membership.state(name) == LEFT:
                self._close(connection, now, Goodbye(noted=not membership.leaving))
            elif not connection.dialled:
                continue
            elif name not in served and name in self._lookout.neighbours:
                connection.needed = now
            elif (
                name not in served and spares < limits.CONTROL_SPARES and self._bridges(connection)
            ):
                connection.needed = now
                spares += 1
            elif now - connection.needed > self._timing.linger:
                self._close(connection, now, Goodbye(), on_purpose=True)
            if connection.dialled and now - connection.heard < self._timing.stale:
                served.add(name)

    def _bridges(self, connection: _Connection) -> bool:
        """Whether it may be all that holds two parts of a broken tree together."""
        return not (self._rooted and connection.rooted)

    def _close(
        self,
        connection: _Connection,
        now: float,
        last_word: Message | None = None,
        on_purpose: bool = False,
    ) -> None:
        number, peer = connection.number, connection.peer
        del self._connections[number]
        if last_word is not None:
            self._actions.append(Send(number, last_word))
        self._actions.append(Close(number))
        if self._membership.by_ident(peer.ident) and not self._fresh(peer.name, now):
            (self._lookout.parted if on_purpose else self._lookout.broken)(peer.name, now)

    def _fresh(self, name: str, now: float) -> list[_Connection]:
        return [
            connection
            for connection in self._connections.values()
            if connection.peer.name == name and now - connection.heard < self._timing.stale
        ]
