"""One put, get or atomic, from the client's side."""

import io
from functools import partial
from itertools import count
from typing import Any

from rml import errors, limits
from rml.client.core.guard import write_at
from rml.client.core.operation import Operation
from rml.client.core.session import Answered, Session
from rml.client.core.staging import Staging
from rml.client.regions.exposed import Regions
from rml.client.regions.failures import Failure, Failures
from rml.formats.notes import Command
from rml.formats.region_key import RegionKey
from rml.ipc._native import copy_piece

WORD = 8  # bytes that an atomic works on
_STAGED_PARTS = 4  # of one transfer, under way at once


class Traffic:
    """What one client's transfers share, and by which they keep out of each other's way."""

    def __init__(self, session: Session, staging: Staging, regions: Regions) -> None:
        self.session = session
        self.staging = staging
        self.regions = regions
        self.failures = Failures(session)
        self.numbers = count(1)
        self.under_way: dict[Transfer, None] = {}  # puts and gets
        self.stragglers: dict[Transfer, None] = {}  # failed or timed out, and still under way
        self.notices: dict[str, dict[Put, None]] = {}  # by owner: puts that have yet to notify


class Transfer(Operation[Any]):
    """Memory outside our own regions goes through the staging area, in parts."""

    what = "the region's node"
    writes = True
    _given_up = False

    def __init__(
        self, traffic: Traffic, key: bytes, offset: int, size: int, view: memoryview | None
    ):
        super().__init__(traffic.session.agenda)
        self._traffic = traffic
        fields = RegionKey.decode(key)
        self.owner, self.node = fields.owner, fields.node
        self._key = key
        self._offset = offset
        self._size = size
        self._view = view  # held until it concludes
        self._started = self._parts = 0
        self._number = next(traffic.numbers)
        self._place = traffic.regions.locate(view) if size else (0, 0)

    def _conclude(self) -> None:
        traffic = self._traffic
        self._view = None
        traffic.under_way.pop(self, None)
        traffic.staging.end_turn(self.node, self._stage_parts)
        if self._parts:
            self._give_up()
        else:
            traffic.stragglers.pop(self, None)
        if self.writes:
            unsure = self._given_up or isinstance(self.error, errors.DeliveryError)
        else:
            unsure = self._given_up and self._place is not None
        if unsure and self.error is not None:
            traffic.failures.doubt(self.node)
        super()._conclude()

    def _give_up(self) -> None:
        self._given_up = True
        self._traffic.stragglers[self] = None
        self._traffic.staging.abandons[0] += 1
        self._traffic.session.tell(Command.ABANDON, self._number)

    def worth_an_echo(self, round_: int) -> bool:
        if self.held:
            if self.writes:  # its request goes on, but whoever waited may put something else now
                self._traffic.stragglers[self] = None
        elif round_ == 1 and self._parts and self._place and self._place[0]:
            # The daemon has to let go of the buffer before the caller has it back.
            self.agenda.whole(self._give_up)
            return True
        return not round_

    def withdraw(self) -> bool:
        return not self._started and not self._parts

    def start(self) -> None:
        if self.finished:
            return
        if any(map(self._overlaps, self._traffic.stragglers)):
            self._traffic.staging.blocked[self.start] = None
        else:
            self._begin()

    def _begin(self) -> None:
        if self._place is None:
            self._stage_parts()
        else:
            self._request(0, self._size, *self._place)

    def _overlaps(self, earlier: "Transfer") -> bool:
        """Whether what is left of `earlier` may write to memory that this transfer uses."""
        if earlier.writes:
            same, ahead = earlier._key == self._key, earlier._offset - self._offset
        elif earlier._place and self._place:
            same, ahead = earlier._place[0] == self._place[0], earlier._place[1] - self._place[1]
        else:
            return False
        return same and earlier._number < self._number and -earlier._size < ahead < self._size

    def _stage_parts(self) -> None:
        staging = self._traffic.staging
        while not self.finished and self._parts < _STAGED_PARTS and self._started < self._size:
            size = min(self._size - self._started, limits.PIECE)
            start = staging.allocate_for(self.node, size, self._stage_parts)
            if start is None:
                return
            self.agenda.guard.copy(self._before, self._started, staging.view[start : start + size])
            self._request(self._started, size, 0, start)

    def _request(self, position: int, size: int, region: int, start: int) -> None:
        staged = None if region else self._traffic.staging.view[start : start + size]
        answered = partial(self._answered, position, size, staged)
        name, *rest = self._verb(size)
        remote, local = (self._key, self._offset + position), (region, start, size)
        if not self._call(answered, size, name, *remote, *local, *rest) and staged:
            self._traffic.staging.release(start)
            self._traffic.staging.end_share(self.node, size)

    def _call(self, answered: Answered, size: int, command: Command, *arguments: Any) -> bool:
        try:
            self._traffic.session.call(answered, command, self._number, *arguments)
        except errors.Error as error:
            self.fail(error)
            return False
        self._started += size
        self._parts += 1
        return True

    def _answered(
        self, position: int, size: int, staged: memoryview | None, error: Exception | None, _: Any
    ) -> None:
        if staged:
            self._traffic.staging.end_share(self.node, size)
        if not self._part_ended(error):
            return
        if staged is not None:
            self.agenda.guard.copy(self._after, position, staged)
        self.transferred += size
        if self.transferred < self._size:
            self._stage_parts()
        else:
            self._all_moved()

    def _part_ended(self, error: Exception | None) -> bool:
        """False if nothing follows from it."""
        self._parts -= 1
        if self.finished and not self._parts:
            self._traffic.stragglers.pop(self, None)
        if error is not None and not self._given_up:  # or its caller is about to time out
            self.fail(error)
        return error is None and not self.finished

    def _verb(self, size: int) -> tuple[Any, ...]:
        raise NotImplementedError

    def _all_moved(self) -> None:
        raise NotImplementedError

    def _before(self, position: int, staged: memoryview) -> None:
        pass

    def _after(self, position: int, staged: memoryview) -> None:
        pass


class Put(Transfer):
    flushed = True
    _failure: Failure | None = None  # under which a flush will tell of its error
    _moved = False
    notice: tuple[int, bytes] | None = None  # until a request has carried it

    def _verb(self, size: int) -> tuple[Any, ...]:
        # It goes with the whole of the data, or after all the parts on its own.
        if self.notice is None or size not in (0, self._size) or not self._may_notify():
            return Command.PUT, None, b""
        notice = self.notice
        self._pass_turn()
        return Command.PUT, *notice

    def announce(self, tag: int, note: bytes) -> None:
        self.notice = (tag, note)
        self._traffic.notices.setdefault(self.owner, {})[self] = None

    def _may_notify(self) -> bool:
        """An owner gets the notes in the order in which their puts were begun."""
        return next(iter(self._traffic.notices[self.owner])) is self

    def _pass_turn(self) -> None:
        notices, self.notice = self._traffic.notices, None
        del notices[self.owner][self]
        if following := next(iter(notices[self.owner]), None):
            self.agenda.callbacks.append(following._notify_if_due)
        else:
            del notices[self.owner]

    def _notify_if_due(self) -> None:
        if self.notice is not None and self._moved and self._may_notify():
            self._request(0, 0, 0, 0)

    def _before(self, position: int, staged: memoryview) -> None:
        assert self._view is not None
        staged[:] = self._view[position : position + len(staged)]

    def _all_moved(self) -> None:
        if self.notice is None:
            self.finish(None)
        else:
            self._moved = True
            self._notify_if_due()

    def _conclude(self) -> None:
        if self.notice is not None:
            self._pass_turn()
        super()._conclude()
        if self.held and self.error is not None and not isinstance(self.error, errors.Cancelled):
            self._failure = self._traffic.failures.note(self.node, self.owner, self.error)

    def collect(self) -> None:
        if self._failure is not None:
            self._traffic.failures.forget(self._failure)
            self._failure = None
        super().collect()


class Get(Transfer):
    writes = False
    into: object = None
    filled_last: memoryview | None = None  # of `into`, which overlaps what is being read

    def __init__(
        self, traffic: Traffic, key: bytes, offset: int, size: int, view: memoryview | None
    ):
        super().__init__(traffic, key, offset, size, view)
        self._gathered = io.BytesIO()

    def _verb(self, size: int) -> tuple[Any, ...]:
        return (Command.GET,)

    def _after(self, position: int, staged: memoryview) -> None:
        if self._view is None:
            write_at(self._gathered, position, staged)
        else:
            copy_piece(self._view[position:], staged)

    def _all_moved(self) -> None:
        data = self._gathered.getvalue()
        self._gathered.close()
        if self.filled_last is not None:
            self.filled_last[:] = data
        self.finish(data if self.into is None else self.into)

    def _conclude(self) -> None:
        self.filled_last = None
        super()._conclude()


class Atomic(Transfer):
    def __init__(self, traffic: Traffic, key: bytes, offset: int, expected: int | None, value: int):
        super().__init__(traffic, key, offset, WORD, None)
        self._operands = expected, value

    def _begin(self) -> None:
        self._call(self._applied, WORD, Command.ATOMIC, self._key, self._offset, *self._operands)

    def _applied(self, error: Exception | None, old: int) -> None:
        if self._part_ended(error):
            self.finish(old)
