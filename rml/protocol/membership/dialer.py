"""Whom to dial and when: join targets, silent nodes and lost ones, each at a steady pace."""

import logging
import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

from rml.protocol.membership.admission import Cause, Failure
from rml.protocol.membership.member import Member
from rml.protocol.membership.table import UP, Membership

OVER_THE_FABRIC = "the fabric to "  # and a name
_SEARCH_DIALS = 3  # that one daemon makes to missing nodes in a round
_SEARCHERS = 16  # about as many daemons of a large cluster look for each missing node

log = logging.getLogger("rml.membership")


class Target(NamedTuple):
    address: str  # HOST[:PORT], @PATH, or one that begins with OVER_THE_FABRIC
    expects: str | None = None  # None for a join target, where any member will do

    @classmethod
    def of(cls, member: Member) -> "Target":
        return cls(member.where, member.name)

    @classmethod
    def detour_to(cls, member: Member) -> "Target":
        return cls(OVER_THE_FABRIC + member.name, member.name)


@dataclass
class _Join:
    persistent: bool
    answered: Member | None = None
    problem: str = ""  # the last one logged


@dataclass
class _Pace:
    pause: float
    next_try: float = -math.inf
    attempts: list[int] = field(default_factory=list)  # connections being opened, oldest first


class Dialer:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._timing = membership.timing
        self._random = random.Random(membership.me.ident)
        self._joins: dict[Target, _Join] = {}
        self._paces: dict[Target, _Pace] = {}
        self._next_search = 0.0
        self._searching = False
        self.attempts = 0

    def join(self, address: str, persistent: bool) -> None:
        self._joins.setdefault(Target(address), _Join(persistent)).persistent |= persistent

    def unjoined(self) -> list[Target]:
        """The join targets at which no node is known to be up."""
        return [target for target, join in self._joins.items() if not self._is_up(join.answered)]

    def search(self, now: float) -> list[Member]:
        """A few of the lost and suspect nodes, in case a partition has healed."""
        if now < self._next_search:
            return []
        self._next_search = now + self._timing.redial
        self._forget_idle(now)
        missing = self._membership.missing()
        self._searching = bool(missing)
        if self._random.random() * len(self._membership.tree) >= _SEARCHERS * len(missing):
            return []
        # One of the latest too, so that a long list of the dead does not hide them.
        names = self._random.sample(missing, min(len(missing), _SEARCH_DIALS - 1))
        if latest := [name for name in missing[-_SEARCH_DIALS:] if name not in names]:
            names.append(self._random.choice(latest))
        return list(filter(None, map(self._membership.get, names)))

    @property
    def next_search(self) -> float:
        return self._next_search if self._searching else math.inf

    def next_try(self, target: Target) -> float:
        return self._paces[target].next_try if target in self._paces else -math.inf

    def hurry(self, target: Target, when: float) -> None:
        """Allow an attempt by `when`, and more of them soon if they break off."""
        pace = self._paces.setdefault(target, _Pace(self._timing.first_redial))
        pace.next_try, pace.pause = min(pace.next_try, when), self._timing.first_redial

    def begin(self, target: Target, number: int, now: float) -> int | None:
        """Note an attempt. Returns an earlier one that it replaces.

        The oldest runs on, in case the other side is merely slow. Beside it there is always a
        fresh one, because TCP's own retries back off for longer than a partition may last.
        """
        timing = self._timing
        first = timing.first_redial if target in self._joins else timing.redial
        pace = self._paces.setdefault(target, _Pace(first))
        pace.next_try = now + timing.redial
        pace.attempts.append(number)
        self.attempts += 1
        return pace.attempts[1] if len(pace.attempts) > 2 else None

    def succeeded(self, target: Target, number: int, peer: Member) -> None:
        self._end(target, number)
        if join := self._joins.get(target):
            if not self._is_up(join.answered):
                log.info("joined node %s at %s", peer.name, target.address)
            join.answered, join.problem = peer, ""
            if not join.persistent:
                del self._joins[target]

    def failed(self, target: Target, number: int, failure: Failure | None, now: float) -> None:
        pace = self._end(target, number)
        join = self._joins.get(target)
        if failure is None:
            return
        if join is None:
            level = logging.WARNING if failure.cause is Cause.MISMATCH else logging.DEBUG
            log.log(level, "cannot reach %s at %s: %s", *target[::-1], failure.text)
            if failure.cause is Cause.UNREACHABLE:  # a dying process may yet take a call
                self._retry_soon(pace, now)
        elif failure.cause is Cause.MYSELF:
            del self._joins[target]
        else:
            # Daemons are often started together, so the target is probably about to listen.
            self._retry_soon(pace, now)
            if failure.text != join.problem:
                join.problem = failure.text
                # A target that has answered before is probably stopping, which is told elsewhere.
                stopping = join.answered is not None and failure.cause is Cause.UNREACHABLE
                usual = stopping or failure.cause is Cause.REFUSED
                level = logging.INFO if usual else logging.WARNING
                log.log(level, "cannot join %s yet, still trying: %s", target.address, failure.text)

    def _retry_soon(self, pace: _Pace, now: float) -> None:
        pace.next_try = min(pace.next_try, now + pace.pause)
        pace.pause = min(pace.pause * 2, self._timing.redial)

    def _end(self, target: Target, number: int) -> _Pace:
        pace = self._paces[target]
        pace.attempts.remove(number)
        self.attempts -= 1
        return pace

    def _is_up(self, member: Member | None) -> bool:
        membership = self._membership
        return bool(
            member and membership.by_ident(member.ident) and membership.state(member.name) == UP
        )

    def _forget_idle(self, now: float) -> None:
        self._paces = {
            target: pace
            for target, pace in self._paces.items()
            if pace.attempts or pace.next_try > now or target in self._joins
        }
