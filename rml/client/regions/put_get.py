"""Puts, gets and atomics on anyone's regions."""

import io
from functools import partial
from itertools import count
from typing import Any

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.arguments import Buffer
from rml.client.core.operation import Operation, unattached
from rml.client.core.session import Answered, Session
from rml.client.core.staging import Staging
from rml.client.regions.exposed import Regions
from rml.client.regions.failures import Failure, Failures
from rml.formats.notes import Command
from rml.formats.region_key import RegionKey
from rml.ipc.segment import ABANDONS

WORD = 8  # bytes that an atomic works on
_STAGED_PARTS = 4  # of one transfer, under way at once

Target = tuple[bytes, RegionKey, int]  # a key, what it says, and an offset in its region


class Transfer(Operation):
    """Memory outside our own regions goes through the staging area, in parts."""

    what = "the region's node"
    writes = True
    _given_up = False

    def __init__(self, transfers: "Transfers", target: Target, size: int, local: Buffer | None):
        super().__init__(transfers.session.agenda)
        self._transfers = transfers
        self._key, fields, self._offset = target
        self.owner, self.node = fields.owner, fields.owner.partition("/")[0]
        self._size = size
        self._local = local  # held until it concludes
        self._started = self._parts = 0
        self._number = next(transfers.numbers)
        self._place = None if size else (0, 0)
        if size and local is not None:
            self._place = transfers.regions.locate(local.address(), size)

    def _conclude(self) -> None:
        transfers = self._transfers
        self._local = None
        transfers.under_way.pop(self, None)
        transfers.held_back.pop(self, None)
        transfers.staging.end_turn(self.node, self._stage_parts)
        if self._parts:
            self._give_up()
        else:
            transfers.end_straggling(self)
        if self.writes:
            unsure = self._given_up or isinstance(self.error, errors.DeliveryError)
        else:
            unsure = self._given_up and self._place is not None
        if unsure and self.error is not None:
            transfers.failures.doubt(self.node)
        super()._conclude()

    def _give_up(self) -> None:
        self._given_up = True
        self._transfers.stragglers[self] = None
        self._transfers.session.words[ABANDONS] += 1
        self._transfers.session.tell(Command.ABANDON, self._number)

    def worth_an_echo(self, round_: int) -> bool:
        if self.held:
            if self.writes:  # its request goes on, but whoever waited may put something else now
                self._transfers.stragglers[self] = None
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
        if any(map(self._overlaps, self._transfers.stragglers)):
            self._transfers.held_back[self] = None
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
        staging = self._transfers.staging
        while not self.finished and self._parts < _STAGED_PARTS and self._started < self._size:
            size = min(self._size - self._started, limits.TRANSFER_PIECE)
            try:
                start = staging.allocate_for(self.node, size, self._stage_parts)
            except MemoryError as error:
                self.fail(unattached(error))
                return
            if start is None:
                return
            self._before(self._started, staging.area.part(start, size))
            self._request(self._started, size, 0, start)

    def _request(self, position: int, size: int, region: int, start: int) -> None:
        staged = None if region or not size else start
        answered = partial(self._answered, position, size, staged)
        name, *rest = self._verb(size)
        remote, local = (self._key, self._offset + position), (region, start, size)
        if not self._call(answered, size, name, *remote, *local, *rest) and staged is not None:
            self._transfers.staging.release(start)
            self._transfers.staging.end_share(self.node, size)

    def _call(self, answered: Answered, size: int, command: Command, *arguments: Any) -> bool:
        try:
            self._transfers.session.call(answered, command, self._number, *arguments)
        except errors.Error as error:
            self.fail(error)
            return False
        self._started += size
        self._parts += 1
        return True

    def _answered(
        self, position: int, size: int, staged: int | None, error: Exception | None, _: Any
    ) -> None:
        if staged is not None:
            self._transfers.staging.end_share(self.node, size)
        if not self._part_ended(error):
            return
        if staged is not None:
            self._after(position, self._transfers.staging.area.part(staged, size))
        self.transferred += size
        if self.transferred < self._size:
            self._stage_parts()
        else:
            self._all_moved()

    def _part_ended(self, error: Exception | None) -> bool:
        """False if nothing follows from it."""
        self._parts -= 1
        if self.finished and not self._parts:
            self._transfers.end_straggling(self)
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
    _failure: Failure | None = None  # under which a flush will tell of its error
    _moved = False
    notice: tuple[int, bytes] | None = None  # until a request has carried it

    def hold(self) -> None:
        self.flushed = True
        super().hold()

    def _verb(self, size: int) -> tuple[Any, ...]:
        # It goes with the whole of the data, or after all the parts on its own.
        if self.notice is None or size not in (0, self._size) or not self._may_notify():
            return Command.PUT, None, b""
        notice = self.notice
        self._pass_turn()
        return Command.PUT, *notice

    def announce(self, tag: int, note: bytes) -> None:
        self.notice = (tag, note)
        self._transfers.notices.setdefault(self.owner, {})[self] = None

    def _may_notify(self) -> bool:
        """An owner gets the notes in the order in which their puts were begun."""
        return next(iter(self._transfers.notices[self.owner])) is self

    def _pass_turn(self) -> None:
        notices, self.notice = self._transfers.notices, None
        del notices[self.owner][self]
        if following := next(iter(notices[self.owner]), None):
            self.agenda.callbacks.append(following._notify_if_due)
        else:
            del notices[self.owner]

    def _notify_if_due(self) -> None:
        if self.notice is not None and self._moved and self._may_notify():
            self._request(0, 0, 0, 0)

    def _before(self, position: int, staged: memoryview) -> None:
        assert self._local is not None
        self._local.read_into(staged)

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
            self._failure = self._transfers.failures.note(self.node, self.owner, self.error)

    def collect(self) -> None:
        if self._failure is not None:
            self._transfers.failures.forget(self._failure)
            self._failure = None
        super().collect()


class Get(Transfer):
    writes = False

    def __init__(
        self,
        transfers: "Transfers",
        target: Target,
        size: int,
        local: Buffer | None,
        into: object,
    ):
        key, _, offset = target
        overlaps = local is not None and transfers.regions.overlaps(key, offset, local, size)
        super().__init__(transfers, target, size, None if overlaps else local)
        self._filled_last = local if overlaps else None  # or it would read what it has written
        self._into = into
        self._gathered = io.BytesIO()

    def _verb(self, size: int) -> tuple[Any, ...]:
        return (Command.GET,)

    def _after(self, position: int, staged: memoryview) -> None:
        if self._local is None:
            self._gathered.seek(position)
            self._gathered.write(staged)
        else:
            self._local.write_part(position, staged)

    def _all_moved(self) -> None:
        data = self._gathered.getvalue()
        self._gathered.close()
        if self._filled_last is not None:
            self._filled_last.write(0, data)
        elif self._local is not None:
            self._local.settle()
        self.finish(data if self._into is None else self._into)

    def _conclude(self) -> None:
        self._filled_last = None
        super()._conclude()


class Atomic(Transfer):
    def __init__(self, transfers: "Transfers", target: Target, expected: int | None, value: int):
        super().__init__(transfers, target, WORD, None)
        self._operands = expected, value

    def _begin(self) -> None:
        self._call(self._applied, WORD, Command.ATOMIC, self._key, self._offset, *self._operands)

    def _applied(self, error: Exception | None, old: int) -> None:
        if self._part_ended(error):
            self.finish(old)


class Transfers:
    """Begins transfers, and has the tables by which they keep out of each other's way."""

    def __init__(self, session: Session, staging: Staging, regions: Regions) -> None:
        self.session = session
        self.staging = staging
        self.regions = regions
        self.failures = Failures(session)
        self.numbers = count(1)
        self.under_way: dict[Transfer, None] = {}  # puts and gets
        self.stragglers: dict[Transfer, None] = {}  # failed or timed out, and still under way
        self.held_back: dict[Transfer, None] = {}  # by those
        self.notices: dict[str, dict[Put, None]] = {}  # by owner: puts that have yet to notify

    def end_straggling(self, transfer: Transfer) -> None:
        if transfer in self.stragglers:
            del self.stragglers[transfer]
            held_back, self.held_back = self.held_back, {}
            self.session.agenda.callbacks.extend([each.start for each in held_back])

    def _target(self, key: object, offset: object) -> Target:
        if len(self.under_way) >= limits.TRANSFERS:
            raise errors.Error(f"{limits.TRANSFERS} puts and gets are in flight; wait for some")
        encoded = key if isinstance(key, bytes) else bytes(arguments.flat(key))
        return encoded, RegionKey.decode(encoded), arguments.integer(offset, "offset")

    def put(self, key: object, data: object, offset: object, notify: object, note: object) -> Put:
        local, text = Buffer(), bytes(arguments.flat(note))
        local.hold(data)
        tag = None if notify is None else address.check_tag(notify)
        if len(text) > limits.NOTE_SIZE:
            raise ValueError(f"a note holds {limits.NOTE_SIZE} bytes at most, not {len(text)}")
        if text and tag is None:
            raise ValueError("a note needs notify=TAG, the tag of the message that carries it")
        encoded, fields, start = target = self._target(key, offset)
        fields.check("w", start, local.size)
        if self.regions.overlaps(encoded, start, local, local.size):
            local.detach()

        def begin() -> Put:
            put = Put(self, target, local.size, local)
            if tag is not None:
                put.announce(tag, text)
            self._start(put)
            return put

        return self.session.agenda.whole(begin)

    def get(self, key: object, offset: object, size: object, into: object) -> Get:
        local = None
        if into is not None:
            local = Buffer()
            local.hold_writable(into)
        _, fields, start = target = self._target(key, offset)
        rest = max(fields.size - start, 0) if local is None else local.size
        length = rest if size is None else arguments.integer(size, "size")
        if local is not None and length > local.size:
            raise ValueError(f"the buffer holds {local.size} bytes, and {length} are asked for")
        fields.check("r", start, length)
        get = Get(self, target, length, local, into)
        self.session.agenda.whole(self._start, get)
        return get

    def _start(self, transfer: Transfer) -> None:
        self.under_way[transfer] = None
        transfer.start()

    def atomic(self, key: object, offset: object, *operands: object) -> Operation:
        """With one operand it adds; with two, it swaps the second in for the first."""
        words = [arguments.integer(each, "value", -(2**63)) % 2**64 for each in operands]
        _, fields, start = target = self._target(key, offset)
        fields.check("rw", start, WORD)
        if start % WORD:
            raise ValueError(f"bad offset {start}: an atomic needs a multiple of {WORD}")
        expected = words[0] if len(words) == 2 else None
        atomic = Atomic(self, target, expected, words[-1])
        self.session.agenda.whole(atomic.start)
        return atomic

    def puts(self, owner: str | None) -> list[Put]:
        under_way = self.under_way | self.stragglers
        return [t for t in under_way if isinstance(t, Put) and owner in (None, t.owner)]
