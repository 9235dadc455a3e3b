"""The control connections of one daemon: which to have, what to say on them, when to close them.

The carrier reports what happened (`accepted`, `reached`, `secured`, `received`, `ended`), then
calls `step` and does what that returns. It calls `step` again by `deadline`.

Connections along the tree stay. Any other is closed by its dialer, once both of its ends have
been connected up to the root for a while: so closing one never splits the cluster.
"""

import logging
import math
from dataclasses import dataclass, field

from rml import limits
from rml.protocol.membership.admission import Admission, Failure
from rml.protocol.membership.connector import Action, Close, Connector, Opened, Send
from rml.protocol.membership.dialer import Dialer, Target
from rml.protocol.membership.failure_detector import FailureDetector
from rml.protocol.membership.member import Member
from rml.protocol.membership.messages import Beat, Goodbye, Message, News, Taken
from rml.protocol.membership.table import LEFT, SUSPECT, Membership
from rml.protocol.membership.timing import Timing

log = logging.getLogger("rml.membership")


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
    def __init__(self, membership: Membership, detours: bool = False) -> None:
        """With `detours`, the carrier can dial over the fabric."""
        self._detours = detours
        self._membership = membership
        self._timing = membership.timing
        self._actions: list[Action] = []
        self._act = self._actions.append
        self._admission = Admission(membership)
        self._detector = FailureDetector(membership)
        self._dialer = Dialer(membership)
        self._connector = Connector(
            membership, self._admission, self._dialer, self._act, self._refused
        )
        self._connections: dict[int, _Connection] = {}
        self._rooted = False
        self._last_beat = self._last_flood = -math.inf
        self._witnesses = {membership.me.name}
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
        if len(self._connections) + len(self._connector) >= limits.CONTROL_CONNECTIONS:
            log.warning("refusing %s: too many control connections; it will try again", origin)
            return None
        return self._connector.accepted(origin, now)

    def reached(self, number: int, now: float) -> None:
        """A dial has been taken, by whomever."""
        self._connector.reached(number, now)

    def secured(self, number: int) -> None:
        """A dial has reached a holder of the key."""
        self._connector.secured(number)

    def received(self, number: int, message: Message, now: float) -> None:
        connection = self._connections.get(number)
        if connection is None:
            if opened := self._connector.received(number, message, now):
                self._establish(number, opened, now)
            return
        self._hear(connection, now)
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
            if failure.closed and (peer := self._membership.by_ident(connection.peer.ident)):
                self._detector.closed(peer.name)
                self._dialer.hurry(Target.of(peer), now + self._timing.first_redial)
        else:
            self._connector.abandon(number, failure, now)

    def step(self, now: float) -> list[Action]:
        membership = self._membership
        self.deadline = math.inf
        if claim := membership.claim:
            membership.claim = None
            self._admission.told(claim)
        membership.advance(now)
        self._connector.expire(now)
        self._flood(now)
        self._close_outdated(now)
        self._close_needless(now)
        if membership.leaving:
            self._seek_witness(now)
        else:
            self._reach_out(now)
            self._flood(now)  # the suspicions just raised
        self._beat(now)
        self._wake_at(min(membership.deadline, self._connector.deadline))
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def _wake_at(self, when: float) -> None:
        self.deadline = min(self.deadline, when)

    def _refused(self, target: Target, now: float) -> None:
        member = self._membership.get(target.expects or "")
        if member and target == Target.of(member):  # or it was the address of another life
            connected = self._is_connected(member.name)
            self._detector.refused(member.name, now, connected)
            if not connected:
                self._membership.refused(member.name, now)

    def _make_last_calls(self, now: float) -> None:
        """Only now, when a live node would have refuted: every node of the cluster makes them."""
        calls = self._membership.last_calls
        # Dials to silent nodes can fill their own share for a long time.
        while calls and self._dialer.attempts < 2 * limits.CONTROL_DIALS:
            name, due = next(iter(calls.items()))
            if due > now:
                self._wake_at(due)
                return
            del calls[name]
            if (member := self._membership.get(name)) and not self._is_connected(name):
                self._dialer.hurry(Target.of(member), now)
                self._connector.dial(Target.of(member), now)

    def _reach_out(self, now: float) -> None:
        detector, dialer = self._detector, self._dialer
        for member in detector.step(now):
            # A node that the limit leaves undialled becomes suspect, and refutes if it is alive.
            if dialer.attempts < limits.CONTROL_DIALS or member.name in detector.neighbours:
                self._wake_at(self._dial(member, now))
        self._make_last_calls(now)
        for member in dialer.search(now):
            if not self._fresh(member.name, now):
                self._dial(member, now)
        for target in dialer.unjoined():
            self._wake_at(self._connector.dial(target, now))
        if rival := self._admission.rival:
            self._wake_at(self._connector.dial(Target.of(rival), now))
        self._wake_at(min(detector.deadline, dialer.next_search))

    def _dial(self, member: Member, now: float) -> float:
        """Returns when to try again. A suspect may be cut off only from the control network."""
        again = self._connector.dial(Target.of(member), now)
        if self._detours and self._membership.state(member.name) == SUSPECT:
            return min(again, self._connector.dial(Target.detour_to(member), now))
        return again

    def _seek_witness(self, now: float) -> None:
        """Find a node that stays, to tell the rest that this one has left."""
        while not (self.departed or self._connections or len(self._connector)):
            untried = (
                each for each in self._membership.alive() if each.name not in self._witnesses
            )
            witness = next(untried, None)
            if witness is None or len(self._witnesses) > limits.WITNESSES:
                self.departed = True
            else:
                self._witnesses.add(witness.name)
                self._connector.dial(Target.of(witness), now)

    def _establish(self, number: int, opened: Opened, now: float) -> None:
        membership, peer = self._membership, opened.hello.member
        self._act(Send(number, Beat(self._rooted)))
        if opened.digest != membership.digest:
            self._act(Send(number, membership.report(None, now)))
        elif names := membership.beyond_digest():
            self._act(Send(number, membership.report(names, now)))
        beat = min(self._timing.beat, Timing(opened.hello.peer_timeout).beat)
        connection = _Connection(number, peer, opened.dialled, beat, heard=now, needed=now)
        self._connections[number] = connection
        self._pass_on(membership.merge(News(up=[peer]), now), connection)
        self._hear(connection, now)

    def _hear(self, connection: _Connection, now: float) -> None:
        connection.heard = now
        if self._membership.by_ident(connection.peer.ident):
            self._detector.heard(connection.peer, now)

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
            self._act(Send(connection.number, membership.report(connection.untold, now)))
            connection.untold = {}

    def _beat(self, now: float) -> None:
        parent = self._detector.parent
        rooted = parent is None or any(each.rooted for each in self._fresh(parent, now))
        interval = min(
            (each.beat for each in self._connections.values()), default=self._timing.beat
        )
        if rooted != self._rooted or now >= self._last_beat + interval:
            self._rooted, self._last_beat = rooted, now
            self._actions += [Send(number, Beat(rooted)) for number in self._connections]
        self._wake_at(self._last_beat + interval)

    def _close_outdated(self, now: float) -> None:
        membership = self._membership
        for connection in list(self._connections.values()):
            name = connection.peer.name
            held = membership.get(name)
            if held is None or now - connection.heard > self._timing.peer_timeout:
                self._close(connection, now)
            elif held.ident != connection.peer.ident:
                self._close(connection, now, Taken(held, membership.is_alive(name)))
            elif membership.state(name) == LEFT:
                self._close(connection, now, Goodbye(noted=not membership.leaving))

    def _close_needless(self, now: float) -> None:
        # When two nodes have dialled each other, the lesser name keeps its connection.
        served = {
            each.peer.name
            for each in self._connections.values()
            if not each.dialled
            and each.peer.name < self._membership.me.name
            and self._is_fresh(each, now)
        }
        spares = limits.CONTROL_SPARES
        for connection in [each for each in self._connections.values() if each.dialled]:
            name = connection.peer.name
            in_tree = name in self._detector.neighbours
            # It may be all that holds two parts of a broken tree together.
            bridges = spares > 0 and not (self._rooted and connection.rooted)
            if name not in served and (in_tree or bridges):
                connection.needed = now
                spares -= not in_tree
                if self._is_fresh(connection, now):
                    served.add(name)
            elif now - connection.needed > self._timing.linger:
                self._close(connection, now, Goodbye(), on_purpose=True)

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
            self._act(Send(number, last_word))
        self._act(Close(number))
        if self._membership.by_ident(peer.ident) and not self._fresh(peer.name, now):
            (self._detector.parted if on_purpose else self._detector.broken)(peer.name, now)

    def _is_connected(self, name: str) -> bool:
        return any(each.peer.name == name for each in self._connections.values())

    def _fresh(self, name: str, now: float) -> list[_Connection]:
        connections = self._connections.values()
        return [
            each for each in connections if each.peer.name == name and self._is_fresh(each, now)
        ]

    def _is_fresh(self, connection: _Connection, now: float) -> bool:
        return now - connection.heard < self._timing.stale
