"""How tasks wait on one client: each on an event of its own, which the waiter sets.

The event loop calls the waiter when the daemon rings. What differs between loops is a `Loop`.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from time import monotonic
from typing import Any, Protocol

from rml import limits
from rml.client.calls.caller import Caller
from rml.client.channels.line import Line
from rml.client.core import arguments
from rml.client.core.attachment import Attachment, Path
from rml.client.core.hints import Seconds
from rml.client.core.operation import Operation
from rml.client.faces import queries
from rml.client.faces.waiter import BaseWaiter, Choice, Shown, Uninterrupted, hide, show
from rml.client.mail.sending import Outlet
from rml.client.topics.publisher import Publisher
from rml.client.topics.subscriptions import Feed

Action = Callable[[], None]
Start = Callable[..., Operation]

# A task polls before it sleeps, for long enough to catch the answer of a peer that has
# taken to sleeping. That holds up the loop's other tasks, so after a miss it is left out for more
# and more waits.
_HOT_WINDOWS = 3
_LONGEST_SPIN = 0.0006
_MOST_SKIPPED = 128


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
        super().__init__(attached, self)
        self.run, self.result = Uninterrupted(self._run), Uninterrupted(self._result)
        self._engine = self.engine  # without its C type, whose methods cannot be passed around
        self.loop = loop
        self.checkpoint = loop.checkpoint
        self._listening_in: object = None
        # For the socket, and then for the channels. None once they are closed, or about to be.
        self._stops: list[Callable[[Action], None]] | None = []
        self._skip = self._penalty = 0
        self._hot_window = min(_HOT_WINDOWS * self.engine.session.hot_window, _LONGEST_SPIN)

    def forked(self) -> None:
        self._stops = None  # the loop's poller is the parent's too
        super().forked()

    def leave(self) -> None:
        """Operations advance while the loop does other things."""
        try:
            self.engine.agenda.run_callbacks()
            if self.engine.expects_news():
                self.arm()
                self._listen()
        finally:
            self.engine.leave()
            if self.engine.life.state.hung_up:
                self._close_socket()

    def _listen(self) -> None:
        shielded, stops, poller = self.guard.shielded, self._stops, self.engine.channels.poller
        running = shielded(self.loop.current)
        if running is None or stops is None:
            return
        while stops and running != self._listening_in:
            shielded(stops.pop(), _nothing)
        self._listening_in = running
        while len(stops) < (1 if poller is None else 2):
            fd = poller.fd if stops and poller is not None else self.socket.fileno()
            stops.append(shielded(self.loop.listen, fd, partial(self.soon, self._engine.woken)))

    def _close_socket(self) -> None:
        stops, self._stops = self._stops, None
        if stops is not None:
            close: Action = self.close_descriptors
            for stop in stops:
                close = partial(stop, close)
            self.within(self.guard.shielded, close)

    # Calls.

    def send(self, outlet: Outlet, to: object, tag: object, data: object, timeout: Seconds) -> Any:
        return self._send(outlet, to, tag, data, timeout)

    def receive(
        self, tag: object, source: object, into: object, copy: bool, timeout: Seconds
    ) -> Any:
        return self._receive(tag, source, into, copy, timeout)

    def publish(
        self, publisher: Publisher, topic: object, data: object, retain: object, timeout: Seconds
    ) -> Any:
        return self._run(timeout, _publish, publisher, topic, data, retain)

    def hear(self, feed: Feed, timeout: Seconds) -> Any:
        return self._run(timeout, _next_of, feed)

    def make_call(self, caller: Caller, to: object, data: object, timeout: Seconds) -> Any:
        return self._run(timeout, _call, caller, to, data)

    def take_call(self, kind: Any, client: object, timeout: Seconds) -> Any:
        return self._take_call(kind, client, timeout)

    async def _take_call(self, kind: Any, client: object, timeout: Seconds) -> Any:
        message = await self._run(timeout, self._engine.receiver.next_call)
        return self._call_of(kind, client, message)

    def send_on(self, line: Line, tag: object, data: object, timeout: Seconds) -> Any:
        return self._run(timeout, line.isend, tag, data)

    def receive_on(
        self, line: Line, tag: object, into: object, copy: bool, timeout: Seconds
    ) -> Any:
        return self._run(timeout, line.irecv, tag, into, copy)

    async def _send(
        self, outlet: Outlet, to: object, tag: object, data: object, timeout: Seconds
    ) -> None:
        seconds = self.checks.seconds(timeout)
        await self.checkpoint()
        await self._see_through(seconds, self._engine.send, outlet, to, tag, data, None)

    async def _receive(
        self, tag: object, source: object, into: object, copy: bool, timeout: Seconds
    ) -> Any:
        seconds = self.checks.seconds(timeout)
        await self.checkpoint()
        return await self._see_through(seconds, self._post, tag, source, into, not copy)

    def _post(self, tag: object, source: object, into: object, borrow: bool) -> Operation:
        return self.engine.post(self.engine.prepare(tag, source, into, borrow))

    async def _run(self, timeout: Seconds, start: Start, *given: Any) -> Any:
        seconds = self.checks.seconds(timeout)
        await self.checkpoint()
        return await self._see_through(seconds, self._admit, start, *given)

    def _admit(self, start: Start, *given: Any) -> Operation:
        self.engine.admit()
        return start(*given)

    async def _make(
        self, kind: Any, client: object, timeout: Seconds, start: Start, *given: Any
    ) -> Any:
        """Gives `kind(client, the operation's result)`."""
        result = await self._run(timeout, start, *given)
        return self.within(self.guard.shielded, kind, client, result)

    async def _result(self, operation: Operation, timeout: Seconds) -> Any:
        """Waits for an operation that goes on if the time runs out, or the task is cancelled."""
        seconds = self.checks.seconds(timeout)
        await self.checkpoint()
        if not operation.finished:
            self.within(self.poll, [operation], seconds)
            await self._wait(operation, seconds)
        self.engine.enter()
        try:
            return self.collect(operation, seconds)
        finally:
            self.leave()

    async def _close(self, timeout: Seconds) -> None:
        seconds = self.checks.seconds(timeout)
        closing = self.within(queries.Closing, self.engine)
        try:
            if closing.flush is not None:
                self.guard.look_for_signals()
                await self.checkpoint()
                await self._wait(closing.flush, seconds)
                self.within(closing.report, seconds)
        finally:
            if (farewell := self.within(closing.farewell)) is not None:
                try:
                    await self._wait(farewell, min(seconds, limits.FAREWELL))
                finally:
                    self.soon(self.engine.abort)

    # Waiting.

    async def _see_through(self, seconds: float, start: Start, *given: Any) -> Any:
        """Begins an operation and waits for it. It does not outlive the call."""
        self.engine.enter()
        try:
            operation = start(*given)
            self.poll([operation], seconds)
            if operation.finished:
                return self.conclude(operation, seconds)
        finally:
            self.leave()
        try:
            await self._wait(operation, seconds)
        except BaseException as error:
            self.soon(operation.abandon, error)
            raise
        self.engine.enter()
        try:
            return self.conclude(operation, seconds)
        finally:
            self.leave()

    def poll(self, operations: list[Operation], seconds: float) -> None:
        """Within the engine. Until some task's operation has finished, if that has paid lately."""
        if self.any_finished(operations) or seconds <= 0:
            return
        if self._skip:
            self._skip -= 1
            return
        deadline = monotonic() + min(seconds, self._hot_window)
        self.port.disarm()
        unfinished = self.engine.agenda.unfinished
        while True:
            seen = self.port.rings()
            self.engine.advance()
            if self.engine.agenda.unfinished < unfinished or self.any_finished(operations):
                self._penalty = 0
                return
            left = deadline - monotonic()
            if left <= 0 or not self._spin(seen, self.engine.receiver.waits(), left):
                self._penalty = min(2 * self._penalty + 1, _MOST_SKIPPED)
                self._skip = self._penalty // 2
                return

    def _spin(self, seen: int, for_mail: bool, seconds: float) -> bool:
        """Without overtime, which would hold up the loop."""
        poller = self.engine.channels.poller
        if poller is not None and self.engine.channels.ends:
            return poller.unread or poller.spin(seen, for_mail, seconds, seconds)
        return self.port.spin(seen, for_mail, seconds, seconds)

    async def _wait(self, operation: Operation, seconds: float) -> None:
        await _sleep([self], [operation], seconds)
        if not operation.finished:
            chances = self.last_chances(operation, seconds)
            while (query := self.within(next, chances, None)) is not None:
                await _sleep([self], [operation, query], limits.GRACE)


def _publish(publisher: Publisher, topic: object, data: object, retain: object) -> Operation:
    return publisher.publish(topic, data, retain)


def _call(caller: Caller, to: object, data: object) -> Operation:
    return caller.call(to, data)


def _next_of(feed: Feed) -> Operation:
    return feed.next()


def _nothing() -> None:
    pass


async def _sleep(waiters: list[Waiter], operations: list[Operation], seconds: float) -> None:
    began = monotonic()
    await _nap(waiters, operations, min(seconds, limits.LONG_WAIT))
    if seconds <= limits.LONG_WAIT or any(operation.finished for operation in operations):
        return
    shown: Shown = []
    try:
        show(waiters, operations, shown)
        await _nap(waiters, operations, seconds - max(monotonic() - began, limits.LONG_WAIT))
    finally:
        hide(shown)


async def _nap(waiters: list[Waiter], operations: list[Operation], seconds: float) -> None:
    # An interrupt that was held back has to come out here, and not in the event loop's own code.
    waiters[0].engine.guard.look_for_signals()
    for waiter in waiters:
        waiter.within(waiter.engine.advance)
        waiter.engine.guard.look_for_signals()
    if seconds <= 0 or any(operation.finished for operation in operations):
        return
    loop = waiters[0].loop
    event = loop.event()
    wakes = [partial(operation.agenda.guard.shielded, event.set) for operation in operations]
    if any(operation.finished for operation in operations):  # by a signal's handler
        return
    for index, operation in enumerate(operations):
        operation.when_done(wakes[index])
    try:
        await loop.wait(event, seconds)
    finally:
        for index, operation in enumerate(operations):
            operation.forget_callback(wakes[index])


async def _wait_for_any(kind: Any, requests: Iterable[Any], timeout: Seconds) -> Any:
    choice = Choice(kind, requests, timeout)
    waiter = choice.waiters[0]
    await waiter.checkpoint()
    if len(choice.waiters) == 1:
        waiter.within(waiter.poll, choice.operations, choice.seconds)
    await _sleep(choice.waiters, choice.operations, choice.seconds)
    return choice.first_done()


async def _attach(
    kind: Any, loop: Loop, name: str | None, path: Path, keep: bool, timeout: Seconds, wait: bool
) -> Any:
    """Gives a client of that kind."""
    seconds = arguments.seconds(timeout)
    attachment = Attachment(name, path, keep)
    try:
        for connected, left in attachment.waits(seconds, limits.GRACE, wait):
            if connected:
                await loop.readable(attachment.connection.fileno(), left)
            else:
                await loop.wait(loop.event(), left)
        waiter = Waiter(attachment, loop)
    except BaseException:
        attachment.abandon()
        raise
    return waiter.serve(kind)


wait_for_any, attach = Uninterrupted(_wait_for_any), Uninterrupted(_attach)
