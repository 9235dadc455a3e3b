"""How threads wait on one client: one sleeps on the socket, and the others wait for that one."""

import contextlib
import select
import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.arguments import Seconds
from rml.client.core.attachment import Attachment, Path
from rml.client.core.operation import Operation
from rml.client.core.state import HUNG_UP, SHUT
from rml.client.faces.waiter import BaseWaiter, expire, timed_out, unattached
from rml.formats.notes import Command
from rml.ipc.segment import STALLED

T = TypeVar("T")

_DOZE = 0.025  # seconds
_LONGEST_SLEEP = 86_400.0
_SHARED_SLEEP = 0.002  # between looks at a client on whose socket we cannot sleep


class Waiter(BaseWaiter):
    def __init__(self, attached: Attachment) -> None:
        super().__init__(attached)
        self.poll = self.engine.port.recv
        self._readable = select.poll()
        self._readable.register(self.socket, select.POLLIN)
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._turn = threading.Condition(self._lock)
        self._asleep = 0  # the thread that is on the socket
        self._followers = 0

    def forked(self) -> None:
        self._reset()
        super().forked()

    def close_socket(self) -> None:
        if not self._asleep:  # or that thread does, as it leaves
            self.socket.close()

    def within(self, action: Callable[..., T], *given: Any) -> T:
        with self._lock:
            self.engine.guard.refuse_if_at_work()
            self.engine.port.gate = SHUT
            try:
                return action(*given)
            finally:
                self._leave()

    def _leave(self) -> None:
        engine = self.engine
        try:
            engine.leave()
        finally:
            if engine.life.state in HUNG_UP:
                self.close_socket()
            if engine.agenda.concluded:
                engine.agenda.concluded = False
                if self._followers:
                    self._turn.notify_all()
                if self._asleep:  # the sleeper's own operation may be the one that finished
                    engine.session.tell(Command.RING)

    def run(
        self,
        timeout: Seconds,
        start: Callable[..., Operation[T]],
        *given: Any,
        spun: bool = False,
        spent: float = 0,
    ) -> T:
        """Begins an operation and waits for it. It does not outlive the call."""
        seconds = arguments.seconds(timeout)
        with self._lock:
            try:
                operation = self.engine.begin(start, given)
                try:
                    if operation.finished or self._wait(operation, seconds - spent, spun):
                        return operation.collect()
                except BaseException as error:
                    operation.abandon(error)
                    raise
                return expire(operation, seconds)
            except errors.Error as error:
                failure = error
            finally:
                self._leave()
        raise unattached(failure)

    def result(self, operation: Operation[T], timeout: Seconds) -> T:
        """Waits for an operation that goes on if the time runs out."""
        seconds = arguments.seconds(timeout)
        if not (operation.finished or self.within(self._wait, operation, seconds)):
            raise timed_out(operation, seconds)
        return self.within(operation.collect)

    def receive(
        self, polled: object, tag: object, source: object, timeout: Seconds, *into: memoryview
    ) -> Any:
        """After `poll` has answered with `polled`, and so with no message."""
        spun, spent = polled is False, 0.0
        if spun and (timeout is None or timeout > 2 * _DOZE):
            began = monotonic()
            if self._doze() and (received := self.poll(tag, source, 0, *into)):
                return received
            spent = monotonic() - began
        return self.run(timeout, self.engine.receive, tag, source, *into, spun=spun, spent=spent)

    def _doze(self) -> bool:
        """A short sleep with no receive posted, which spares a receive most of its cost. That is
        only right while nobody else can post one, and the daemon needs no word from us."""
        engine = self.engine
        alone = threading.active_count() == 1 and not self._asleep
        if not alone or engine.session.words[STALLED]:
            return False
        engine.port.doze(_DOZE)
        if self._asleep:  # a thread unknown to `threading`, whose doorbell we may have had
            engine.bell.arm(engine.bell.count())
            self.within(engine.session.tell, Command.RING)
        return True

    def _wait(self, operation: Operation[Any], seconds: float, spun: bool = False) -> bool:
        """With the lock held. True if the operation has finished."""
        if self.until(lambda: operation.finished, seconds, spun):
            return True
        for query in self.last_chances(operation):
            self.until(lambda: operation.finished or query.finished, limits.GRACE)  # noqa: B023
        return bool(operation.finished)

    def until(self, done: Callable[[], object], seconds: float, spun: bool = False) -> bool:
        engine, deadline = self.engine, monotonic() + seconds
        while not done():
            seen = engine.bell.count()
            engine.advance()
            if done():
                break
            left = min(deadline - monotonic(), _LONGEST_SLEEP)
            if left <= 0:
                return False
            self._leave()
            if self._asleep == threading.get_ident():
                self._sleep_within_sleep(left)
            elif self._asleep:
                self._followers += 1
                try:
                    self._turn.wait(left)
                finally:
                    self._followers -= 1
            else:
                self._sleep(seen, left, 0.0 if spun else min(engine.session.hot_window, left))
            engine.port.gate, spun = SHUT, False
        return True

    def _sleep(self, seen: int, seconds: float, hot: float) -> None:
        bell, woken = self.engine.bell, False
        self._asleep = threading.get_ident()
        try:
            self._lock.release()
            if not bell.spin(seen, hot) and bell.arm(seen):
                woken = bool(self._readable.poll(seconds * 1000))
        finally:
            self._lock.acquire()
            self._wake(woken)

    def _sleep_within_sleep(self, seconds: float) -> None:
        """In a signal handler. The doorbell is left for the sleep that it has interrupted."""
        self._turn.wait(min(seconds, _SHARED_SLEEP))

    def _wake(self, woken: bool) -> None:
        self._asleep = 0
        self.engine.port.gate = SHUT
        if woken:
            self.engine.woken()
        if self._followers:
            self._turn.notify_all()

    def lie_down(self, poll: "select.poll", stack: contextlib.ExitStack) -> float:
        """Advances, and adds the socket to `poll`. Returns how long it is safe to sleep."""
        engine = self.engine
        seen = engine.bell.count()
        engine.advance()
        if self._asleep or not engine.life.state.attached:
            return _SHARED_SLEEP
        self._leave()
        self._asleep = threading.get_ident()
        stack.callback(self.within, self._wake, True)
        poll.register(self.socket, select.POLLIN)
        return _LONGEST_SLEEP if engine.bell.arm(seen) else 0


def wait_for_any(
    waiters: Sequence[Waiter], operations: Sequence[Operation[Any]], seconds: float
) -> None:
    """Waits on one client or several, until one of the operations is done or the time is up."""

    def done() -> bool:
        return any(operation.finished for operation in operations)

    if len(waiters) == 1:
        waiters[0].within(waiters[0].until, done, seconds)
        return
    deadline = monotonic() + seconds
    while not done():
        with contextlib.ExitStack() as stack:
            poll, left = select.poll(), deadline - monotonic()
            longest = min([each.within(each.lie_down, poll, stack) for each in waiters])
            if done() or left <= 0:
                return
            poll.poll(min(longest, left) * 1000)


def attach(name: str | None, path: Path, keep: bool, timeout: Seconds) -> Waiter:
    seconds, poll = arguments.seconds(timeout), select.poll()
    with Attachment(name, path, keep) as attachment:
        poll.register(attachment.connection, select.POLLIN)
        for left in attachment.waits(seconds, limits.GRACE):
            poll.poll(min(left, _LONGEST_SLEEP) * 1000)
        return Waiter(attachment)
