"""The regions that this client exposes."""

from bisect import bisect_right, insort
from itertools import count
from operator import attrgetter

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation, Steps, Task, outcome
from rml.client.core.session import Session
from rml.formats.notes import Command
from rml.ipc import shortage
from rml.ipc._native import address_of

_START = attrgetter("start")
_CANNOT_MAKE = "cannot make a region of {} bytes: {}"


class Exposed:
    def __init__(self, number: int, buffer: memoryview, access: str) -> None:
        self.number = number
        self.buffer = buffer
        self.access = access
        self.start = address_of(buffer)
        self.size = len(buffer)
        self.key = b""


class _Exposing(Task):
    def __init__(self, regions: "Regions", steps: Steps[Exposed]) -> None:
        self._regions = regions
        super().__init__(regions.agenda, steps, "the daemon to take the region")

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error) and self.error is None:
            self.error = error
            self._regions.withdraw(self.result)


class Regions:
    def __init__(self, session: Session) -> None:
        self.agenda = session.agenda
        self._session = session
        self._numbers = count(1)
        self._exposed: list[Exposed] = []  # by address
        self._by_key: dict[bytes, Exposed] = {}

    def expose(self, size: object, access: object) -> Operation:
        length = arguments.integer(size, "size", 1, limits.REGION_SIZE)
        if not isinstance(access, str) or access not in ("r", "w", "rw"):
            raise ValueError(f"bad access {access!r}: use 'r', 'w' or 'rw'")
        if len(self._exposed) >= limits.REGIONS:
            raise errors.Error(f"a client may have {limits.REGIONS} regions; close some")
        return _Exposing(self, self._expose(length, address.plain_text(access, "access")))

    def _expose(self, size: int, access: str) -> Steps[Exposed]:
        try:
            buffer, inode = self._session.share("rml:region", size)
        except OSError as error:
            text = self._session.shielded(_CANNOT_MAKE.format, size, shortage.reason(error))
            raise errors.Error(text) from None
        exposed = Exposed(next(self._numbers), buffer, access)
        insort(self._exposed, exposed, key=_START)
        try:
            taking = self._session.ask(Command.EXPOSE, exposed.number, inode, size, access)
            exposed.key = yield from outcome(taking)
        except BaseException:
            self.withdraw(exposed)
            raise
        self._by_key[exposed.key] = exposed
        return exposed

    def withdraw(self, exposed: Exposed) -> Operation:
        index = bisect_right(self._exposed, exposed.start, key=_START) - 1
        if index >= 0 and self._exposed[index] is exposed:
            del self._exposed[index]
        self._by_key.pop(exposed.key, None)
        withdrawal = self._session.ask(Command.WITHDRAW, exposed.number)
        withdrawal.what = "the nodes that use the region to let go of it"
        return withdrawal

    def locate(self, start: int, size: int) -> tuple[int, int] | None:
        """The region and offset of memory that the daemon can reach by itself."""
        if not self._exposed:
            return None
        exposed = self._exposed[bisect_right(self._exposed, start, key=_START) - 1]
        inside = exposed.start <= start and start + size <= exposed.start + exposed.size
        return (exposed.number, start - exposed.start) if inside else None

    def overlaps(self, key: bytes, offset: int, local: arguments.Buffer, size: int) -> bool:
        """Whether a transfer within one of our regions, made in parts, might read what it wrote."""
        if (exposed := self._by_key.get(key)) is None:
            return False
        return not local.address() or abs(local.address() - exposed.start - offset) < size

    def clear(self) -> None:
        self._exposed.clear()
        self._by_key.clear()
