"""What the blocking and the async clients have in common: all that never waits.

A client that is dropped ends. So its requests, conduits, regions, groups and subscriptions
each hold it.
"""

import atexit
import os
import weakref
from collections.abc import Iterator
from typing import Any

from rml.client.core.operation import Operation
from rml.client.faces import last_words
from rml.client.faces.entries import (
    Hearing,
    MakingCalls,
    Publishing,
    Receiving,
    TakingCalls,
    WithSend,
)
from rml.client.faces.request import Holder, Taken
from rml.client.faces.waiter import BaseWaiter
from rml.client.mail.destination import Providers
from rml.client.regions.exposed import Exposed
from rml.client.topics.cursor import Publication
from rml.client.topics.subscriptions import Feed
from rml.formats import objects, records


def ends_well(error: BaseException | None) -> bool:
    """Whether a `with` block that ends on `error` has done its work."""
    if isinstance(error, BaseExceptionGroup):  # as a nursery or a task group wraps an exit
        return all(map(ends_well, error.exceptions))
    return error is None or (isinstance(error, SystemExit) and error.code in (0, None))


_clients: "weakref.WeakSet[BaseClient]" = weakref.WeakSet()


@atexit.register  # at import, so that it runs after a program's own handler that closes a client
def _at_exit() -> None:
    for client in list(_clients):
        client._waiter.soon(last_words.say, client._engine)
        if client._engine.receiver.owes_mail or client._engine.channels.ends:
            client.abort()  # which hands it back, and tells the peers how much has arrived


def _after_fork() -> None:
    for client in list(_clients):
        client._waiter.forked()


os.register_at_fork(after_in_child=_after_fork)


class BaseOutlet(WithSend):
    """What sends: a client, or one of its conduits."""

    __slots__ = ("_isend",)  # Python finds a slot soonest

    def __init__(self, waiter: BaseWaiter, providers: Providers) -> None:
        super().__init__(waiter, waiter.engine.sender.outlet(providers))
        self._engine = waiter.engine
        self._session = waiter.engine.session
        self._providers = providers
        self._run, self._hold, self._isend = waiter.run, waiter.hold, waiter.isend


class BaseClient(BaseOutlet):
    __slots__ = "_answers", "_call", "_irecv", "_publish", "_receive", "_take_call"

    def __init__(self, waiter: BaseWaiter) -> None:
        super().__init__(waiter, None)
        self._receive, self._irecv = Receiving(waiter), waiter.irecv
        self._call, self._take_call = MakingCalls(waiter, self._engine.caller), TakingCalls(waiter)
        self._publish = Publishing(waiter, self._engine.publisher)
        self._answers = WithSend(waiter, self._engine.sender.outlet(None, records.ANSWER))
        self.node = self._session.node
        self.name = self._session.name
        self.address = self._session.address
        self.message_limit = self._session.message_limit
        # The engine is full of cycles: left to the collector, it would hold the name for long.
        weakref.finalize(self, waiter.end_unclosed).atexit = False
        _clients.add(self)

    def __repr__(self) -> str:
        return f"<rml client {self.address}{', closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        return self._engine.life.state.refusal is not None

    def call_off(self, group: str, why: str) -> None:
        """Until this client ends, whoever waits or asks to join `group` gets PeerLost."""
        self._waiter.within(self._engine.call_off, group, why)

    def abort(self) -> None:
        """Detaches at once. Mail that `send` has accepted still travels."""
        self._waiter.soon(self._engine.abort)


class BaseRequest(Holder):
    """An operation under way. It borrows its buffer until it is done."""

    @property
    def transferred(self) -> int:
        """How many bytes have moved so far."""
        return self._operation.transferred

    @property
    def failed(self) -> bool:
        """Whether it is known to be done, and `wait` would raise."""
        return self._operation.error is not None

    def test(self) -> bool:
        """Whether it is done. `wait` then gives the result, or raises."""
        done: bool = self._waiter.test(self._operation)
        return done

    def cancel(self) -> bool:
        """False if it is done, or too far along to be taken back."""
        cancelled: bool = self._waiter.call[self._waiter.cancel, self._operation]
        return cancelled


class BaseCall(Taken):
    """One that this client has taken, and owes an answer."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<rml call from {self.source}>"

    def obj(self, into: object = None) -> Any:
        return objects.decode(self._message.data, into)


class BaseSubscription:
    """The messages of a topic, or of all that begin alike. One that is dropped ends."""

    __slots__ = "__dict__", "__weakref__", "_hear"

    def __init__(self, client: BaseClient, feed: Feed) -> None:
        self.topic, self.keep = feed.pattern, feed.keep
        self._client, self._waiter, self._feed = client, client._waiter, feed
        self._hear = Hearing(self._waiter, feed, None)
        self._unsubscribe = client._engine.subscriptions.unsubscribe

    def _end_if_dropped(self) -> None:
        """Not in `__init__`: an interrupt has that repeated, and the first try is dropped."""
        weakref.finalize(self, self._waiter.soon, self._unsubscribe, self._feed).atexit = False

    def __repr__(self) -> str:
        return f"<rml subscription to {self.topic!r}{', closed' if self.closed else ''}>"

    def __iter__(self) -> Iterator[Publication]:
        """It ends when the subscription is closed."""
        return Hearing(self._waiter, self._feed, self)

    @property
    def closed(self) -> bool:
        return self._feed.unsubscribed or self._client.closed

    def _end(self) -> Operation | None:
        """What to wait for; None if it has ended already."""
        return None if self.closed else self._waiter.call[self._unsubscribe, self._feed]


class BaseConduit(BaseOutlet):
    """A choice of providers for a client's sends."""

    def __init__(self, client: BaseClient, providers: Providers) -> None:
        super().__init__(client._waiter, providers)
        self._client = client
        self.providers = providers


class BaseRegion:
    """Memory that others can reach with `key`. Closing it withdraws the key; `buffer` stays."""

    def __init__(self, client: BaseClient, exposed: Exposed) -> None:
        self._client, self._waiter = client, client._waiter
        self.buffer = exposed.buffer[:]  # a view of its own, which the user may release
        self.key = exposed.key
        self.size = exposed.size
        self.access = exposed.access
        self._exposed = exposed
        self._withdrawal: Operation | None = None

    def _withdraw(self) -> Operation | None:
        """The withdrawal to wait for; None if it ended with the client."""
        engine = self._waiter.engine
        if self._withdrawal is None and engine.life.state.refusal is None:
            self._withdrawal = self._waiter.call[engine.regions.withdraw, self._exposed]
        return self._withdrawal
