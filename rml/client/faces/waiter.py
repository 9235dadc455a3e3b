"""What waiting is for threads and tasks alike, and above all what happens when the time is up."""

import copy
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, TypeVar

from rml import errors, limits
from rml.client.core.attachment import Attachment
from rml.client.core.operation import Operation
from rml.client.engine import Engine
from rml.client.mail.events import NextEvent
from rml.client.mail.lane import Receive
from rml.formats.notes import Command
from rml.ipc.segment import MORE

T = TypeVar("T")


class BaseWaiter:
    """It drives one engine, and owns that engine's socket."""

    def __init__(self, attached: Attachment) -> None:
        self.socket = attached.connection
        self.engine = Engine(attached.session())

    def within(self, action: Callable[..., T], *given: Any) -> T:
        """Runs `action` with the engine to itself."""
        raise NotImplementedError

    def close_socket(self) -> None:
        """The engine has hung up."""
        raise NotImplementedError

    def forked(self) -> None:
        self.engine.forked()
        self.socket.close()

    def hold(self, start: Callable[..., Operation[T]], given: tuple[Any, ...]) -> Operation[T]:
        """Begins an operation that a request will hold."""
        operation = self.engine.begin(start, given)
        operation.hold()
        return operation

    def last_chances(self, operation: Operation[Any]) -> Iterator[Operation[Any]]:
        """Once time is up: what to wait for, each for limits.GRACE, as long as that may help."""
        yield from self._queries(operation)
        patience = limits.STREAM_PATIENCE if operation.moved else 1
        while operation.streaming and patience:
            before = operation.transferred
            yield operation
            patience = limits.STREAM_PATIENCE if operation.transferred > before else patience - 1

    def _queries(self, operation: Operation[Any]) -> Iterator[Operation[None]]:
        for round_ in count():
            if operation.finished or not (query := self._query(operation, round_)):
                return
            before = None
            while not (query.finished or operation.finished):
                # These change while the daemon is feeding us mail or taking ours.
                if before == (before := (self.engine.port.number, self.engine.sender.written)):
                    return
                yield query

    def _query(self, operation: Operation[Any], round_: int) -> Operation[None] | None:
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
            behind = session.words[MORE] or session.paused
            if behind or engine.events.watches.unanswered or operation.postponed:
                return session.ask(Command.ECHO, True)
        engine.advance()  # the daemon may have caught up since the last look
        return None


def timed_out(operation: Operation[Any], seconds: float) -> errors.Timeout:
    return errors.Timeout(f"waited {seconds:g} s for {operation.awaited()}")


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
