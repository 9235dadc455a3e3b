"""The user's watches, and their events."""

from collections import OrderedDict, deque

from rml import address, errors, limits
from rml.client.core.operation import Operation, Subject
from rml.client.core.results import Event, ServiceEvent
from rml.client.core.session import Session
from rml.client.mail import services
from rml.client.mail.receiving import Receiver
from rml.client.mail.sources import Sources
from rml.client.mail.watches import Watches
from rml.formats.notes import Command

_OVERFLOW = f"more than {limits.EVENTS} events were unread, and the oldest were dropped"


class _Watching(Operation):
    """Finishes when the target's node has taken up the watch."""

    what = "the watched node to answer"

    def __init__(self, events: "Events", watches: Watches, target: str) -> None:
        super().__init__(events.agenda)
        self._events, self._watches, self._target = events, watches, target

    def withdraw(self) -> bool:
        waiting = self._watches.unanswered[self._target]
        waiting.remove(self)
        if not waiting:
            self._events.forget(self._watches, self._target)
        return True


class NextEvent(Operation):
    what = "an event"
    overflow = False  # it tells of dropped events

    def __init__(self, events: "Events") -> None:
        super().__init__(events.agenda)
        self.returnable = True
        self._events = events

    def subject(self) -> Subject:
        return "events", None, None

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
        self.service_watches = Watches(
            session, "", (Command.WATCH_SERVICE, Command.UNWATCH_SERVICE)
        )
        self.waiters: OrderedDict[NextEvent, None] = OrderedDict()
        self._session = session
        self._receiver = receiver
        self._sources = sources
        self._unread: deque[Event] = deque(maxlen=limits.EVENTS)
        self.overflowed = False

    def _target(self, target: object, service: object) -> tuple[Watches, str]:
        if (target is None) == (service is None):
            raise TypeError("name a target, or else a service")
        if service is not None:
            return self.service_watches, services.check(service)
        text = address.plain_text(target, "target")
        if "/" in text:
            return self.watches, "/".join(address.split(text, self._session.node))
        return self.watches, text if text == address.EVERY_NODE else address.check_node(text)

    def watch(self, target: object, service: object = None) -> Operation:
        watches, checked = self._target(target, service)
        if checked not in watches.serials:
            if len(self.watches.serials) + len(self.service_watches.serials) >= limits.WATCHES:
                raise errors.Error(f"a client may have {limits.WATCHES} watches; unwatch some")
            watches.add(checked)
        watching = _Watching(self, watches, checked)
        if checked in watches.unanswered:
            watches.unanswered[checked].append(watching)
        else:
            watching.finish(None)
        return watching

    def unwatch(self, target: object, service: object = None) -> Operation:
        self.forget(*self._target(target, service))
        return self._session.ask(Command.ECHO, False)

    def forget(self, watches: Watches, target: str) -> None:
        if target in watches.serials:
            watches.remove(target)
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

    def on_service(self, service: str, serial: int, target: str, kind: str | None) -> None:
        """The watch is answered once those who were there have been named."""
        if kind is None:
            self.service_watches.answer(service, serial)
        elif self.service_watches.serials.get(service) == serial:
            self._receiver.pull(True)
            event = self._session.shielded(ServiceEvent, target, kind)
            event.service = service
            self.publish(event)
