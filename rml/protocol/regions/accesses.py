"""A client's put, get or atomic, as its own daemon holds it."""

from collections.abc import Callable
from typing import Protocol

from rml import errors
from rml.formats.region_key import RegionKey
from rml.protocol.links.conversation import Respond
from rml.protocol.regions.owner import Region


class Part(Protocol):
    """Of a transfer, and under way."""

    pinned: bool

    def abandon(self) -> None: ...


class Access:
    """A put, a get or an atomic. Once it has finished, no later one can overtake it."""

    atomic = False
    in_line = False  # it is an atomic that has been sent, which no later atomic can overtake
    finished = False
    serial = 0
    error: Exception | None = None

    def __init__(self, client: object, key: bytes, offset: int, size: int, write: bool) -> None:
        fields = RegionKey.decode(key)
        fields.check("rw" if self.atomic else "w" if write else "r", offset, size)
        self.node = fields.node
        self.client = client
        self.key = key
        self.offset = offset
        self.size = size
        self.write = write
        self.followers: list[
            Callable[[], None]
        ] = []  # are called when it is in line, or has finished

    @property
    def pinned(self) -> bool:
        """Whether a device may touch the client's memory, whatever the daemon does."""
        return False

    def abandon(self) -> None:
        """No more of it begins, and it finishes when what is under way has ended."""
        self.error = self.error or errors.Error("the transfer was abandoned")

    def end(self, error: Exception) -> None:
        """Tells the client that it could not begin."""
        raise NotImplementedError


class Transfer(Access):
    started = 0  # bytes
    stranded = 0  # steps
    region: tuple[Region, int] | None = None  # and where in it, if the local memory lies in one

    def __init__(
        self,
        key: bytes,
        offset: int,
        local: memoryview,
        write: bool,
        done: Callable[[Exception | None], None],
        quiet: Callable[[], object],  # follows `done`, once nothing will touch the local memory
        client: object = None,
    ) -> None:
        super().__init__(client, key, offset, len(local), write)
        self.local = local
        self.done = done
        self._quiet = quiet
        self.steps: dict[Part, None] = {}  # under way

    @property
    def pinned(self) -> bool:
        return any(step.pinned for step in self.steps)

    def abandon(self) -> None:
        super().abandon()
        for step in self.steps:
            step.abandon()

    def end(self, error: Exception) -> None:
        self.done(error)
        self._quiet()

    def quiet_if_free(self) -> None:
        if self.finished and not self.stranded:
            self._quiet()


class Atomic(Access):
    """Adds `value`, or with `expected` swaps it in."""

    atomic = True

    def __init__(
        self,
        key: bytes,
        offset: int,
        expected: int | None,
        value: int,
        done: Respond,
        client: object = None,
    ) -> None:
        super().__init__(client, key, offset, 8, write=True)
        self.operands = expected, value
        self.done = done

    def end(self, error: Exception) -> None:
        self.done(error)
