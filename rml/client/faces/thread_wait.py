"""How threads wait on one client: one sleeps on the socket, and the others wait for that one."""

import contextlib
import select
import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

from rml.client.core.attachment import Attachment
from rml.client.core.operation import Operation
from rml.client.engine import Core
from rml.client.faces.face import GRACE, last_chances
from rml.formats.notes import Command
from rml.ipc.segment import STALLED

T = TypeVar("T")

DOZE = 0.025  # seconds
_LONGEST_SLEEP = 86_400.0
_SHARED_SLEEP = 0.002  # between looks at a client on whose socket we cannot sleep


class Sleeper:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._poll = select.poll()
        self._poll.register(core.connection, select.POLLIN)
        self._reset()
        core.on_fork = self._reset
        core.on_detach = self._close_socket

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self._turn = threading.Condition(self.lock)
        self._asleep = 0  # the thread that is on the socket
        self._followers = 0

    def _close_socket(self) -> None:
        if not self._asleep:
            self._core.connection.close()

    def within(self, action: Callable[..., T], *arguments: Any) -> T:
        with self.lock:
            self._core.guard.refuse_if_at_work()
            self._core.port.busy = True
            try:
                return action(*arguments)
            finally:
                self.leave()

    def leave(self) -> None:
        core = self._core
        try:
            core.leave()
        finally:
            if core.concluded:
                core.concluded = False
                if self._followers:
                    self._turn.notify_all()
                if self._asleep:
                    core.tell(
                        Command.RING
                    )  # the sleeper's own operation may be the one that finished

    def doze(self) -> bool:
        """A short sleep with no receive posted, which spares a receive most of its cost. That is
        only right while nobody else can post one, and the daemon needs no word from us."""
        core = self._core
        alone = threading.active_count() == 1 and not self._asleep
        if not alone or core.segment.words[STALLED]:
            return False
        core.port.doze(DOZE)
        if self._asleep:  # a thread unknown to `threading`, whose doorbell we may have had
            core.bell.arm(core.bell.count())
            self.within(core.tell, Command.RING)
        return True

    def wait(self, operation: Operation[Any], seconds: float, spun: bool = False) -> bool:
        """With the lock held. True if the operation has finished."""
        if self.until(lambda: operation.finished, seconds, spun):
            return True
        for query in last_chances(operation):
            self.until(lambda: operation.finished or query.finished, GRACE)  # noqa: B023
        return bool(operation.finished)

    def until(self, done: Callable[[], object], seconds: float, spun: bool = False) -> bool:
        core, deadline = self._core, monotonic() + seconds
        while not done():
            seen = core.bell.count()
            core.advance()
            if done():
                break
            left = min(deadline - monotonic(), _LONGEST_SLEEP)
            if left <= 0:
                return False
            self.leave()
            if self._asleep == threading.get_ident():
                self._sleep_within_sleep(left)
            elif self._asleep:
                self._followers += 1
                try:
                    self._turn.wait(left)
                finally:
                    self._followers -= 1
            else:
                self._sleep(seen, left, 0.0 if spun else min(core.hot_window, left))
            core.port.busy, spun = True, False
        return True

    def _sleep(self, seen: int, seconds: float, hot: float) -> None:
        bell, woken = self._core.bell, False
        self._asleep = threading.get_ident()
        try:
            self.lock.release()
            if not bell.spin(seen, hot) and bell.arm(seen):
                woken = bool(self._poll.poll(seconds * 1000))
        finally:
            self.lock.acquire()
            self._wake(woken)

    def _sleep_within_sleep(self, seconds: float) -> None:
        """In a signal handler. The doorbell is left for the sleep that it has interrupted."""
        self._turn.wait(min(seconds, _SHARED_SLEEP))

    def _wake(self, woken: bool) -> None:
        self._asleep = 0
        self._core.port.busy = True
        if self._core.detached:
            self._core.connection.close()
        elif woken:
            self._core.woken()
        if self._followers:
            self._turn.notify_all()

    def lie_down(self, poll: "select.poll", stack: contextlib.ExitStack) -> float:
        """Advances, and adds the socket to `poll`. Returns how long it is safe to sleep."""
        core = self._core
        seen = core.bell.count()
        core.advance()
        if self._asleep or core.detached:
            return _SHARED_SLEEP
        self.leave()
        self._asleep = threading.get_ident()
        stack.callback(self.within, self._wake, True)
        poll.register(core.connection, select.POLLIN)
        return _LONGEST_SLEEP if core.bell.arm(seen) else 0


def wait_on(sleepers: Sequence[Sleeper], done: Callable[[], object], seconds: float) -> None:
    """Waits on one client or several, until `done` or the time is up."""
    if len(sleepers) == 1:
        sleepers[0].within(sleepers[0].until, done, seconds)
        return
    deadline = monotonic() + seconds
    while not done():
        with contextlib.ExitStack() as stack:
            poll, left = select.poll(), deadline - monotonic()
            longest = min([each.within(each.lie_down, poll, stack) for each in sleepers])
            if done() or left <= 0:
                return
            poll.poll(min(longest, left) * 1000)


def attach(attachment: Attachment, seconds: float) -> None:
    deadline, poll = monotonic() + max(seconds, GRACE), select.poll()
    poll.register(attachment.connection, select.POLLIN)
    while not attachment.read():
        if (left := deadline - monotonic()) <= 0:
            raise attachment.timed_out(seconds)
        poll.poll(min(left, _LONGEST_SLEEP) * 1000)
