"""How tasks wait on one client: each on an event of its own, which the waiter sets.

The event loop calls the waiter when the daemon rings. What differs between loops is a `Loop`.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.arguments import Seconds
from rml.client.core.attachment import Attachment, Path
from rml.client.core.operation import Operation
from rml.client.core.state import HUNG_UP
from rml.client.faces.waiter import BaseWaiter, expire, timed_out, unattached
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


class Waiter(BaseWaiter):
    def __init__(self, attached: Attachment, loop: Loop) -> None:
        super().__init__(attached)
        self.loop = loop
        self.checkpoint = loop.checkpoint
        self.tasks = 0  # that wait
        self._listening_in: object = None
        # None once the socket is closed, or about to be.
        self._stop_listening: Callable[[Action], None] | None = lambda then: then()
        self._skip = self._penalty = 0
        self._port = self.engine.port
        self._port.hot_window = min(_HOT_WINDOWS * self.engine.session.hot_window, _LONGEST_SPIN)

    def forked(self) -> None:
        self._stop_listening = None  # the loop's poller is the parent's too
        super().forked()

    def close_socket(self) -> None:
        stop, self._stop_listening = self._stop_listening, None
        if stop is not None:
            stop(self.socket.close)

    def within(self, action: Callable[..., T], *given: Any) -> T:
        self.engine.guard.refuse_if_at_work()
        try:
            return action(*given)
        finally:
            self.keep_going()

    def keep_going(self) -> None:
        """Sees to it that operations advance while the loop does other things."""
        engine = self.engine
        try:
            engine.agenda.run_callbacks()
            if engine.expects_news:
                if not any(self._advance() for _ in range(_ADVANCES)):
                    # News keeps coming. The loop gets its turn, and the daemon calls us back.
                    while not engine.bell.arm(engine.bell.count()):
                        pass
                    engine.session.tell(Command.RING)
                self._listen()
        finally:
            engine.leave()
            if engine.life.state in HUNG_UP:
                self.close_socket()

    def _advance(self) -> bool:
        """True if nothing is left to do until the daemon rings."""
        seen = self.engine.bell.count()
        self.engine.advance()
        return not self.engine.expects_news or self.engine.bell.arm(seen)

    def _listen(self) -> None:
        running = self.loop.current()
        if running not in (None, self._listening_in) and self._stop_listening is not None:
            self._stop_listening(lambda: None)
            self._listening_in = running
            self._stop_listening = self.loop.listen(self.socket.fileno(), self._readable)

    def _readable(self) -> None:
        self.within(self.engine.woken)

    async def run(self, timeout: Seconds, start: Callable[..., Operation[T]], *given: Any) -> T:
        await self.checkpoint()
        return await self.run_now(timeout, start, *given)

    async def run_now(self, timeout: Seconds, start: Callable[..., Operation[T]], *given: Any) -> T:
        """Begins an operation and waits for it. It does not outlive the call."""
        seconds = arguments.seconds(timeout)
        try:
            operation = self.engine.begin(start, given)
            try:
                if operation.finished or await self._wait(operation, seconds):
                    return operation.collect()
            except BaseException as error:
                operation.abandon(error)
                raise
            return expire(operation, seconds)
        except errors.Error as error:
            failure = error
        finally:
            self.keep_going()
        raise unattached(failure)

    async def result(self, operation: Operation[T], timeout: Seconds) -> T:
        """Waits for an operation that goes on if the time runs out, or the task is cancelled."""
        seconds = arguments.seconds(timeout)
        await self.checkpoint()
        if not await self._wait(operation, seconds):
            raise timed_out(operation, seconds)
        return self.within(operation.collect)

    def poll(self, tag: object, source: object, timeout: Seconds, *into: memoryview) -> Any:
        """As the port's `recv`, which may hold up the loop only now and then."""
        seconds = min(arguments.seconds(timeout), self._port.hot_window)
        if received := self._port.recv(tag, source, 0, *into):
            return received
        if self.tasks or self._skip:
            self._skip = max(self._skip - 1, 0)
        elif seconds:
            received = self._port.recv(tag, source, seconds, *into)
            self._penalty = 0 if received else min(2 * self._penalty + 1, _MOST_SKIPPED)
            self._skip = self._penalty // 2
        return received

    def receive(
        self, polled: object, tag: object, source: object, timeout: Seconds, *into: memoryview
    ) -> Awaitable[Any]:
        return self.run_now(timeout, self.engine.receive, tag, source, *into)

    async def _wait(self, operation: Operation[Any], seconds: float) -> bool:
        """True if the operation has finished."""
        await wait_for_any([self], [operation], seconds)
        for query in self.last_chances(operation):
            await wait_for_any([self], [operation, query], limits.GRACE)
        return bool(operation.finished)


async def wait_for_any(
    waiters: Sequence[Waiter], operations: Sequence[Operation[Any]], seconds: float
) -> None:
    for waiter in waiters:
        waiter.keep_going()
    if seconds <= 0 or any(operation.finished for operation in operations):
        return
    loop = waiters[0].loop
    event = loop.event()
    for operation in operations:
        operation.callbacks.append(event.set)
    for waiter in waiters:
        waiter.tasks += 1
    try:
        await loop.wait(event, seconds)
    finally:
        for waiter in waiters:
            waiter.tasks -= 1
        for operation in operations:
            if not operation.finished:
                operation.callbacks.remove(event.set)


async def attach(loop: Loop, name: str | None, path: Path, keep: bool, timeout: Seconds) -> Waiter:
    seconds = arguments.seconds(timeout)
    with Attachment(name, path, keep) as attachment:
        for left in attachment.waits(seconds, limits.GRACE):
            await loop.readable(attachment.connection.fileno(), left)
        return Waiter(attachment, loop)
