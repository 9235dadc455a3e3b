"""Regions that this client exposes, and its puts, gets and atomics on anyone's."""

import contextlib
import os
import socket
from bisect import bisect_right, insort
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from rml import address, errors, limits
from rml.client import arguments
from rml.client.operation import Operation, Steps, Task, outcome
from rml.fragment.region_key import RegionKey
from rml.ipc import handshake, segment
from rml.ipc._native import address_of

if TYPE_CHECKING:
    from rml.client.core import Core

_STAGED_PARTS = 4  # of one transfer, under way at once
_WORD = 8


class Exposed:
    def __init__(self, number: int, buffer: memoryview, access: str) -> None:
        self.number = number
        self.buffer = buffer
        self.access = access
        self.start = address_of(buffer)
        self.size = len(buffer)
        self.key = b""


class Transfer(Operation[Any]):
    """A put or a get. Memory outside our own regions goes through the staging area, in parts."""

    what = "the region's node"

    def __init__(self, core: "Core", key: bytes, offset: int, size: int, view: memoryview | None):
        super().__init__(core)
        self._key = key
        self._offset = offset
        self._size = size
        self._view = view
        self._started = self._parts = 0
        self._number = next(core.regions.numbers)
        self._place = core.regions.locate(view) if size else (0, 0)
        core.regions.transfers[self] = None

    def _conclude(self) -> None:
        self._view = None
        self.core.regions.transfers.pop(self, None)
        if self._parts:
            self.core.regions.stragglers[self] = None
            self.core.tell("abandon", self._number)
        super()._conclude()

    def withdraw(self) -> bool:
        return not self._started and not self._parts

    def start(self) -> None:
        if self.finished:
            return
        if any(map(self._overlaps, self.core.regions.stragglers)):
            self.core.staging.blocked[self.start] = None
        elif self._place is None:
            self._stage_parts()
        else:
            self._request(0, self._size, *self._place)

    def _overlaps(self, earlier: "Transfer") -> bool:
        """Whether what is left of `earlier` may write to memory that this transfer uses."""
        if isinstance(earlier, Put):
            same, ahead = earlier._key == self._key, earlier._offset - self._offset
        elif earlier._place and self._place:
            same, ahead = earlier._place[0] == self._place[0], earlier._place[1] - self._place[1]
        else:
            return False
        return same and -earlier._size < ahead < self._size

    def _stage_parts(self) -> None:
        staging = self.core.staging
        while not self.finished and self._parts < _STAGED_PARTS and self._started < self._size:
            size = min(self._size - self._started, limits.PIECE)
            start = staging.allocate(size)
            if start is None:
                staging.blocked[self._stage_parts] = None
                return
            self._before(self._started, staging.view[start : start + size])
            self._request(self._started, size, 0, start)

    def _request(self, position: int, size: int, region: int, start: int) -> None:
        staged = None if region else self.core.staging.view[start : start + size]
        answered = partial(self._answered, position, size, staged)
        name, *rest = self._verb(size)
        remote, local = (self._key, self._offset + position), (region, start, size)
        try:
            self.core.call(answered, name, self._number, *remote, *local, *rest)
        except errors.Error as error:
            if staged:
                self.core.staging.release(start)
            self.fail(error)
        else:
            self._started += size
            self._parts += 1

    def _answered(
        self, position: int, size: int, staged: memoryview | None, error: Exception | None, _: Any
    ) -> None:
        self._parts -= 1
        if not self._parts:
            self.core.regions.stragglers.pop(self, None)
        if error is not None:
            self.fail(error)
        if self.finished:
            return
        if staged is not None:
            self._after(position, staged)
        self.transferred += size
        if self.transferred < self._size:
            self._stage_parts()
        else:
            self._all_moved()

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
    owner = ""
    _moved = False
    notice: tuple[int, bytes] | None = None  # until a request has carried it

    def _verb(self, size: int) -> tuple[Any, ...]:
        # It goes with the whole of the data, or after all the parts on its own.
        if self.notice is None or size not in (0, self._size) or not self._may_notify():
            return "put", None, b""
        notice = self.notice
        self._pass_turn()
        return "put", *notice

    def announce(self, tag: int, note: bytes) -> None:
        self.notice = (tag, note)
        self.core.regions.notices.setdefault(self.owner, {})[self] = None

    def _may_notify(self) -> bool:
        """An owner gets the notes in the order in which their puts were begun."""
        return next(iter(self.core.regions.notices[self.owner])) is self

    def _pass_turn(self) -> None:
        notices, self.notice = self.core.regions.notices, None
        del notices[self.owner][self]
        if following := next(iter(notices[self.owner]), None):
            self.core.callbacks.append(following._notify_if_due)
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
            self.core.regions.note_failure(self)

    def collect(self) -> None:
        self.core.regions.untold.pop(self, None)
        super().collect()


class Get(Transfer):
    into: object = None

    def __init__(self, core: "Core", key: bytes, offset: int, size: int, view: memoryview | None):
        super().__init__(core, key, offset, size, view)
        self._gathered: dict[int, bytes] = {}

    def _verb(self, size: int) -> tuple[Any, ...]:
        return ("get",)

    def _after(self, position: int, staged: memoryview) -> None:
        if self._view is None:
            self._gathered[position] = bytes(staged)
        else:
            self._view[position : position + len(staged)] = staged

    def _all_moved(self) -> None:
        parts, self._gathered = self._gathered, {}
        self.finish(b"".join(map(parts.pop, sorted(parts))) if self.into is None else self.into)


class Regions:
    def __init__(self, core: "Core") -> None:
        self.transfers: dict[Transfer, None] = {}
        self.untold: dict[Put, None] = {}  # failed puts whose requests nobody has looked at
        self.stragglers: dict[Transfer, None] = {}  # given up, with parts still under way
        self.notices: dict[str, dict[Put, None]] = {}  # by owner: puts that have yet to notify
        self.numbers = count(1)
        self._core = core
        self._exposed: list[Exposed] = []  # by address

    def expose(self, size: object, access: object) -> Operation[Exposed]:
        length = arguments.integer(size, "size", 1, limits.REGION_SIZE)
        if access not in ("r", "w", "rw"):
            raise ValueError(f"bad access {access!r}: use 'r', 'w' or 'rw'")
        if len(self._exposed) >= limits.REGIONS:
            raise errors.Error(f"a client may have {limits.REGIONS} regions; close some")
        return Task(self._core, self._expose(length, str(access)), "the daemon to take the region")

    def _expose(self, size: int, access: str) -> Steps[Exposed]:
        try:
            with contextlib.ExitStack() as stack:
                descriptor = segment.create("rml:region", size)
                stack.callback(os.close, descriptor)
                buffer = segment.view_of(segment.map_sealed(descriptor, size))
                socket.send_fds(self._core.connection, [handshake.DESCRIPTOR], [descriptor])
        except OSError as error:
            raise errors.Error(f"cannot make a region of {size} bytes: {error.strerror}") from None
        exposed = Exposed(next(self.numbers), buffer, access)
        insort(self._exposed, exposed, key=_start)
        try:
            exposed.key = yield from outcome(self._core.ask("expose", exposed.number, size, access))
        except BaseException:
            self.withdraw(exposed)
            raise
        return exposed

    def withdraw(self, exposed: Exposed) -> Operation[None]:
        if exposed in self._exposed:
            self._exposed.remove(exposed)
        withdrawal = self._core.ask("withdraw", exposed.number)
        withdrawal.what = "the nodes that use the region to let go of it"
        return withdrawal

    def locate(self, view: memoryview | None) -> tuple[int, int] | None:
        """The region and offset of memory that the daemon can reach by itself."""
        if view is None or not self._exposed:
            return None
        start = address_of(view)
        exposed = self._exposed[bisect_right(self._exposed, start, key=_start) - 1]
        inside = exposed.start <= start and start + len(view) <= exposed.start + exposed.size
        return (exposed.number, start - exposed.start) if inside else None

    def _checked(self, key: object, offset: object) -> tuple[bytes, RegionKey, int]:
        if len(self.transfers) >= limits.TRANSFERS:
            raise errors.Error(f"{limits.TRANSFERS} puts and gets are in flight; wait for some")
        encoded = key if isinstance(key, bytes) else bytes(arguments.flat(key))
        return encoded, RegionKey.decode(encoded), arguments.integer(offset, "offset")

    def put(self, key: object, data: object, offset: object, notify: object, note: object) -> Put:
        view, text = arguments.flat(data), bytes(arguments.flat(note))
        tag = None if notify is None else address.check_tag(notify)
        if len(text) > limits.NOTE_SIZE:
            raise ValueError(f"a note holds {limits.NOTE_SIZE} bytes at most, not {len(text)}")
        if text and tag is None:
            raise ValueError("a note needs notify=TAG, the tag of the message that carries it")
        encoded, fields, start = self._checked(key, offset)
        fields.check("w", start, len(view))
        put = Put(self._core, encoded, start, len(view), view)
        put.owner = fields.owner
        if tag is not None:
            put.announce(tag, text)
        put.start()
        return put

    def get(self, key: object, offset: object, size: object, into: object) -> Get:
        view = None if into is None else arguments.writable(into)
        encoded, fields, start = self._checked(key, offset)
        rest = max(fields.size - start, 0) if view is None else len(view)
        length = rest if size is None else arguments.integer(size, "size")
        if view is not None and length > len(view):
            raise ValueError(f"the buffer holds {len(view)} bytes, and {length} are asked for")
        fields.check("r", start, length)
        get = Get(self._core, encoded, start, length, view if view is None else view[:length])
        get.into = into
        get.start()
        return get

    def atomic(self, key: object, offset: object, *operands: object) -> Operation[int]:
        """With one operand it adds; with two, it swaps the second in for the first."""
        words = [arguments.integer(each, "value", -(2**63)) % 2**64 for each in operands]
        encoded, fields, start = self._checked(key, offset)
        fields.check("rw", start, _WORD)
        if start % _WORD:
            raise ValueError(f"bad offset {start}: an atomic needs a multiple of {_WORD}")
        expected = words[0] if len(words) == 2 else None
        query = self._core.ask("atomic", encoded, start, expected, words[-1])
        query.what = Transfer.what
        return query

    def note_failure(self, put: Put) -> None:
        if len(self.untold) < limits.TRANSFERS:
            self.untold[put] = None

    def flush(self, puts: list[Put], owner: str | None) -> Steps[None]:
        yield from puts
        for put in self.untold:
            if owner in (None, put.owner):
                put.collect()

    def puts(self, owner: str | None) -> list[Put]:
        return [t for t in self.transfers if isinstance(t, Put) and owner in (None, t.owner)]

    def clear(self) -> None:
        self._exposed.clear()


def _start(exposed: Exposed) -> int:
    return exposed.start
