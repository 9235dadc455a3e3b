"""The user's watches, and their events."""

from collections import OrderedDict, deque

from rml import address, errors, limits
from rml.client.core.operation import Operation
from rml.client.core.results import Event
from rml.client.core.session import Session
from rml.client.mail.receiving import Receiver
from rml.client.mail.sources import Sources
from rml.client.mail.watches import Watches
from rml.formats.notes import Command

_OVERFLOW = f"more than {limits.EVENTS} events were unread, and the oldest were dropped"


class _Watching(Operation):
    """Finishes when the target's node has taken up the watch."""

    what = "the watched node to answer"

    def __init__(self, events: "Events", target: str) -> None:
        super().__init__(events.agenda)
        self._events = events
        self._target = target

    def withdraw(self) -> bool:
        waiting = self._events.watches.unanswered[self._target]
        waiting.remove(self)
        if not waiting:
            self._events.forget(self._target)
        return True


class NextEvent(Operation):
    what = "an event"
    overflow = False  # it tells of dropped events

    def __init__(self, events: "Events") -> None:
        super().__init__(events.agenda)
        self.returnable = True
        self._events = events

    def withdraw(self) -> bool:
        del self._events.waiters[self]
        return True

    def abandon(self, error: BaseException) -> None:
        if self.overflow:
            self._events.overflowed = True
        elif not self.cancel(error) and self.error is None:
            self.error = error
            self._events.publish(self.result, first=True)


class Events:
    def __init__(self, session: Session, receiver: Receiver, sources: Sources) -> None:
        self.agenda = session.agenda
        self.watches = Watches(session)
        self.waiters: OrderedDict[NextEvent, None] = OrderedDict()
        self._session = session
        self._receiver = receiver
        self._sources = sources
        self._unread: deque[Event] = deque(maxlen=limits.EVENTS)
        self.overflowed = False

    def _target(self, target: object) -> str:
        text = address.plain_text(target, "target")
        if "/" in text:
            return "/".join(address.split(text, self._session.node))
        return text if text == address.EVERY_NODE else address.check_node(text)

    def watch(self, target: object) -> Operation:
        checked, watches = self._target(target), self.watches
        if checked not in watches.serials:
            if len(watches.serials) >= limits.WATCHES:
                raise errors.Error(f"a client may have {limits.WATCHES} watches; unwatch some")
            watches.add(checked)
        watching = _Watching(self, checked)
        if checked in watches.unanswered:
            watches.unanswered[checked].append(watching)
        else:
            watching.finish(None)
        return watching

    def unwatch(self, target: object) -> Operation:
        self.forget(self._target(target))
        return self._session.ask(Command.ECHO, False)

    def forget(self, target: str) -> None:
        if target in self.watches.serials:
            self.watches.remove(target)
            if "/" in target:
                self._sources.note(target, "up")  # for all that we know from now on

    def next(self) -> NextEvent:
        waiter = NextEvent(self)
        if self.overflowed:
            self.overflowed = False
            waiter.fail(errors.Error(_OVERFLOW))
            waiter.overflow = True
        elif self._unread:
            waiter.finish(self._unread.popleft())
        else:
            self.waiters[waiter] = None
        return waiter

    def publish(self, event: Event, first: bool = False) -> None:
        if self.waiters:
            self.waiters.popitem(last=False)[0].finish(event)
            return
        self.overflowed |= len(self._unread) == limits.EVENTS
        (self._unread.appendleft if first else self._unread.append)(event)

    def on_event(self, watch: str, serial: int, target: str, kind: str | None) -> None:
        if not self.watches.answer(watch, serial) or kind is None:
            return
        if kind != "up":
            self._receiver.pull(True)  # its last mail comes first
        self.publish(self._session.shielded(Event, target, kind))
        if "/" in target:
            self._sources.note(target, kind)
