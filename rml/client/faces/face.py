"""What the blocking and the async clients have in common: all that never waits.

A client that is dropped ends. So its requests, conduits, regions and groups each hold it.
"""

import atexit
import contextlib
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from rml import errors
from rml.client.core.operation import Operation
from rml.client.faces import calls, last_words
from rml.client.faces.waiter import BaseWaiter
from rml.client.groups.groups import Seat
from rml.client.mail.sending import Providers
from rml.client.regions.exposed import Exposed

T = TypeVar("T")
W = TypeVar("W", bound=BaseWaiter)


def ends_well(error: BaseException | None) -> bool:
    """Whether a `with` block that ends on `error` has done its work."""
    if isinstance(error, BaseExceptionGroup):  # as a nursery or a task group wraps an exit
        return all(map(ends_well, error.exceptions))
    return error is None or (isinstance(error, SystemExit) and error.code in (0, None))


def _end_unclosed(waiter: BaseWaiter) -> None:
    try:
        last_words.say(waiter.engine)
    finally:
        waiter.engine.abort()
        waiter.close_socket()


_clients: "weakref.WeakSet[BaseClient[Any]]" = weakref.WeakSet()


@atexit.register  # at import, so that it runs after a program's own handler that closes a client
def _at_exit() -> None:
    for client in list(_clients):
        last_words.say(client._engine)
        if client._engine.receiver.owes_mail:
            client.abort()  # which hands it back


def _after_fork() -> None:
    for client in list(_clients):
        client._waiter.forked()


os.register_at_fork(after_in_child=_after_fork)


class BaseOutlet(Generic[W]):
    """What sends: a client, or one of its conduits."""

    def __init__(self, waiter: W, providers: Providers) -> None:
        self._waiter = waiter
        self._engine = waiter.engine
        self._session = waiter.engine.session
        self._port = waiter.engine.port
        self._providers = providers
        self._routes = waiter.engine.sender.spellings(providers)

    def _begin(self, start: Callable[..., Operation[T]], *given: Any) -> Operation[T]:
        return self._waiter.within(self._waiter.hold, start, given)


class BaseClient(BaseOutlet[W]):
    def __init__(self, waiter: W) -> None:
        super().__init__(waiter, None)
        self.node = self._session.node
        self.name = self._session.name
        self.address = self._session.address
        self.message_limit = self._session.message_limit
        # The engine is full of cycles: left to the collector, it would hold the name for long.
        weakref.finalize(self, _end_unclosed, waiter).atexit = False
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
        self._waiter.within(self._engine.abort)

    @contextlib.contextmanager
    def _last_flush(self, seconds: float) -> Iterator[None]:
        """No later call can tell of a failure, so the one that is raised names the others."""
        try:
            try:
                yield
            except errors.Timeout:
                raise self._waiter.within(calls.close_timeout, self._engine, seconds) from None
        except errors.Error as error:
            if not hasattr(error, "__notes__"):  # two closes raise the same one
                for other in self._waiter.within(calls.untold, self._engine):
                    error.add_note(str(other))
            raise

    @contextlib.contextmanager
    def _parting(self) -> Iterator[Operation[None]]:
        """Gives the farewell to wait for. Whatever comes of that, the client detaches."""
        try:
            with contextlib.suppress(errors.Error):
                yield self._waiter.within(self._engine.farewell)
        finally:
            self.abort()


class BaseRequest(Generic[W, T]):
    """An operation under way. It borrows its buffer until it is done."""

    def __init__(self, client: BaseOutlet[W], operation: Operation[T]) -> None:
        self._client, self._waiter = client, client._waiter
        self._operation = operation

    def __del__(self) -> None:
        if hasattr(self, "_operation"):  # or an interrupt cut `__init__` short
            self._operation.dropped()

    @property
    def transferred(self) -> int:
        """How many bytes have moved so far."""
        return self._operation.transferred

    def test(self) -> bool:
        """Whether it is done. `wait` then gives the result, or raises."""
        if not self._operation.finished:
            self._waiter.within(self._waiter.engine.advance)
        return self._noticed()

    def _noticed(self) -> bool:
        if finished := bool(self._operation.finished):
            self._waiter.within(self._operation.noticed)
        return finished

    def cancel(self) -> bool:
        """False if it is done, or too far along to be taken back."""
        cancelled = self._waiter.within(self._operation.cancel)
        self._noticed()
        return cancelled


R = TypeVar("R", bound=BaseRequest[Any, Any])


def check_requests(requests: Iterable[Any], kind: type[R]) -> list[R]:
    if not (listed := list(requests)):
        raise ValueError("wait_any needs at least one request")
    if not all(isinstance(request, kind) for request in listed):
        raise TypeError("wait_any takes requests, all from blocking or all from async clients")
    return listed


def first_done(requests: list[R], seconds: float) -> R:
    if not (done := [request for request in requests if request._operation.finished]):
        raise errors.Timeout(f"waited {seconds:g} s for any of {len(requests)} requests")
    first = min(done, key=lambda request: request._operation.finished)
    first._noticed()
    return first


class BaseConduit(BaseOutlet[W]):
    """A choice of providers for a client's sends."""

    def __init__(self, client: BaseClient[W], providers: Providers) -> None:
        super().__init__(client._waiter, providers)
        self._client = client
        self.providers = providers


class BaseRegion(Generic[W]):
    """Memory that others can reach with `key`. Closing it withdraws the key; `buffer` stays."""

    def __init__(self, client: BaseClient[W], exposed: Exposed) -> None:
        self._client, self._waiter = client, client._waiter
        self.buffer = exposed.buffer[:]  # a view of its own, which the user may release
        self.key = exposed.key
        self.size = exposed.size
        self.access = exposed.access
        self._exposed = exposed
        self._withdrawal: Operation[None] | None = None

    def _withdraw(self) -> Operation[None] | None:
        """The withdrawal to wait for; None if it ended with the client."""
        engine = self._waiter.engine
        if self._withdrawal is None and engine.life.state.refusal is None:
            self._withdrawal = self._waiter.within(engine.regions.withdraw, self._exposed)
        return self._withdrawal


class BaseGroup(Generic[W]):
    def __init__(self, client: BaseClient[W], seat: Seat, local: bool = False) -> None:
        self._client, self._waiter = client, client._waiter
        self._seat = seat
        self._team = seat.member.teams[local]
        self.name = seat.name
        self.rank = self._team.rank
        self.size = len(self._team.members)
        self.members = list(self._team.members)

    @property
    def local(self) -> Self:
        """The members on this node."""
        return self if self._team.local else type(self)(self._client, self._seat, local=True)

    def leave(self) -> None:
        """Gives up the place. The others' later collectives raise PeerLost."""
        self._waiter.within(self._waiter.engine.groups.leave, self._seat)
