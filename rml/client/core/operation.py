"""Something that a client has begun. The faces wait for operations; operations never wait."""

from collections import deque
from collections.abc import Callable, Generator
from itertools import count
from typing import Any, Generic, TypeVar

from rml import errors
from rml.client.core.guard import Guard
from rml.client.core.state import BROKEN, Change, Life

T = TypeVar("T")

_order = count(1)


class Agenda:
    """One client's unfinished operations, and what is to be run before its call returns."""

    def __init__(self, life: Life) -> None:
        self.guard = Guard()
        self.pending: dict[Operation[Any], None] = {}
        self.callbacks: deque[Callable[[], None]] = deque()
        self.concluded = False  # an operation has finished since the waiter last cleared this
        self.open_requests = 0  # isends and iputs
        self.being_told: set[BaseException] = set()  # failures that a flush is about to raise
        self._life = life

    def whole(self, work: Callable[..., T], *arguments: Any) -> T:
        """Half of `work` could damage or repeat mail, so if it is cut short the client ends."""
        try:
            return self.guard.undisturbed(work, *arguments)
        except BaseException as error:
            text = f"{type(error).__name__} cut a step of this client short; connect again"
            self._life.move(Change.CUT_SHORT, text)
            for operation in list(self.pending):
                operation.drop(errors.Closed(text))
            raise

    def run_callbacks(self) -> None:
        while self.callbacks and self._life.state is not BROKEN:
            self.whole(self._run_next_callback)

    def _run_next_callback(self) -> None:
        self.callbacks.popleft()()


class Operation(Generic[T]):
    what = "the daemon to answer"  # for the text of a time-out
    finished = 0  # its place in the order of finishing, once it has
    transferred = 0
    moved = False  # a stream has, since it began
    held = False  # by a request of the user's, and not by a call that is waiting for it
    flushed = False  # `close` lets it finish, if it is held
    error: BaseException | None = None
    _result: T

    def __init__(self, agenda: Agenda) -> None:
        self.agenda = agenda
        self.callbacks: list[Callable[[], None]] = []
        agenda.pending[self] = None

    @property
    def streaming(self) -> bool:
        """It runs past its time for as long as its message keeps coming."""
        return False

    def hold(self) -> None:
        self.agenda.open_requests += self.flushed and not self.finished
        self.held = True

    def awaited(self) -> str:
        return self.what

    def finish(self, result: T) -> None:
        if not self.finished:
            self._result = result
            self._conclude()

    def fail(self, error: BaseException) -> None:
        if not self.finished:
            self.error = error
            self._conclude()

    def drop(self, error: BaseException) -> None:
        """As `fail`, without a subclass's tidying: its state may be only half made."""
        if not self.finished:
            self.error = error
        Operation._conclude(self)

    def _conclude(self) -> None:
        self.finished = next(_order)
        agenda = self.agenda
        del agenda.pending[self]
        agenda.open_requests -= self.flushed and self.held
        agenda.concluded = True
        agenda.callbacks += self.callbacks
        self.callbacks.clear()

    def collect(self) -> T:
        """Hands the outcome to the caller."""
        if self.error is not None:
            raise self.error
        return self._result

    def dropped(self) -> None:
        """Its request is gone. Any thread may call this, at any moment."""

    def noticed(self) -> None:
        """The caller knows that it is done."""

    def withdraw(self) -> bool:
        """Undoes what has been begun. False if it is too late for that."""
        return True

    def cancel(self, error: BaseException | None = None) -> bool:
        return not self.finished and self.agenda.guard.undisturbed(self._cancel, error)

    def _cancel(self, error: BaseException | None) -> bool:
        if self.finished or not self.withdraw():
            return False
        self.fail(error or errors.Cancelled("the request was cancelled"))
        return True

    def abandon(self, error: BaseException) -> None:
        """The call that waited for it has timed out or been interrupted."""
        if not self.cancel(error):
            self.fail(error)

    def worth_an_echo(self, round_: int) -> bool:
        """Time is up. Whether the daemon's prompt answer might still finish this."""
        return not round_


Steps = Generator[Operation[Any], None, T]


class Task(Operation[T]):
    """Runs a generator, which is resumed when the operation that it yielded has finished."""

    def __init__(self, agenda: Agenda, steps: Steps[T], what: str) -> None:
        super().__init__(agenda)
        self.what = what
        self._steps = steps
        agenda.whole(self._resume)

    def _resume(self) -> None:
        if self.finished:
            return
        try:
            while (awaited := next(self._steps)).finished:
                pass
        except StopIteration as end:
            self.finish(end.value)
        except Exception as error:
            if self.finished:  # a signal handler's, over which the client has ended
                raise
            self.fail(error)
        else:
            awaited.callbacks.append(self._resume)

    def withdraw(self) -> bool:
        self._steps.close()
        return True


def outcome(operation: Operation[T]) -> Steps[T]:
    """Within a task: waits for `operation`, which is cancelled with the task."""
    try:
        yield operation
    finally:
        operation.cancel()
    return operation.collect()
