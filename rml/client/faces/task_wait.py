"""How tasks wait on one client: each on an event of its own, which the pump sets.

The event loop calls the pump when the daemon rings. What differs between loops is a `Loop`.
"""

from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any, Protocol, TypeVar

from rml.client.core.attachment import Attachment
from rml.client.core.operation import Operation
from rml.client.engine import Core
from rml.client.faces.face import GRACE, last_chances
from rml.formats.notes import Command

T = TypeVar("T")
Action = Callable[[], None]

# A lone waiter polls before it sleeps, for long enough to catch the answer of a peer that has
# taken to sleeping. That holds up the loop's other tasks, so after a miss it is left out for more
# and more waits.
_HOT_WINDOWS = 3
_LONGEST_SPIN = 0.0006
_MOST_SKIPPED = 128
_ADVANCES = 3  # in a row, before the loop's other tasks get a turn


class Event(Protocol):
    def set(self) -> None: ...


class Loop(Protocol):
    def current(self) -> object:
        """The running loop, or None."""

    def event(self) -> Event: ...
    async def wait(self, event: Any, seconds: float) -> None:
        """Returns when the event is set or the time is up."""

    async def readable(self, fd: int, seconds: float) -> None: ...
    def listen(self, fd: int, readable: Action) -> Callable[[Action], None]:
        """Calls `readable` whenever the descriptor is, until the returned function is called.

        Any thread may call that, as the collector does. It runs its action once the loop has let
        go of the descriptor."""

    def checkpoint(self) -> Awaitable[None]: ...


class Pump:
    def __init__(self, core: Core, loop: Loop) -> None:
        self.loop = loop
        self._core = core
        self._listening_in: object = None
        self._stop_listening: Callable[[Action], None] = lambda then: then()
        self.waiters = 0
        self._skip = self._penalty = 0
        core.port.hot_window = min(_HOT_WINDOWS * core.hot_window, _LONGEST_SPIN)
        core.on_detach = self._close_socket

    def _close_socket(self) -> None:
        self._stop_listening(self._core.connection.close)

    def within(self, action: Callable[..., T], *arguments: Any) -> T:
        self._core.guard.refuse_if_at_work()
        try:
            return action(*arguments)
        finally:
            self.keep_going()

    def keep_going(self) -> None:
        """Sees to it that operations advance while the loop does other things."""
        core = self._core
        core.run_callbacks()
        if core.expects_news and not core.detached:
            if not any(self._advance() for _ in range(_ADVANCES)):
                # News keeps coming. The loop gets its turn, and the daemon calls us back.
                while not core.bell.arm(core.bell.count()):
                    pass
                core.tell(Command.RING)
            self._listen()
        core.leave()

    def _advance(self) -> bool:
        """True if nothing is left to do until the daemon rings."""
        core = self._core
        seen = core.bell.count()
        core.advance()
        return core.detached or not core.expects_news or core.bell.arm(seen)

    def _listen(self) -> None:
        running = self.loop.current()
        if running is not None and running is not self._listening_in and not self._core.detached:
            self._stop_listening(lambda: None)
            self._listening_in = running
            self._stop_listening = self.loop.listen(self._core.connection.fileno(), self._readable)

    def _readable(self) -> None:
        self.within(self._core.woken)

    def spin(self, seconds: float) -> float:
        """For how long the caller may poll now. It then says how that went, by `spun`."""
        if self.waiters or self._skip:
            self._skip = max(self._skip - 1, 0)
            return 0.0
        return min(seconds, self._core.port.hot_window)

    def spun(self, found: bool) -> None:
        self._penalty = 0 if found else min(2 * self._penalty + 1, _MOST_SKIPPED)
        self._skip = self._penalty // 2

    async def wait(self, operation: Operation[Any], seconds: float) -> bool:
        """True if the operation has finished."""
        await wait_for_any([self], [operation], seconds)
        for query in last_chances(operation):
            await wait_for_any([self], [operation, query], GRACE)
        return bool(operation.finished)


async def wait_for_any(
    pumps: Sequence[Pump], operations: Sequence[Operation[Any]], seconds: float
) -> None:
    for pump in pumps:
        pump.keep_going()
    if seconds <= 0 or any(operation.finished for operation in operations):
        return
    loop = pumps[0].loop
    event = loop.event()
    for operation in operations:
        operation.callbacks.append(event.set)
    for pump in pumps:
        pump.waiters += 1
    try:
        await loop.wait(event, seconds)
    finally:
        for pump in pumps:
            pump.waiters -= 1
        for operation in operations:
            if not operation.finished:
                operation.callbacks.remove(event.set)


async def attach(loop: Loop, attachment: Attachment, seconds: float) -> None:
    deadline = monotonic() + max(seconds, GRACE)
    while not attachment.read():
        if (left := deadline - monotonic()) <= 0:
            raise attachment.timed_out(seconds)
        await loop.readable(attachment.connection.fileno(), left)
