# cython: nonecheck=False, overflowcheck=False
"""Subscribing. Each subscription has a ring of its own, so none waits behind another or mail.

The ring only announces a large value. A receive asks for it, and gets the descriptor of the node's
one copy. Until then the daemon can drop it, even if this process is stopped.
"""

import _socket
import os
from itertools import count
from typing import Any

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation, Steps, Subject, Task, outcome, unattached
from rml.client.core.session import Session
from rml.client.topics.cursor import Cursor, Publication
from rml.formats import topics
from rml.formats.notes import Command
from rml.ipc import descriptors, shortage, values

_CLOSED = "the subscription is closed"
_TOO_MANY = f"a client may have {limits.SUBSCRIPTIONS} subscriptions; close some"


class _Next(Operation):
    def __init__(self, feed: "Feed", session: Session) -> None:
        super().__init__(session.agenda)
        self._feed = feed
        self.returnable = True

    def awaited(self) -> str:
        return f"a message on the topic {self._feed.pattern!r}"

    def subject(self) -> Subject:
        return "subscription", None, None

    def worth_an_echo(self, round_: int) -> bool:
        cursor = self._feed.cursor
        return not round_ or (cursor is not None and cursor.is_behind())

    def _conclude(self) -> None:
        self._feed.forget(self)
        super()._conclude()

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error) and self.error is None:
            self.error = error
            self._feed.put_back(self.result)


class Feed:
    """One subscription's messages, and the receives that wait for them."""

    def __init__(
        self, session: Session, awaited: "dict[Feed, None]", number: int, pattern: str, keep: int
    ) -> None:
        self.number, self.pattern, self.keep = number, pattern, keep
        self.cursor: Cursor | None = None  # while it is open
        self.unsubscribed = False  # as opposed to having ended with its client
        self.waiters: dict[Operation, None] = {}
        self._session = session
        self._awaited = awaited
        self._hatch: Any = None  # the socket on which a value's descriptor is to come

    def open(self) -> Operation:
        session = self._session
        try:
            memory, inode = session.share("rml:subscription", topics.SUBSCRIPTION_SIZE)
        except OSError as error:
            raise errors.Error(f"cannot subscribe: {shortage.reason(error)}") from None
        self.cursor = Cursor(memory, session.segment.peer_bell)
        return session.ask(Command.SUBSCRIBE, self.number, inode, self.pattern, self.keep)

    def close(self) -> None:
        self.cursor = None
        if self._hatch is not None:
            self._hatch.close()
            self._hatch = None
        for waiter in list(self.waiters):
            waiter.fail(errors.Closed(_CLOSED))

    def take(self) -> Publication | None:
        """The next message, if it is at hand."""
        cursor = self.cursor
        if cursor is None:
            raise errors.Closed(_CLOSED)
        taken = cursor.take_returned()
        if taken is not None or self._hatch is not None or not cursor.find():
            return taken
        if not cursor.large:
            return cursor.take(None)
        self._fetch(cursor.index)
        return None

    def next(self) -> Operation:
        waiter = _Next(self, self._session)
        self.waiters[waiter] = self._awaited[self] = None
        self.serve()
        return waiter

    def serve(self) -> None:
        for waiter in list(self.waiters):
            try:
                taken = self.take()
            except errors.Error as error:
                waiter.fail(unattached(error))
                continue
            if taken is None:
                return
            waiter.finish(taken)

    def forget(self, waiter: Operation) -> None:
        del self.waiters[waiter]
        if not self.waiters:
            del self._awaited[self]

    def put_back(self, taken: Publication) -> None:
        if self.cursor is not None:
            self.cursor.put_back(taken)
            self.serve()

    # Large values.

    def _fetch(self, index: int) -> None:
        try:
            ours, theirs = _socket.socketpair()
            try:
                inode = self._session.pass_descriptor(theirs.fileno())
                self._session.call(self._fetched, Command.FETCH, self.number, index, inode)
            except BaseException:
                ours.close()
                raise
            finally:
                theirs.close()
        except OSError as error:
            raise errors.Error(f"cannot ask for a large value: {shortage.reason(error)}") from None
        self._hatch = ours

    def _fetched(self, error: Exception | None, size: Any) -> None:
        """With no size, the value has been dropped meanwhile."""
        cursor, hatch, self._hatch = self.cursor, self._hatch, None
        if cursor is None:
            return
        value = None
        try:
            value = None if size is None else self._map(hatch, size)
        except OSError as cause:
            error = errors.Error(f"cannot map a large value: {shortage.reason(cause)}")
        finally:
            hatch.close()
        waiter = next(iter(self.waiters), None)
        if value is None:
            cursor.pass_over()
            if waiter is not None and error is not None:
                waiter.fail(error)
        elif waiter is None:
            cursor.put_back(cursor.take(value))
        else:  # even if a newer one has come, or a quick publisher would starve it
            waiter.finish(cursor.take(value))

    def _map(self, hatch: Any, size: int) -> Any:
        descriptor = descriptors.receive(hatch)
        try:
            return self._session.shielded(values.view, descriptor, size)
        finally:
            os.close(descriptor)


class _Subscribing(Task):
    def __init__(self, table: "Subscriptions", steps: Steps[Feed], what: str) -> None:
        self._table = table
        super().__init__(table.agenda, steps, what)

    def subject(self) -> Subject:
        return "subscribe", None, None

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error) and self.error is None:
            self.error = error
            self._table.unsubscribe(self.result)


class Subscriptions:
    def __init__(self, session: Session) -> None:
        self.agenda = session.agenda
        self.awaited: dict[Feed, None] = {}  # those on which a receive waits
        self._session = session
        self._numbers = count(1)
        self._feeds: dict[Feed, None] = {}

    def subscribe(self, topic: object, keep: object) -> Operation:
        pattern = topics.check(topic, True)
        most = arguments.integer(keep, "keep", 1, limits.FLOW_POSITION)
        if len(self._feeds) >= limits.SUBSCRIPTIONS:
            raise errors.Error(_TOO_MANY)
        feed = Feed(self._session, self.awaited, next(self._numbers), pattern, most)
        what = f"every node to hear of the subscription to {pattern!r}"
        return _Subscribing(self, self._subscribe(feed), what)

    def _subscribe(self, feed: Feed) -> Steps[Feed]:
        self._feeds[feed] = None
        try:
            yield from outcome(feed.open())
        except BaseException:
            self.unsubscribe(feed)
            raise
        return feed

    def unsubscribe(self, feed: Feed) -> Operation | None:
        """What to wait for; None if it has ended already."""
        if feed not in self._feeds:
            return None
        del self._feeds[feed]
        feed.unsubscribed = True
        feed.close()
        return self._session.ask(Command.UNSUBSCRIBE, feed.number)

    def advance(self) -> None:
        for feed in list(self.awaited):
            feed.serve()

    def clear(self) -> None:
        while self._feeds:
            self._feeds.popitem()[0].close()
