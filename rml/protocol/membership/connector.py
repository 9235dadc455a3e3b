"""Opens control connections: from a dial or an accept until each side has welcomed the other.

both sides:  Hello  ->  Welcome, or Taken, or hang up
"""

import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rml import limits
from rml.protocol.membership.admission import Admission, Cause, Failure
from rml.protocol.membership.dialer import Dialer, Target
from rml.protocol.membership.member import Member
from rml.protocol.membership.messages import ForeignHello, Hello, Message, Taken, Welcome
from rml.protocol.membership.table import Membership

_SILENCE = Failure(Cause.UNREACHABLE, "no answer")

log = logging.getLogger("rml.membership")


class Dial(NamedTuple):
    number: int
    address: str


class Send(NamedTuple):
    number: int
    message: Message


class Close(NamedTuple):
    """After what was sent. The connection's number is already forgotten."""

    number: int


Action = Dial | Send | Close


class Opened(NamedTuple):
    hello: Hello
    digest: int
    dialled: bool


@dataclass(slots=True)
class _Opening:
    target: Target | None  # None if the other side dialled
    origin: str
    expires: float
    reached_at: float = -math.inf  # when the other side's kernel took the call
    ours: Hello | None = None
    theirs: Hello | None = None  # once it is accepted


class Connector:
    def __init__(
        self,
        membership: Membership,
        admission: Admission,
        dialer: Dialer,
        act: Callable[[Action], None],
        on_refused: Callable[[Target, float], None],
    ) -> None:
        self._membership = membership
        self._admission = admission
        self._dialer = dialer
        self._act = act
        self._on_refused = on_refused
        self._numbers = itertools.count()
        self._openings: dict[int, _Opening] = {}

    def __len__(self) -> int:
        return len(self._openings)

    @property
    def deadline(self) -> float:
        return min((opening.expires for opening in self._openings.values()), default=math.inf)

    def dial(self, target: Target, now: float) -> float:
        """Try `target`, unless it is too soon. Returns when it may be tried again."""
        timing = self._membership.timing
        if self._dialer.next_try(target) <= now:
            # A second handshake would only add to the load that makes the first one slow.
            for opening in self._openings.values():
                if opening.target == target and now - opening.reached_at < timing.dial:
                    return now + timing.redial
            number = next(self._numbers)
            patience = timing.dial if target.expects else limits.HANDSHAKE_TIMEOUT
            self._openings[number] = _Opening(target, target.address, now + patience)
            self._act(Dial(number, target.address))
            if (replaced := self._dialer.begin(target, number, now)) is not None:
                self.abandon(replaced, None, now)
        return self._dialer.next_try(target)

    def accepted(self, origin: str, now: float) -> int:
        number = next(self._numbers)
        self._openings[number] = _Opening(None, origin, now + limits.HANDSHAKE_TIMEOUT)
        self.secured(number)
        return number

    def reached(self, number: int, now: float) -> None:
        if opening := self._openings.get(number):
            opening.reached_at = now
            opening.expires = max(opening.expires, now + 2 * self._membership.timing.dial)

    def secured(self, number: int) -> None:
        if opening := self._openings.get(number):
            opening.ours = self._admission.hello(opening.target.expects if opening.target else None)
            self._act(Send(number, opening.ours))

    def received(self, number: int, message: Message, now: float) -> Opened | None:
        opening = self._openings.get(number)
        if opening is None:
            return None
        match message:
            case Hello() | ForeignHello() if opening.ours and not opening.theirs:
                verdict = self._admission.judge(opening.ours, message, opening.target is not None)
                self._answer(number, verdict, now)
            case Welcome(digest) if opening.theirs:
                del self._openings[number]
                self._admission.admitted()
                if opening.target:
                    self._dialer.succeeded(opening.target, number, opening.theirs.member)
                return Opened(opening.theirs, digest, opening.target is not None)
            case Taken(holder):
                self._admission.told(message)
                self.abandon(number, _name_held(holder), now)
            case _:
                self.abandon(number, Failure(Cause.STRANGER, "it spoke out of turn"), now)
        return None

    def expire(self, now: float) -> None:
        for number, opening in list(self._openings.items()):
            if opening.expires <= now:
                self.abandon(number, _SILENCE, now)

    def abandon(self, number: int, failure: Failure | None, now: float) -> None:
        opening = self._openings.pop(number, None)
        if opening is None:
            return
        self._act(Close(number))
        if target := opening.target:
            if failure:
                self._admission.dial_failed(target.address, target.expects, failure)
                if failure.cause is Cause.REFUSED:
                    self._on_refused(target, now)
            self._dialer.failed(target, number, None if self._admission.fatal else failure, now)

    def _answer(self, number: int, verdict: Hello | Taken | Failure, now: float) -> None:
        opening = self._openings[number]
        if isinstance(verdict, Hello):
            opening.theirs = verdict
            self._act(Send(number, Welcome(self._membership.digest)))
            return
        if isinstance(verdict, Taken):
            self._act(Send(number, verdict))
            verdict = _name_held(verdict.holder)
        if opening.target is None and verdict.cause in (Cause.MISMATCH, Cause.NAME):
            log.warning("refused the daemon calling from %s: %s", opening.origin, verdict.text)
        self.abandon(number, verdict, now)


def _name_held(holder: Member) -> Failure:
    text = f"the name {holder.name} is on record for the daemon at {holder.where}"
    return Failure(Cause.NAME, text)
