"""What waiting is for threads and tasks alike, and above all what happens when the time is up.

A call that raises has not taken a message or an error, and one that has taken it returns it.
For that, signals are looked for just before, and no bytecode that would look again comes after.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any, TypeVar

from rml import errors, limits
from rml.client.calls.caller import Caller
from rml.client.channels.line import Line
from rml.client.core.arguments import Checks
from rml.client.core.attachment import Attachment
from rml.client.core.hints import Inspect, Seconds
from rml.client.core.operation import Operation, unattached
from rml.client.engine import Engine
from rml.client.faces import last_words
from rml.client.faces.request import Holder, Taken
from rml.client.mail.events import NextEvent
from rml.client.mail.lane import Receive
from rml.client.mail.sending import Outlet
from rml.client.topics.publisher import Publisher
from rml.client.topics.subscriptions import Feed
from rml.formats.notes import Command
from rml.ipc.segment import MORE

T = TypeVar("T")

_ADVANCES = 3  # in a row, before others get a turn
_ADDRESS = re.compile(r"(?<![\w.:/(-])[\w.:-]+/[\w.:-]*[\w-]")  # unless after a rank, in brackets


class Uninterrupted:
    """A function that is called with square brackets.

    Python looks for signals when a compiled function returns, and the result is lost if a handler
    raises. It does not look after a subscript, nor when a function in bytecode returns. So
    `return function[a, b]` in such a function brings the result safely to the caller."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __getitem__(self, arguments: tuple[Any, ...]) -> Any:
        return self._function(*arguments)


class BaseWaiter:
    """It drives one engine, and owns that engine's socket."""

    run: Any  # a subclass sets these two, which are also called with square brackets
    result: Any

    def __init__(self, attached: Attachment, subclass: Any) -> None:
        self.socket = attached.connection
        self.engine = Engine(attached.session())
        self.guard, self.port, self.checks = self.engine.guard, self.engine.port, Checks()
        self.make, self.close = Uninterrupted(subclass._make), Uninterrupted(subclass._close)
        self.isend, self.irecv = _StartingSend(self), Uninterrupted(self._irecv)
        self.hold, self.call = Uninterrupted(self._hold), Uninterrupted(self.within)

    def leave(self) -> None:
        """As the engine's, and sees to it that whoever waits will hear of news."""
        raise NotImplementedError

    def send(self, outlet: Outlet, to: object, tag: object, data: object, timeout: Seconds) -> Any:
        raise NotImplementedError

    def receive(
        self, tag: object, source: object, into: object, copy: bool, timeout: Seconds
    ) -> Any:
        raise NotImplementedError

    def publish(
        self, publisher: Publisher, topic: object, data: object, retain: object, timeout: Seconds
    ) -> Any:
        raise NotImplementedError

    def hear(self, feed: Feed, timeout: Seconds) -> Any:
        raise NotImplementedError

    def make_call(self, caller: Caller, to: object, data: object, timeout: Seconds) -> Any:
        raise NotImplementedError

    def take_call(self, kind: Any, client: object, timeout: Seconds) -> Any:
        raise NotImplementedError

    def send_on(self, line: Line, tag: object, data: object, timeout: Seconds) -> Any:
        raise NotImplementedError

    def receive_on(
        self, line: Line, tag: object, into: object, copy: bool, timeout: Seconds
    ) -> Any:
        raise NotImplementedError

    def forked(self) -> None:
        self.engine.forked()
        self.guard.shielded(self.socket.close)

    # Calls that do not wait.

    def within(self, action: Callable[..., T], *given: Any) -> T:
        """Runs `action` with the engine to itself."""
        self.engine.enter()
        try:
            return action(*given)
        finally:
            self.leave()

    def soon(self, action: Callable[..., object], *given: Any) -> None:
        """As `within`; or from a finalizer in the middle of a step, once that is over."""
        if not self.guard.take():
            self.engine.agenda.callbacks.append(lambda: action(*given))
            return
        try:
            action(*given)
        finally:
            self.leave()

    def serve(self, kind: Callable[..., T]) -> T:
        """Gives the client of that kind for which this waits."""
        try:
            return kind(self)
        except BaseException:
            self.within(self.engine.abort)
            raise

    def end_unclosed(self) -> None:
        self.soon(last_words.say, self.engine)
        self.soon(self.engine.abort)

    def _hold(self, kind: Any, client: object, start: Callable[..., Operation], *given: Any) -> Any:
        """Begins an operation, and gives a request of that kind for it."""
        self.engine.enter()
        try:
            self.engine.admit()
            return self._request(kind, client, start(*given))
        finally:
            self.leave()

    def _isend(
        self,
        kind: Any,
        client: object,
        outlet: Outlet,
        to: object,
        tag: object,
        data: object,
        inspect: Inspect | None,
    ) -> Any:
        if not self.guard.take():
            send = self.engine.send_later(outlet, to, tag, data)
            send.inspect = inspect
            return self._request(kind, client, send)
        try:
            return self._request(kind, client, self.engine.send(outlet, to, tag, data, inspect))
        finally:
            self.leave()

    def _irecv(
        self, kind: Any, client: object, tag: object, source: object, into: object, confirm: bool
    ) -> Any:
        self.engine.enter()
        try:
            receive = self.engine.prepare(tag, source, into, False)
            receive.taken_on_sight = not confirm
            return self._request(kind, client, self.engine.post(receive))
        finally:
            self.leave()

    def _request(self, kind: Any, client: object, operation: Operation) -> Holder:
        if not operation.held:
            operation.hold()
        request: Holder = kind()
        request._client, request._waiter, request._operation = client, self, operation
        return request

    def _call_of(self, kind: Any, client: object, message: Any) -> Taken:
        call: Taken = kind()
        call._client, call._message, call.source = client, message, message.source
        return call

    def test(self, operation: Operation) -> bool:
        return self._test(operation)

    def _test(self, operation: Operation) -> bool:
        self.engine.enter()
        try:
            if not operation.finished:
                self.engine.advance()
            if operation.finished:
                operation.noticed()
            return operation.finished != 0
        finally:
            self.leave()

    def cancel(self, operation: Operation) -> bool:
        """Within the engine."""
        cancelled = operation.cancel()
        if operation.finished:
            operation.noticed()
        return cancelled

    # The parts of a wait. Each is called within the engine.

    def arm(self) -> None:
        """Deals with the news, and asks for a doorbell when there is more."""
        for _ in range(_ADVANCES):
            seen = self.port.rings()
            self.engine.advance()
            if not self.engine.expects_news() or self.engine.arm(seen):
                return
        # News keeps coming. Others get their turn, and we are called back.
        poller = self.engine.channels.poller
        if poller is not None:
            poller.wake_by(poller.now())
        while not self.port.arm(self.port.rings()):
            pass
        self.engine.session.tell(Command.RING)

    def close_descriptors(self) -> None:
        self.socket.close()
        if self.engine.channels.poller is not None:
            self.engine.channels.poller.close()

    def look_for_signals(self) -> None:
        """Their handlers may use the client."""
        self.guard.give()
        try:
            self.guard.look_for_signals()
        finally:
            self.guard.take()

    def any_finished(self, operations: list[Operation]) -> bool:
        for operation in operations:  # noqa: SIM110 - a generator would cost ten times as much
            if operation.finished:
                return True
        return False

    def conclude(self, operation: Operation, seconds: float) -> Any:
        """Ends the call that began the operation, which does not outlive it."""
        if not operation.finished:
            timeout = self.guard.shielded(_timed_out, operation, seconds)
            operation.abandon(timeout)
            # It may turn out to be past taking back, and as good as done.
            if not operation.finished or operation.error is not None:
                raise self._for_caller(timeout)
        elif operation.returnable or operation.error is not None:
            try:
                self.look_for_signals()
            except BaseException as interrupt:
                operation.abandon(interrupt)
                raise
        return operation.collect() if operation.error is None else self._fail_caller(operation)

    def _fail_caller(self, operation: Operation) -> Any:
        try:
            return operation.collect()
        except errors.Error as error:
            failure = self._for_caller(error)
        raise failure

    def _for_caller(self, error: BaseException) -> BaseException:
        """A copy. The client may hold the error, whose traceback would hold the client: a cycle
        that keeps a dropped client attached until the collector comes."""
        copy, ranks = unattached(error), self.engine.agenda.ranks
        if ranks and isinstance(error, (errors.DeliveryError, errors.Timeout)):
            copy.args = (self.guard.shielded(_with_ranks, error.args[0], ranks),)
        return copy

    def collect(self, operation: Operation, seconds: float) -> Any:
        """Ends a wait for an operation that goes on."""
        if not operation.finished:
            raise self._for_caller(_timed_out(operation, seconds))
        self.look_for_signals()
        if operation.error is None or not self.engine.agenda.ranks:
            return operation.collect()
        return self._fail_caller(operation)

    def last_chances(self, operation: Operation, seconds: float) -> Iterator[Operation]:
        """Once time is up: what to wait for, each for limits.GRACE, as long as that may help."""
        yield from self._queries(operation, seconds)
        patience = limits.STREAM_PATIENCE if operation.moved else 1
        while operation.under_way and patience:
            before = operation.transferred
            yield operation
            patience = limits.STREAM_PATIENCE if operation.transferred > before else patience - 1

    def _queries(self, operation: Operation, seconds: float) -> Iterator[Operation]:
        for round_ in count():
            if operation.finished:
                return
            query = operation.last_query(round_, seconds) or self._query(operation, round_)
            if query is None:
                return
            before = None
            while not (query.finished or operation.finished):
                # These change while the daemon is feeding us mail or taking ours.
                now = self.port.number, self.port.bytes_sent
                if now == before:
                    return
                before = now
                yield query

    def _query(self, operation: Any, round_: int) -> Operation | None:
        """One whose prompt answer might come with what finishes the operation."""
        engine, session = self.engine, self.engine.session
        if not isinstance(operation, Receive):
            behind_mail = isinstance(operation, NextEvent)
            return (
                session.ask(Command.ECHO, behind_mail) if operation.worth_an_echo(round_) else None
            )
        if not round_:
            if answer := engine.sources.first_answer(operation):
                return answer  # it comes behind the mail, as an echo would
            behind = self.port.word(MORE) or session.paused()
            if behind or engine.events.watches.unanswered or operation.postponed:
                return session.ask(Command.ECHO, True)
        engine.advance()  # the daemon may have caught up since the last look
        return None


class _StartingSend:
    """As `Uninterrupted`, without the cost of a call by name."""

    def __init__(self, waiter: BaseWaiter) -> None:
        self._waiter = waiter

    def __getitem__(self, arguments: tuple[Any, ...]) -> Any:
        kind, client, outlet, to, tag, data, inspect = arguments
        return self._waiter._isend(kind, client, outlet, to, tag, data, inspect)


class Choice:
    """The requests of one `wait_any`."""

    def __init__(self, kind: type[Holder], requests: Iterable[Any], timeout: object) -> None:
        self.seconds = Checks().seconds(timeout)
        self.requests: list[Holder] = list(requests)
        self.operations: list[Operation] = []
        if not self.requests:
            raise ValueError("wait_any needs at least one request")
        waiters: dict[object, None] = {}
        for request in self.requests:
            if not isinstance(request, kind):
                raise TypeError(
                    "wait_any takes requests, all from blocking or all from async clients"
                )
            self.operations.append(request._operation)
            waiters[request._waiter] = None
        self.waiters: list[Any] = list(waiters)

    def first_done(self) -> Holder:
        first = None
        for request in self.requests:
            finished = request._operation.finished
            if finished and (first is None or finished < first._operation.finished):
                first = request
        if first is None:
            text = f"waited {self.seconds:g} s for any of {len(self.requests)} requests"
            raise errors.Timeout(text)
        waiter: BaseWaiter = first._waiter
        waiter.guard.look_for_signals()
        waiter._test(first._operation)
        return first


Shown = list[tuple[Any, list[Operation]]]  # by waiter


def show(waiters: list[Any], operations: list[Operation], shown: Shown) -> None:
    """From outside their engines: has the daemons told of a long wait."""
    for waiter in waiters:
        shown.append((waiter, waiter.within(waiter.engine.board.show, operations)))


def hide(shown: Shown) -> None:
    for waiter, parts in shown:
        waiter.soon(waiter.engine.board.hide, parts)


def _with_ranks(text: str, ranks: dict[str, int]) -> str:
    def spell(found: re.Match[str]) -> str:
        return f"rank {ranks[found[0]]} ({found[0]})" if found[0] in ranks else found[0]

    return _ADDRESS.sub(spell, text).replace("the client rank ", "rank ")


def _timed_out(operation: Operation, seconds: float) -> errors.Timeout:
    timeout = errors.Timeout(f"waited {seconds:g} s for {operation.awaited()}{operation.instead()}")
    if (missing := operation.missing()) is not None:
        timeout.missing = missing
    return timeout
