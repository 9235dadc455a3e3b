"""A group's collectives, one after another, and what a member's going means for them."""

from collections import deque
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, Protocol

from rml import errors, limits
from rml.client.core.operation import Operation, Subject
from rml.client.core.session import Query
from rml.client.groups.collectives import calls, moving
from rml.client.groups.collectives.arithmetic import Copies
from rml.client.groups.collectives.exchange import Disagreement, Exchange
from rml.client.groups.collectives.layout import Layout
from rml.client.groups.collectives.moving import Work
from rml.client.groups.collectives.reducing import Reduction
from rml.client.groups.links import Link, MailLink
from rml.client.groups.post import Post
from rml.formats import tallies
from rml.formats.notes import Command
from rml.formats.words import Words

_BEGUN, _FINISHED, _ALLREDUCE = tallies.BEGUN, tallies.FINISHED, calls.ALLREDUCE
_SHOWN_RANKS = 8
_NO_WORK = Work()


class Departure(NamedTuple):
    finished: float  # collectives that can still complete
    why: str
    gone: str = ""  # the member's address


class Seated(Protocol):
    """What a team needs of its member."""

    post: Post
    tally: Words

    def remind(self) -> None: ...
    def broke(self) -> None: ...
    def cut_off(self, member: str, error: errors.DeliveryError, lost: bool) -> None: ...


class Collective(Operation):
    """A blocking one goes on when its caller times out, and the same call picks it up again."""

    call: bytes
    work: Work
    callers_work: Work
    serial: int
    blocking: bool
    attended: bool
    after: "Collective | None"  # until its turn has come
    begun: bool
    worked: bool  # it only waits for its sends
    team: "Team"
    _roll: Query | None

    def __call__(self) -> None:
        """As a callback, which spares it a bound method."""
        self.resume()

    def resume(self) -> None:
        if self.finished:
            return
        try:
            while (awaited := self.team.advance(self)) is not None:
                if not awaited.finished:
                    awaited.when_done(self)
                    return
            if not self.blocking:
                self.result = self._deliver(self.work, self.work.result)
        except Exception as error:
            if self.finished:  # the client has ended over it
                raise
            self.fail(error)
        else:
            self._conclude()

    def _conclude(self) -> None:
        self.after = None
        if not self.blocking or self.error is not None:  # it lets go of the caller's arrays
            self.work = self.callers_work = _NO_WORK
        self.settle()

    def _deliver(self, work: Work, result: Any) -> Any:
        return (
            work.deliver(result)
            if work.plain
            else self.team.session.shielded(_deliver, work, result)
        )

    def pick_up(self, work: Any, blocking: bool) -> None:
        if self.attended:
            call = calls.spell(self.call)
            raise ValueError(f"another caller is still in this group's {call}; wait for it")
        same = blocking and work.call == self.call
        if not (same and self.work.is_repeated_by(work)):
            call = calls.spell(self.call)
            differing = "with other data" if same else f"with {calls.spell(work.call)}"
            raise ValueError(
                f"this group's {call} timed out or was cancelled, and cannot go on "
                f"{differing}: call it again with the same arguments, or leave the group"
            )
        self.attended, self.callers_work = True, work

    def collect(self) -> Any:
        if not self.blocking:
            return self.outcome()
        self.team.running = None
        self.outcome()
        return self._deliver(self.callers_work, self.work.outcome())

    def withdraw(self) -> bool:
        return False  # the others count on it

    def stop(self, error: BaseException) -> None:
        if not self.finished:
            if self.begun:
                self.work.stop()
                self.team.exchange.end()
            self.fail(error)

    def abandon(self, error: BaseException) -> None:
        self.attended = False
        if isinstance(error, errors.Closed) or not self.blocking:
            self.stop(error)
            return
        if isinstance(error, errors.Timeout) and self.serial == self.team.exchange.serial:
            self.team.exchange.spare_answers()
        if self.work.copies is None and self.error is None:
            self._set_aside()

    def _set_aside(self) -> None:
        """From now on it works on copies, so the caller may do as it likes with its arrays."""
        try:
            self.work.set_aside(copies := Copies())
            self.work.copies = copies
            if self.begun and not self.finished:
                self.team.exchange.go_on_with(copies)
        except (errors.Error, MemoryError) as error:
            self.stop(self.team._failed(error))

    def last_query(self, round_: int, seconds: float) -> Operation | None:
        if round_:
            return None
        team = self.team
        self._roll = team.session.ask(Command.ROLL_CALL, team.number, self.serial, seconds)
        return self._roll

    def missing(self) -> list[int]:
        absent = self._roll.result if self._roll is not None else None
        ranks = self.team.ranks
        return sorted([ranks[member] for member in absent or () if member in ranks])

    def subject(self) -> Subject:
        return calls.spell(self.call).partition("(")[0], None, None

    def awaited(self) -> str:
        text, ranks = f"the others in {calls.spell(self.call)}", self.missing()
        shown = ", ".join(map(str, ranks[:_SHOWN_RANKS])) + "…" * (len(ranks) > _SHOWN_RANKS)
        if len(ranks) == 1:
            return f"{text}; rank {shown} ({self.team.members[ranks[0]]}) has not come"
        return f"{text}; ranks {shown} have not come" if ranks else text


class Team:
    """A group, or its part on one node, as one member sees it."""

    def __init__(
        self, member: Seated, number: int, members: list[str], *, local: bool, direct: bool
    ) -> None:
        self.session = session = member.post.session
        self.number, self.context, self.local = number, str(number), local
        self.members = tuple(members)
        self.ranks = {address: rank for rank, address in enumerate(members)}
        self.rank = self.ranks[session.address]
        self.running: Collective | None = None  # the blocking one, until it is collected
        self._split: Collective | None = None
        self.channels: dict[int, Link] = {}  # by rank, once those of a direct one are open
        self.member, self._tally = member, member.tally
        self._layout = Layout(members, self.rank)
        longest_head = limits.CHANNEL_SMALL if direct else limits.EAGER_LIMIT
        self.exchange = Exchange(session, self._layout, self._link_to, longest_head)
        self._queue: deque[Collective] = deque()  # the unfinished
        self._begun = self._finished = 0
        self._departure = Departure(inf, "")  # the earliest
        self._allowed = inf  # collectives, by that
        self._mismatch = ""  # as a reason it comes before the departures that it causes

    def _link_to(self, rank: int) -> Link:
        if self.channels:
            return self.channels[rank]
        return MailLink(self.member.post, self.context, self.members[rank], None)

    # The calls.

    def barrier(self, blocking: bool) -> Collective:
        return self._begin(moving.Barrier(), blocking)

    def broadcast(self, blocking: bool, data: object, root: object, into: object) -> Collective:
        return self._begin(moving.Broadcast(self._layout, data, root, into), blocking)

    def allgather(self, data: object, into: object) -> Collective:
        return self._begin(moving.Allgather(self._layout, data, into), True)

    def gather(self, data: object, root: object, into: object) -> Collective:
        return self._begin(moving.Gather(self._layout, data, root, into), True)

    def scatter(self, parts: object, root: object, into: object) -> Collective:
        return self._begin(moving.Scatter(self._layout, parts, root, into), True)

    def alltoall(self, parts: object, into: object) -> Collective:
        return self._begin(moving.Alltoall(self._layout, parts, into), True)

    def split(self, color: object, key: object, join: Callable[..., Any]) -> Collective:
        self._split = self._begin(moving.Split(self._layout, color, key, join), True)
        return self._split

    def put_back_split(self) -> bool:
        """The latest, as if it had timed out. False if another call has begun since."""
        if self._split is None or self._split.serial != self._begun - 1:
            return False
        self.running, self._split.attended = self._split, False
        return True

    def uncollected_split(self) -> Any:
        """The seat that it has got, if any."""
        split = self._split
        return None if split is None or split.attended else split.work.result

    def allreduce(self, blocking: bool, array: object, op: object, out: object) -> Collective:
        return self._begin(self._reduction(_ALLREDUCE, array, op, out, 0), blocking)

    def reduce(self, array: object, op: object, out: object, root: object) -> Collective:
        return self._begin(self._reduction(calls.REDUCE, array, op, out, root), True)

    def reduce_scatter(self, array: object, op: object, out: object) -> Collective:
        return self._begin(self._reduction(calls.REDUCE_SCATTER, array, op, out, 0), True)

    def _reduction(self, kind: int, array: object, op: object, out: object, root: object) -> Work:
        reduction: Reduction = Reduction.__new__(Reduction)
        reduction.prepare(self._layout, kind, array, op, out, root)
        return reduction

    def _begin(self, work: Work, blocking: bool) -> Collective:
        running = self.running
        if self._begun >= self._allowed and (running is None or running.error is not None):
            raise self._broken()
        if running is not None:
            running.pick_up(work, blocking)
            return running
        self._begun += 1
        self._tally.store(_BEGUN + self.local, self._begun)
        collective = Collective.__new__(Collective)
        collective.agenda, collective.team = self.session.agenda, self
        collective.call, collective.work, collective.callers_work = work.call, work, work
        collective.serial, collective.blocking = self._begun - 1, blocking
        collective.attended, collective.after = True, self._queue[-1] if self._queue else None
        collective.enlist()
        try:
            collective.resume()
        except BaseException as error:
            self.session.agenda.cut_short(type(error).__name__)
            raise
        if blocking:
            self.running = collective
        if not collective.finished:
            self._queue.append(collective)
            self.member.remind()
        return collective

    def advance(self, collective: Collective) -> Operation | None:
        """Gives what to wait for before the next call, until it is done."""
        awaited: Operation | None = None
        exchange, work = self.exchange, collective.work
        if collective.after is not None:
            awaited, collective.after = collective.after, None
            return awaited
        if not collective.begun:
            if collective.serial != self._finished:
                raise self._broken()
            collective.begun = True
            exchange.begin(work.call, work.copies)
        try:
            if not collective.worked:
                awaited = work.advance(exchange)
            if awaited is None:
                collective.worked, awaited = True, exchange.unsettled(0)
        except Exception as error:
            exchange.end()
            raise self._failed(error) from None
        if awaited is not None:
            return awaited
        exchange.finish(work.one_way)
        if self._queue:
            self._queue.popleft()
        self._finished += 1
        self._tally.store(_FINISHED + self.local, self._finished)
        self._mark_if_broken()  # this may have been the last that it allows
        return None

    # Failing.

    def _failed(self, error: Exception) -> Exception:
        """Breaks the group, and gives what to raise."""
        if isinstance(error, Disagreement):
            self._disagreed(error)
        self._look_for_disagreement()
        if self._mismatch:
            return self._broken()
        gone = error.address if isinstance(error, errors.DeliveryError) else ""
        self.spoil(self._finished, self.session.shielded(str, error), gone)
        return self._broken() if isinstance(error, errors.PeerLost) else error

    def _note(self, departure: Departure) -> None:
        if departure.finished < self._allowed:
            self._departure, self._allowed = departure, departure.finished
        self._mark_if_broken()

    def _mark_if_broken(self) -> None:
        if self._finished >= self._allowed and self.session.life.state.attached:
            self.member.post.broken.add(self.context)

    def spoil(self, finished: int, why: str, gone: str = "") -> None:
        self._note(self.session.shielded(Departure, finished, why, gone))
        mismatch = bool(self._mismatch)
        self.session.tell(Command.SPOIL, self.number, finished, why[: limits.LOG_LINE], mismatch)

    def _disagreed(self, found: Disagreement) -> None:
        serial, self._mismatch = found.args
        self.spoil(serial, self._mismatch)

    def _senders(self) -> Sequence[int]:
        """Those from whom something may lie unread."""
        if self.channels:
            return list(self.channels)
        unreceived = self.member.post.unreceived(self.context)
        return list({self.ranks[mail.source.name or ""] for mail in unreceived})

    def _look_for_disagreement(self) -> None:
        """A member that has gone may have left the evidence behind."""

        def look() -> None:
            try:
                self.exchange.review(self._senders())
            except Disagreement as found:
                self._disagreed(found)

        if not self._mismatch and self.session.life.state.attached:
            self.session.agenda.whole(look)

    def reminded(self) -> None:
        if not self._queue or self._queue[0].finished:
            return
        try:
            self.exchange.reminded(self._senders())
        except (Disagreement, errors.DeliveryError) as error:
            self._queue[0].stop(self._failed(error))
        else:
            self.member.remind()

    def departed(self, finished: int, why: str, gone: str = "", mismatch: bool = False) -> None:
        self._note(self.session.shielded(Departure, finished, why, gone))
        if mismatch:
            self._mismatch = self._mismatch or why
        while self._queue and self._queue[-1].serial >= finished:
            self._queue.pop().stop(self._broken())
        self.member.broke()

    def _broken(self) -> errors.Error:
        self._look_for_disagreement()
        if self._mismatch:
            return errors.Mismatch(f"{self._mismatch}; the group is broken")
        if self.session.life.state.refusal is None:
            self.member.post.launcher.tell_of_broken_group()
        _, why, gone = self._departure
        text, gone = f"the group is broken: {why}", gone if gone in self.ranks else ""
        return self.session.shielded(errors.PeerLost, text, gone)


def _deliver(work: Work, result: Any) -> Any:
    return work.deliver(result)
