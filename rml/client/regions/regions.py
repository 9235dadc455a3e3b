"""Regions that this client exposes, and its puts, gets and atomics on anyone's."""

import contextlib
import copy
import os
import socket
from bisect import bisect_right, insort
from itertools import count
from typing import TYPE_CHECKING

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation, Steps, Task, outcome
from rml.client.regions.put_get import WORD, Atomic, Get, Put, Transfer
from rml.formats.notes import Command
from rml.formats.region_key import RegionKey
from rml.ipc import handshake, segment
from rml.ipc._native import address_of

if TYPE_CHECKING:
    from rml.client.engine import Core


class Exposed:
    def __init__(self, number: int, buffer: memoryview, access: str) -> None:
        self.number = number
        self.buffer = buffer
        self.access = access
        self.start = address_of(buffer)
        self.size = len(buffer)
        self.key = b""


class _Exposing(Task[Exposed]):
    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error) and self.error is None:
            self.error = error
            self.core.regions.withdraw(self._result)


class MoreFailures:
    """Stands for the failed puts to one node that there was no room to keep."""

    def __init__(self, node: str, first: BaseException) -> None:
        self.node = node
        self.owner: str | None = None  # any
        self.error = copy.copy(first)
        self.count = 0
        self._why = str(first)

    def add(self, puts: int) -> None:
        self.count += puts
        text = f"{self.count} more puts to node {self.node} failed; the first: {self._why}"
        self.error.args = (text,)


class _Doubt:
    """Something that failed on its way to one node may yet touch memory."""

    query: Operation[None] | None = None
    error: BaseException | None = None  # why the last flush could not make sure
    told = False


class Regions:
    def __init__(self, core: "Core") -> None:
        self.transfers: dict[Transfer, None] = {}
        self.untold: dict[Put | MoreFailures, None] = {}  # nobody has looked at their requests
        self.stragglers: dict[Transfer, None] = {}  # failed or timed out, and still under way
        self.notices: dict[str, dict[Put, None]] = {}  # by owner: puts that have yet to notify
        self.numbers = count(1)
        self._core = core
        self._more: dict[str, MoreFailures] = {}  # by node
        self._doubts: dict[str, _Doubt] = {}  # likewise
        self._exposed: list[Exposed] = []  # by address
        self._by_key: dict[bytes, Exposed] = {}

    def expose(self, size: object, access: object) -> Operation[Exposed]:
        length = arguments.integer(size, "size", 1, limits.REGION_SIZE)
        if not isinstance(access, str) or access not in ("r", "w", "rw"):
            raise ValueError(f"bad access {access!r}: use 'r', 'w' or 'rw'")
        if len(self._exposed) >= limits.REGIONS:
            raise errors.Error(f"a client may have {limits.REGIONS} regions; close some")
        steps = self._expose(length, address.plain_text(access, "access"))
        return _Exposing(self._core, steps, "the daemon to take the region")

    def _expose(self, size: int, access: str) -> Steps[Exposed]:
        try:
            with contextlib.ExitStack() as stack:
                descriptor = segment.create("rml:region", size)
                stack.callback(os.close, descriptor)
                buffer = segment.view_of(segment.map_sealed(descriptor, size))
                inode = os.fstat(descriptor).st_ino
                socket.send_fds(self._core.connection, [handshake.DESCRIPTOR], [descriptor])
        except OSError as error:
            raise errors.Error(f"cannot make a region of {size} bytes: {error.strerror}") from None
        exposed = Exposed(next(self.numbers), buffer, access)
        insort(self._exposed, exposed, key=_start)
        try:
            taking = self._core.ask(Command.EXPOSE, exposed.number, inode, size, access)
            exposed.key = yield from outcome(taking)
        except BaseException:
            self.withdraw(exposed)
            raise
        self._by_key[exposed.key] = exposed
        return exposed

    def withdraw(self, exposed: Exposed) -> Operation[None]:
        if exposed in self._exposed:
            self._exposed.remove(exposed)
        self._by_key.pop(exposed.key, None)
        withdrawal = self._core.ask(Command.WITHDRAW, exposed.number)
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

    def _overlaps(self, key: bytes, offset: int, view: memoryview | None) -> bool:
        """Whether a transfer within one of our regions, made in parts, would read what it wrote."""
        if view is None or (exposed := self._by_key.get(key)) is None:
            return False
        return abs(address_of(view) - exposed.start - offset) < len(view)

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
        if self._overlaps(encoded, start, view):
            view = memoryview(bytes(view))

        def begin() -> Put:
            put = Put(self._core, encoded, start, len(view), view)
            if tag is not None:
                put.announce(tag, text)
            self._start(put)
            return put

        return self._core.guard.whole(begin)

    def get(self, key: object, offset: object, size: object, into: object) -> Get:
        view = None if into is None else arguments.writable(into)
        encoded, fields, start = self._checked(key, offset)
        rest = max(fields.size - start, 0) if view is None else len(view)
        length = rest if size is None else arguments.integer(size, "size")
        if view is not None and length > len(view):
            raise ValueError(f"the buffer holds {len(view)} bytes, and {length} are asked for")
        fields.check("r", start, length)
        view = view if view is None else view[:length]
        overlaps = self._overlaps(encoded, start, view)
        get = Get(self._core, encoded, start, length, None if overlaps else view)
        get.filled_last = view if overlaps else None
        get.into = into
        self._core.guard.whole(self._start, get)
        return get

    def _start(self, transfer: Transfer) -> None:
        self.transfers[transfer] = None
        transfer.start()

    def atomic(self, key: object, offset: object, *operands: object) -> Operation[int]:
        """With one operand it adds; with two, it swaps the second in for the first."""
        words = [arguments.integer(each, "value", -(2**63)) % 2**64 for each in operands]
        encoded, fields, start = self._checked(key, offset)
        fields.check("rw", start, WORD)
        if start % WORD:
            raise ValueError(f"bad offset {start}: an atomic needs a multiple of {WORD}")
        expected = words[0] if len(words) == 2 else None
        atomic = Atomic(self._core, encoded, start, expected, words[-1])
        self._core.guard.whole(atomic.start)
        return atomic

    def note_failure(self, put: Put) -> None:
        assert put.error is not None
        if len(self.untold) < limits.TRANSFERS:
            self.untold[put] = None
            return
        if put.node not in self._more:
            self._more[put.node] = MoreFailures(put.node, put.error)
        put.counted_in = more = self._more[put.node]
        more.add(1)
        self.untold[more] = None

    def forget_failure(self, put: Put) -> None:
        self.untold.pop(put, None)
        more, put.counted_in = put.counted_in, None
        if more is not None and more in self.untold:
            more.add(-1)
            if not more.count:
                del self.untold[more], self._more[more.node]

    def doubt(self, node: str) -> None:
        self._doubts[node] = _Doubt()

    def flush(self, puts: list[Put], owner: str | None) -> Steps[None]:
        yield from puts
        node = owner and owner.partition("/")[0]
        doubts = yield from self._settle(node)
        for failed in self.untold:
            meant = node in (None, failed.node) and failed.owner in (None, owner or failed.owner)
            if meant and failed.error and failed.error not in self._core.being_told:
                raise failed.error
        # A node may never come back. So only a flush that names it goes on raising for it, and
        # `close` does not begin to: the failure itself has been told.
        for doubt in doubts:
            if doubt.error and (node or not (doubt.told or self._core.closing)):
                raise doubt.error

    def _settle(self, only: str | None) -> Steps[list[_Doubt]]:
        """Waits until what has failed can touch no memory. Gives the doubts that remain."""
        asked = []
        for node, doubt in self._doubts.items():
            if only in (None, node):
                if doubt.query is None or doubt.query.error:
                    doubt.query = self._core.ask(Command.FENCE, node)
                asked.append((node, doubt, doubt.query))
        for node, doubt, query in asked:
            yield query
            doubt.error = query.error
            if query.error is None and self._doubts.get(node) is doubt:
                del self._doubts[node]
        return [doubt for _, doubt, _ in asked if doubt.error]

    def told(self, error: BaseException) -> None:
        nodes = {failed.node for failed in self.untold if failed.error is error}
        self.untold = {failed: None for failed in self.untold if failed.error is not error}
        self._more = {node: more for node, more in self._more.items() if more in self.untold}
        for node, doubt in self._doubts.items():
            if doubt.error is error or (node in nodes and isinstance(error, errors.DeliveryError)):
                doubt.told = doubt.error is not None

    def puts(self, owner: str | None) -> list[Put]:
        under_way = self.transfers | self.stragglers
        return [t for t in under_way if isinstance(t, Put) and owner in (None, t.owner)]

    def clear(self) -> None:
        self._exposed.clear()
        self._by_key.clear()


def _start(exposed: Exposed) -> int:
    return exposed.start
