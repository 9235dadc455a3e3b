"""What the blocking and the async clients have in common: all that never waits."""

import atexit
import contextlib
import copy
import weakref
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Generic, Self, TypeVar

from rml import address, errors
from rml.client.core import arguments
from rml.client.core.operation import Operation
from rml.client.engine import Core
from rml.client.faces import calls, last_words
from rml.client.groups.groups import Seat, Team
from rml.client.mail.sending import Providers
from rml.client.regions.regions import Exposed

T = TypeVar("T")
F = TypeVar("F", bound="Face")

# When a call's time is up it may still wait this long for its own daemon, and again for as long
# as that makes progress. So `timeout=0` fails on what is missing, not on what is on its way.
GRACE = 0.25
CONNECT_TIMEOUT = 10.0
CLOSE_TIMEOUT = 30.0
FAREWELL = 1.0  # the longest that `close` waits for the daemon to let go of the mailbox
_STREAM_PATIENCE = 8  # times GRACE


def timed_out(operation: Operation[Any], seconds: float) -> errors.Timeout:
    return errors.Timeout(f"waited {seconds:g} s for {operation.awaited()}")


def last_chances(operation: Operation[Any]) -> Iterator[Operation[Any]]:
    """Once the time is up: what to wait for, each for GRACE, as long as that may help."""
    yield from _queries(operation)
    patience = _STREAM_PATIENCE if operation.moved else 1
    while operation.streaming and patience:
        before = operation.transferred
        yield operation
        patience = _STREAM_PATIENCE if operation.transferred > before else patience - 1


def _queries(operation: Operation[Any]) -> Iterator[Operation[None]]:
    for round_ in count():
        if operation.finished or not (query := operation.last_chance(round_)):
            return
        before = None
        while not (query.finished or operation.finished):
            if before == (before := operation.core.progress()):
                return
            yield query


def expire(operation: Operation[T], seconds: float) -> T:
    """Raises Timeout, unless the operation turns out to be past taking back and as good as done."""
    error = timed_out(operation, seconds)
    operation.abandon(error)
    if operation.finished and operation.error is None:
        return operation.collect()
    raise error


def unattached(error: errors.Error) -> errors.Error:
    """A copy to raise. Its operation holds the error, whose traceback holds the operation: a cycle
    that would keep a dropped client attached until the collector came."""
    ours = type(error).__module__ == errors.__name__  # a signal handler may raise its own kind
    return copy.copy(error.with_traceback(None)) if ours else error


def check_match(client: "Face", tag: object, source: object, timeout: object) -> None:
    address.pattern(source, client.node)
    arguments.seconds(timeout)
    if tag is not None:
        address.check_tag(tag)


def ends_well(error: BaseException | None) -> bool:
    """Whether a `with` block that ends on `error` has done its work."""
    if isinstance(error, BaseExceptionGroup):  # as a nursery or a task group wraps an exit
        return all(map(ends_well, error.exceptions))
    return error is None or (isinstance(error, SystemExit) and error.code in (0, None))


def _end_unclosed(core: Core) -> None:
    try:
        last_words.say(core)
    finally:
        core.abort()


_faces: "weakref.WeakSet[Face]" = weakref.WeakSet()


@atexit.register  # at import, so that it runs after a program's own handler that closes a client
def _at_exit() -> None:
    for client in list(_faces):
        core = client._core
        last_words.say(core)
        if not core.detached and (core.receiver.only_copies or core.receiver.streams.begun):
            client.abort()  # which hands them back


def region_may_end_with_client() -> contextlib.suppress:
    return contextlib.suppress(errors.Closed, errors.DaemonUnavailable)


class Face:
    def __init__(self, core: Core) -> None:
        self.node = core.node
        self.name = core.name
        self.address = f"{core.node}/{core.name}"
        self.message_limit = core.message_limit
        self._core = core
        self._routes = core.sender.spellings(None)
        self._port = core.port
        # The core is full of cycles: left to the collector, it would hold the name for long.
        weakref.finalize(self, _end_unclosed, core).atexit = False
        _faces.add(self)

    def __repr__(self) -> str:
        return f"<rml client {self.address}{', closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        return self._core.refusal is not None

    def _within(self, action: Callable[..., T], *given: Any) -> T:
        """Runs `action` with the core to itself."""
        raise NotImplementedError

    def _begin(self, start: Callable[..., Operation[T]], *given: Any) -> Operation[T]:
        """Begins an operation that a request will hold."""
        return self._within(self._hold, start, given)

    def _hold(self, start: Callable[..., Operation[T]], given: tuple[Any, ...]) -> Operation[T]:
        operation = self._core.begin(start, given)
        operation.hold()
        return operation

    def call_off(self, group: str, why: str) -> None:
        """Until this client ends, whoever waits or asks to join `group` gets PeerLost."""
        text = address.plain_text(why, "reason") if isinstance(why, str) else str(why)
        self._within(self._core.groups.call_off, group, text)

    def abort(self) -> None:
        """Detaches at once. Mail that `send` has accepted still travels."""
        self._within(self._core.abort)

    @contextlib.contextmanager
    def _last_flush(self, seconds: float) -> Iterator[None]:
        """No later call can tell of a failure, so the one that is raised names the others."""
        try:
            try:
                yield
            except errors.Timeout:
                raise self._within(calls.close_timeout, self._core, seconds) from None
        except errors.Error as error:
            if not hasattr(error, "__notes__"):  # two closes raise the same one
                for other in self._within(calls.untold, self._core):
                    error.add_note(str(other))
            raise

    @contextlib.contextmanager
    def _parting(self) -> Iterator[Operation[None]]:
        """Gives the farewell to wait for. Whatever comes of that, the client detaches."""
        try:
            with contextlib.suppress(errors.Error):
                yield self._within(calls.farewell, self._core)
        finally:
            self.abort()


class BaseRequest(Generic[T]):
    """An operation under way. It borrows its buffer until it is done."""

    def __init__(self, client: Face, operation: Operation[T]) -> None:
        self._face = client
        self._operation = operation

    def __del__(self) -> None:
        self._operation.dropped()

    @property
    def transferred(self) -> int:
        """How many bytes have moved so far."""
        return self._operation.transferred

    def test(self) -> bool:
        """Whether it is done. `wait` then gives the result, or raises."""
        if not self._operation.finished:
            self._face._within(self._operation.core.advance)
        return self._noticed()

    def _noticed(self) -> bool:
        if finished := bool(self._operation.finished):
            self._face._within(self._operation.noticed)
        return finished

    def cancel(self) -> bool:
        """False if it is done, or too far along to be taken back."""
        cancelled = self._face._within(self._operation.cancel)
        self._noticed()
        return cancelled


R = TypeVar("R", bound=BaseRequest[Any])


def first_done(requests: list[R]) -> R | None:
    done = (request for request in requests if request._operation.finished)
    return min(done, key=lambda request: request._operation.finished, default=None)


def pick_done(requests: list[R], seconds: float) -> R:
    if (request := first_done(requests)) is None:
        raise errors.Timeout(f"waited {seconds:g} s for any of {len(requests)} requests")
    request._noticed()
    return request


def check_requests(requests: list[Any], kind: type[BaseRequest[Any]]) -> None:
    if not requests:
        raise ValueError("wait_any needs at least one request")
    if not all(isinstance(request, kind) for request in requests):
        raise TypeError("wait_any takes requests, all from blocking or all from async clients")


class BaseConduit(Generic[F]):
    """A choice of providers for a client's sends."""

    def __init__(self, client: F, providers: Providers) -> None:
        self.providers = providers
        self._client = client
        self._core = client._core
        self._routes = client._core.sender.spellings(providers)


class BaseRegion(Generic[F]):
    """Memory that others can reach with `key`. Closing it withdraws the key; `buffer` stays."""

    def __init__(self, client: F, exposed: Exposed) -> None:
        self.buffer = exposed.buffer[:]  # a view of its own, which the user may release
        self.key = exposed.key
        self.size = exposed.size
        self.access = exposed.access
        self._client = client
        self._exposed = exposed
        self._withdrawal: Operation[None] | None = None

    def _withdraw(self) -> Operation[None] | None:
        """The withdrawal to wait for; None if it ended with the client."""
        core = self._client._core
        if self._withdrawal is None and core.refusal is None:
            self._withdrawal = self._client._within(core.regions.withdraw, self._exposed)
        return self._withdrawal


class BaseGroup(Generic[F]):
    def __init__(self, client: F, seat: Seat, team: Team) -> None:
        self.name = seat.name
        self.rank = team.rank
        self.size = len(team.members)
        self.members = list(team.members)
        self._client = client
        self._seat = seat
        self._team = team

    @property
    def local(self) -> Self:
        """The members on this node."""
        seat = self._seat
        return self if self._team is seat.local else type(self)(self._client, seat, seat.local)

    def leave(self) -> None:
        """Gives up the place. The others' later collectives raise PeerLost."""
        self._client._within(self._client._core.groups.leave, self._seat)
