"""The user's watches, and their events."""

from collections import deque
from itertools import count
from typing import TYPE_CHECKING

from rml import address, errors, limits
from rml.address import EVERY_NODE
from rml.client.core.operation import Operation
from rml.client.core.results import Event
from rml.formats.notes import Command, Notice

if TYPE_CHECKING:
    from rml.client.engine import Core


class _Watching(Operation[None]):
    """Finishes when the target's node has taken up the watch."""

    what = "the watched node to answer"

    def __init__(self, core: "Core", target: str) -> None:
        super().__init__(core)
        self._target = target

    def withdraw(self) -> bool:
        waiting = self.core.events.unanswered[self._target]
        waiting.remove(self)
        if not waiting:
            self.core.events.forget(self._target)
        return True


class NextEvent(Operation[Event]):
    what = "an event"

    def withdraw(self) -> bool:
        self.core.events.waiters.remove(self)
        return True

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error) and self.error is None:
            self.error = error
            self.core.events.publish(self._result, first=True)

    def last_chance(self, round_: int) -> Operation[None] | None:
        return None if round_ else self.core.ask(Command.ECHO, True)


class Events:
    def __init__(self, core: "Core") -> None:
        self.waiters: deque[NextEvent] = deque()
        self.unanswered: dict[str, list[_Watching]] = {}
        self._core = core
        self._watches: dict[str, int] = {}  # with serials, which tell a repeat from the former
        self._serials = count()
        self._unread: deque[Event] = deque(maxlen=limits.EVENTS)
        self._overflowed = False
        core.handlers[Notice.EVENT] = self._event

    @property
    def awaited(self) -> bool:
        """Events come behind the mail, so while one is awaited all mail has to be read."""
        return bool(self.waiters or self.unanswered)

    def _target(self, target: object) -> str:
        text = address.plain_text(target, "target")
        if text == EVERY_NODE:
            return EVERY_NODE
        if "/" in text:
            return "/".join(address.split(text, self._core.node))
        return address.check_node(text)

    def watch(self, target: object) -> Operation[None]:
        checked = self._target(target)
        if checked not in self._watches:
            self._subscribe(checked)
        watching = _Watching(self._core, checked)
        if checked in self.unanswered:
            self.unanswered[checked].append(watching)
        else:
            watching.finish(None)
        return watching

    def _subscribe(self, target: str) -> None:
        if len(self._watches) >= limits.WATCHES:
            raise errors.Error(f"a client may have {limits.WATCHES} watches; unwatch some")
        serial = self._watches[target] = next(self._serials)
        self.unanswered[target] = []
        self._core.tell(Command.WATCH, target, serial)

    def unwatch(self, target: object) -> Operation[None]:
        self.forget(self._target(target))
        return self._core.ask(Command.ECHO, False)

    def forget(self, target: str) -> None:
        if target in self._watches:
            del self._watches[target]
            self._answered(target)
            if "/" in target:
                self._core.sources.note(target, "up")  # for all that we know from now on
            self._core.tell(Command.UNWATCH, target)

    def _answered(self, target: str) -> None:
        for watching in self.unanswered.pop(target, ()):
            watching.finish(None)

    def next(self) -> NextEvent:
        waiter = NextEvent(self._core)
        if self._overflowed:
            self._overflowed = False
            text = f"more than {limits.EVENTS} events were unread, and the oldest were dropped"
            waiter.fail(errors.Error(text))
        elif self._unread:
            waiter.finish(self._unread.popleft())
        else:
            self.waiters.append(waiter)
        return waiter

    def publish(self, event: Event, first: bool = False) -> None:
        if self.waiters:
            self.waiters.popleft().finish(event)
            return
        self._overflowed |= len(self._unread) == limits.EVENTS
        (self._unread.appendleft if first else self._unread.append)(event)

    def _event(self, watch: str, serial: int, target: str, kind: str | None) -> None:
        if self._watches.get(watch) != serial:
            return
        self._answered(watch)
        if kind is None:
            return
        if kind != "up":
            self._core.receiver.pull(everything=True)  # its last mail comes first
        self.publish(Event(target, kind))
        if "/" in target:
            self._core.sources.note(target, kind)
