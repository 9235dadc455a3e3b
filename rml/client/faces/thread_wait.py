# cython: nonecheck=False, overflowcheck=False
"""How threads wait on one client.

Whichever thread is awake deals with the news for all. One at a time polls for it. Of those that
sleep, one is on the socket, and the others wake only when what they wait for has finished.
"""

from collections.abc import Callable
from typing import Any

from rml import limits
from rml.client.calls.caller import Caller
from rml.client.channels.inbox import Receive as ChannelReceive
from rml.client.channels.line import Line
from rml.client.core import arguments
from rml.client.core.attachment import Attachment, Path
from rml.client.core.hints import Seconds
from rml.client.core.operation import Operation
from rml.client.faces import queries, sleeping
from rml.client.faces.sleeping import Sleeper
from rml.client.faces.waiter import BaseWaiter, Choice, Uninterrupted
from rml.client.mail.lane import Receive
from rml.client.mail.sending import Outlet
from rml.client.topics.publisher import Publisher
from rml.client.topics.subscriptions import Feed
from rml.formats import records
from rml.formats.notes import Command

_LONGEST_SLEEP = 86_400.0
_SHARED_SLEEP = 0.002  # between looks at a client on whose socket we cannot sleep
_WINDOWS_A_TIMEOUT = 50  # or lingering would add noticeably to it
_LARGE, LONG_WAIT = records.LARGE, limits.LONG_WAIT

Start = Callable[..., Operation]


class Waiter(BaseWaiter):
    def __init__(self, attached: Attachment) -> None:
        super().__init__(attached, self)
        self.run, self.result = _Running(self), _Awaiting(self)
        self.wakings = 0  # of threads that slept
        self._hot_window = self.engine.session.hot_window
        self._bulk_window = self._hot_window * limits.BULK_PATIENCE
        self._socket_closed = False
        self._wake = self._ring  # one object, which a list finds at once
        self._reset()

    def _reset(self) -> None:
        self._waiting = 0  # threads
        self._spinning = self._on_socket = False
        self._on_channels = False  # the one on the socket is on their descriptor too
        self._disarmed = False  # by a thread that polled, so that the one on the socket slept on
        self._rung = False  # the one on the socket has to wake, so no other may disarm the bell
        self._followers: dict[Sleeper, None] = {}

    def forked(self) -> None:
        self._reset()
        super().forked()

    def leave(self) -> None:
        if self._disarmed or self._waiting or self._on_socket:
            self._leave_others()
        else:
            self.engine.leave()
        if self.engine.life.state.hung_up:
            self._close_socket()

    def _leave_others(self) -> None:
        try:
            if self._on_socket and self.engine.has_channels():
                self._disarmed = True  # this thread may have left their news unread
            self._rearm()
            if self.engine.has_channels() and not self._on_channels:
                self._ring()
            if not (self._on_socket or self._spinning) and self._followers:
                next(iter(self._followers)).wake()  # to take over the socket
        finally:
            self.engine.leave()

    def _rearm(self) -> None:
        if self._disarmed and not self._spinning:
            self._disarmed = False
            self.arm()

    def _close_socket(self) -> None:
        if not (self._on_socket or self._socket_closed):  # or that thread does, as it leaves
            self._socket_closed = True
            self.within(self.guard.shielded, self.close_descriptors)

    # Calls.

    def send(self, outlet: Outlet, to: object, tag: object, data: object, timeout: Seconds) -> None:
        seconds = self.checks.seconds(timeout)
        if not self.guard.take():
            self.engine.send_later(outlet, to, tag, arguments.joined(data))
            return
        try:
            send = self.engine.send(outlet, to, tag, data, None)
            if not send.finished or send.error is not None:
                self._see_through(send, seconds)
            self.engine.sender.reuse(send)
        finally:
            self.leave()

    def receive(
        self, tag: object, source: object, into: object, copy: bool, timeout: Seconds
    ) -> Any:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            return self._receive(self.engine.prepare(tag, source, into, not copy), seconds)
        finally:
            self.leave()

    def _receive(self, receive: Receive, seconds: float) -> Any:
        received = self.engine.receiver.take(receive)
        if received is None and self._may_linger(seconds):
            received = self._linger(receive)
        if received is None:
            received = self._see_through(self.engine.post(receive), seconds)
        receive.lane.reuse(receive)
        return received

    def publish(
        self, publisher: Publisher, topic: object, data: object, retain: object, timeout: Seconds
    ) -> Any:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            self.engine.admit()
            publish = publisher.publish(topic, data, retain)
            if not publish.finished or publish.error is not None:
                self._see_through(publish, seconds)
        finally:
            self.leave()

    def hear(self, feed: Feed, timeout: Seconds) -> Any:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            self.engine.admit()
            taken = feed.take()
            return self._see_through(feed.next(), seconds) if taken is None else taken
        finally:
            self.leave()

    def make_call(self, caller: Caller, to: object, data: object, timeout: Seconds) -> Any:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            self.engine.admit()
            calling = caller.call(to, data)
            answer = self._see_through(calling, seconds)
            caller.reuse(calling)
            return answer
        finally:
            self.leave()

    def take_call(self, kind: Any, client: object, timeout: Seconds) -> Any:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            self.engine.admit()
            message = self._receive(self.engine.receiver.prepare_for_call(), seconds)
            return self._call_of(kind, client, message)
        finally:
            self.leave()

    def send_on(self, line: Line, tag: object, data: object, timeout: Seconds) -> Any:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            self.engine.admit()
            send = line.send(tag, data)
            if not send.finished or send.error is not None:
                self._see_through(send, seconds)
            line.outbox.reuse(send)
        finally:
            self.leave()

    def receive_on(
        self, line: Line, tag: object, into: object, copy: bool, timeout: Seconds
    ) -> Any:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            self.engine.admit()
            receive = line.prepare(tag, into, copy, False)
            received = line.take(receive)
            if received is None and self._may_linger(seconds):
                received = self._linger_on(line, receive)
            if received is None:
                received = self._see_through(line.post(receive), seconds)
            line.inbox.reuse(receive)
            return received
        finally:
            self.leave()

    def _make(self, kind: Any, client: object, timeout: Seconds, start: Start, *given: Any) -> Any:
        return self._perform(kind, client, timeout, start, given)

    def _perform(
        self, kind: Any, client: object, timeout: Seconds, start: Start, given: tuple[Any, ...]
    ) -> Any:
        """Begins an operation and waits. Gives `kind(client, its result)`, or that result."""
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            self.engine.admit()
            result = self._see_through(start(*given), seconds)
            return result if kind is None else self.guard.shielded(kind, client, result)
        finally:
            self.leave()

    def _result(self, operation: Operation, timeout: Seconds) -> Any:
        """Waits for an operation that goes on if the time runs out."""
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            if not operation.finished:
                self._wait(operation, seconds)
            return self.collect(operation, seconds)
        finally:
            self.leave()

    def _close(self, timeout: Seconds) -> None:
        seconds = self.checks.seconds(timeout)
        self.engine.enter()
        try:
            closing = queries.Closing(self.engine)
            try:
                if closing.flush is not None:
                    self._wait(closing.flush, seconds)
                    closing.report(seconds)
            finally:
                if (farewell := closing.farewell()) is not None:
                    try:
                        self._wait(farewell, min(seconds, limits.FAREWELL))
                    finally:
                        self.engine.abort()
        finally:
            self.leave()

    # Waiting, within the engine but for the time spent polling or asleep.

    def _may_linger(self, seconds: float) -> bool:
        """To take a message costs half of what it does to be matched with it. So a receive that has
        the client to itself polls before it is posted, which is as if it were called later."""
        poller = self.engine.channels.poller
        if poller is not None and poller.tick_is_due():  # so that all channels move
            return False
        alone = not (self._waiting or self.engine.agenda.unfinished)
        return alone and seconds > _WINDOWS_A_TIMEOUT * self._hot_window

    def _linger(self, receive: Receive) -> object:
        if self.engine.receiver.awaits_small_mail(receive.lane) and self._poll_before(
            receive, True
        ):
            return self.engine.receiver.take(receive)
        return None

    def _linger_on(self, line: Line, receive: ChannelReceive) -> object:
        if not line.awaits_frame():
            return None
        if not line.has_frame():
            self._poll_before(receive, False)
            if not line.has_frame():
                return None
        return line.take(receive)

    def _poll_before(self, operation: Operation, for_mail: bool) -> bool:
        seen = self.port.rings()
        if not self.port.is_quiet():
            return False
        self._waiting += 1
        try:
            operation.polled_in_vain = not self._spin(
                seen, for_mail, self._hot_window, self._hot_window
            )
        finally:
            self._waiting -= 1
        self.engine.admit()
        return not operation.polled_in_vain

    def _see_through(self, operation: Operation, seconds: float) -> Any:
        if not operation.finished:
            try:
                self._wait(operation, seconds)
            except BaseException as error:
                operation.abandon(error)
                raise
        return self.conclude(operation, seconds)

    def _wait(self, operation: Operation, seconds: float) -> None:
        if not self._until([operation], seconds):
            for query in self.last_chances(operation, seconds):
                self._until([operation, query], limits.GRACE)

    def _until(self, operations: list[Operation], seconds: float) -> bool:
        """True once one of them has finished."""
        first, moved = operations[0], -1
        now = hot_until = sleeping.now()
        deadline, wake_at, shown = now + seconds, now + min(seconds, LONG_WAIT), None
        self._waiting += 1
        try:
            while True:
                seen = self.port.rings()
                self.engine.advance()
                if self.any_finished(operations):
                    return True
                if now >= deadline:
                    return False
                if now >= wake_at:
                    wake_at, shown = deadline, self.engine.board.show(operations)
                elif self._waiting == 1 or moved != first.transferred:  # the news was not another's
                    moved, hot_until = first.transferred, now + self._window(first)
                hot = now < hot_until and not self._spinning
                window = 0.0 if first.polled_in_vain else hot_until - now
                first.polled_in_vain = False
                if not (hot and self._poll(seen, window, deadline - now)):
                    self._sleep(operations, seen, wake_at)
                self.engine.advance()
                if self.any_finished(operations):
                    return True
                now = sleeping.now()
        finally:
            self._waiting -= 1
            if shown:
                self.engine.board.hide(shown)

    def _after_large_mail(self) -> bool:
        return self.port.kind & _LARGE != 0

    def _window(self, operation: Operation) -> float:
        bulk = operation.transferred or self._after_large_mail()
        return self._bulk_window if bulk else self._hot_window

    def _poll(self, seen: int, window: float, limit: float) -> bool:
        """True if there is news."""
        poller = self.engine.channels.poller
        if poller is not None and poller.unread and self.engine.channels.ends:
            self.look_for_signals()
            return True
        return self._spin(seen, self.engine.receiver.waits(), window, limit)

    def _spin(self, seen: int, for_mail: bool, window: float, limit: float) -> bool:
        if self._on_socket and not self._rung:
            self._disarmed = True
            self.port.disarm()
        self._spinning = True
        poller = self.engine.channels.poller
        try:
            if poller is not None and self.engine.channels.ends:
                news = poller.spin(seen, for_mail, window, limit)
            else:  # small mail gains from a daemon's move only if that evens out the cores
                offers = not for_mail or self._after_large_mail() or self.port.has_own_core()
                self.engine.leave()
                news = self.port.spin_openly(seen, for_mail, window, limit, offers)
        finally:
            self._spinning = False
            self.guard.take()
        self.look_for_signals()
        return news

    def _sleep(self, operations: list[Operation], seen: int, deadline: float) -> None:
        self._rearm()
        self.look_for_signals()  # one that has come by now would not end the sleep
        seconds = min(deadline - sleeping.now(), _LONGEST_SLEEP)
        if seconds <= 0:
            return
        if self._on_socket:
            sleeper = Sleeper()
            wake = sleeper.wake
            waited_for = self._wake_on(operations, wake)
            self._followers[sleeper] = None
            try:
                self.leave()
                if not self.any_finished(operations):
                    sleeper.sleep(seconds)
            finally:
                self.guard.take()
                del self._followers[sleeper]
                self._forget(waited_for, wake)
        else:
            waited_for, armed, rung = self._lie_down(operations), self.engine.arm(seen), False
            descriptors = self.descriptors()
            try:
                self.engine.leave()
                if not self.any_finished(operations):
                    rung = sleeping.sleep_on(descriptors, seconds if armed else 0)
            finally:
                self.guard.take()
                self.get_up(waited_for, rung)
        self.wakings += 1
        self.look_for_signals()

    def _lie_down(self, operations: list[Operation]) -> list[Operation]:
        """Takes the place on the socket."""
        self._on_socket, self._disarmed = True, False
        self._on_channels = self.engine.has_channels()
        return self._wake_on(operations, self._wake)

    def descriptors(self) -> list[int]:
        """For the thread that has lain down."""
        poller = self.engine.channels.poller
        if poller is None or not self._on_channels:
            return [self.socket.fileno()]
        return [self.socket.fileno(), poller.fd]

    def get_up(self, waited_for: list[Operation], rung: bool) -> None:
        self._on_socket = self._disarmed = self._rung = False
        self._forget(waited_for, self._wake)
        if rung:
            self.engine.woken()

    def _ring(self) -> None:
        if self._on_socket:
            self._rung = True
            while not self.port.arm(self.port.rings()):
                pass
            self.engine.session.tell(Command.RING)

    def _wake_on(self, operations: list[Operation], wake: Callable[[], None]) -> list[Operation]:
        """Gives those that are ours and unfinished."""
        waited_for = []
        for operation in operations:
            if operation.agenda is self.engine.agenda and not operation.finished:
                operation.when_done(wake)
                waited_for.append(operation)
        return waited_for

    def _forget(self, operations: list[Operation], wake: Callable[[], None]) -> None:
        for operation in operations:
            operation.forget_callback(wake)

    def wait_alone(self, choice: Choice) -> None:
        self.engine.enter()
        try:
            self._until(choice.operations, choice.seconds)
        finally:
            self.leave()

    def catch_up(self) -> int:
        """Within the engine. Gives the count of the bell, up to which it has."""
        seen = self.port.rings()
        self.engine.advance()
        return seen

    def wait_beside_others(
        self, operations: list[Operation], seen: int, lying: "dict[Waiter, list[Operation]]"
    ) -> float:
        """Within the engine. Lies down if it can, and gives how long it is safe to sleep."""
        if self._on_socket or not self.engine.life.state.attached:
            return _SHARED_SLEEP
        lying[self] = self._lie_down(operations)
        return _LONGEST_SLEEP if self.engine.arm(seen) else 0


class _Running:
    """As `Uninterrupted`, for a time-out, what begins the operation, and the arguments of that."""

    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter

    def __getitem__(self, arguments: tuple[Any, ...]) -> Any:
        given = tuple(arguments)
        return self._waiter._perform(None, None, given[0], given[1], given[2:])


class _Awaiting:
    """Likewise for an operation and a time-out."""

    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter

    def __getitem__(self, arguments: tuple[Operation, Seconds]) -> Any:
        operation, timeout = arguments
        return self._waiter._result(operation, timeout)


def _attach(
    kind: Any, name: str | None, path: Path, keep: bool, timeout: Seconds, wait: bool
) -> Any:
    """Gives a client of that kind."""
    seconds = arguments.seconds(timeout)
    attachment = Attachment(name, path, keep)
    try:
        for connected, left in attachment.waits(seconds, limits.GRACE, wait):
            descriptors = [attachment.connection.fileno()] if connected else []
            sleeping.sleep_on(descriptors, min(left, _LONGEST_SLEEP))
        waiter = Waiter(attachment)
    except BaseException:
        attachment.abandon()
        raise
    return waiter.serve(kind)


attach = Uninterrupted(_attach)
