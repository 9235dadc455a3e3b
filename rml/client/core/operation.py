# cython: nonecheck=False, overflowcheck=False
"""Something that a client has begun. The faces wait for operations; operations never wait."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from rml import errors
from rml.client.core.guard import Guard
from rml.client.core.state import BROKEN, Change, Life

T = TypeVar("T")
Subject = tuple[str, int | None, str | None]  # of a wait: the call, its tag, and whom it needs

_finishes = 0


class Agenda:
    """One client's unfinished operations, and what is to be run before its call returns."""

    def __init__(self, life: Life) -> None:
        self.guard = Guard()
        self.life = life
        self.callbacks: list[Callable[[], object]] = []
        self.unfinished = 0
        self.open_requests = 0  # isends and iputs
        self.untold = 0  # failures that no call has raised yet
        self.being_told: set[BaseException] = set()  # failures that a flush is about to raise
        self.ranks: dict[str, int] = {}  # of a job's copies, by address, for the texts of errors
        self._latest: Operation | None = None

    def pending(self) -> "list[Operation]":
        """The latest first."""
        pending, operation = [], self._latest
        while operation is not None:
            pending.append(operation)
            operation = operation._earlier
        return pending

    def whole(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            return work(*arguments)
        except BaseException as error:
            self.cut_short(type(error).__name__)
            raise

    def cut_short(self, cause: str) -> None:
        """Half of a step could damage or repeat mail, so the client ends."""
        text = f"{cause} cut a step of this client short; connect again"
        self.life.move(Change.CUT_SHORT, text)
        for operation in self.pending():
            operation.drop(errors.Closed(text))

    def run_callbacks(self) -> None:
        while self.callbacks and self.life.state is not BROKEN:
            due, self.callbacks = self.callbacks, []
            for index, callback in enumerate(due):
                try:
                    callback()
                except BaseException as error:
                    self.callbacks[:0] = due[index + 1 :]
                    self.cut_short(type(error).__name__)
                    raise


class Operation:
    what = "the daemon to answer"  # for the text of a time-out

    agenda: Agenda
    finished: int  # its place in the order of finishing, once it has
    transferred: int
    moved: bool  # a stream has, since it began
    polled_in_vain: bool  # its caller has had its hot window, before it began
    held: bool  # by a request of the user's, and not by a call that is waiting for it
    flushed: bool  # `close` lets it finish, if it is held
    returnable: bool  # `abandon` can put its result back
    error: BaseException | None
    result: Any
    _callbacks: list[Callable[[], object]] | None
    _listed: bool
    _earlier: "Operation | None"
    _later: "Operation | None"

    def __init__(self, agenda: Agenda) -> None:
        self.agenda = agenda
        self.enlist()

    def enlist(self) -> None:
        """Among the unfinished. One that is done at once can do without."""
        if self._listed:
            return
        self._listed, self._earlier = True, self.agenda._latest
        if self._earlier is not None:
            self._earlier._later = self
        self.agenda._latest = self
        self.agenda.unfinished += 1

    def settle(self) -> None:
        """It has its result or its error."""
        global _finishes
        _finishes += 1
        self.finished = _finishes
        if self._listed:
            self._strike()

    def _strike(self) -> None:
        agenda, earlier, later = self.agenda, self._earlier, self._later
        if later is None:
            agenda._latest = earlier
        else:
            later._earlier, self._later = earlier, None
        if earlier is not None:
            earlier._later, self._earlier = later, None
        self._listed = False
        agenda.unfinished -= 1
        if self.flushed and self.held:
            agenda.open_requests -= 1
        if self._callbacks is not None:
            agenda.callbacks.extend(self._callbacks)
            self._callbacks = None

    def outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result

    def set_held(self) -> None:
        if self.flushed and not self.finished:
            self.agenda.open_requests += 1
        self.held = True

    def when_done(self, callback: Callable[[], object]) -> None:
        """For one that is unfinished."""
        if self._callbacks is None:
            self._callbacks = []
        self._callbacks.append(callback)

    def forget_callback(self, callback: Callable[[], object]) -> None:
        if self._callbacks is not None:
            self._callbacks.remove(callback)

    def finish(self, result: Any) -> None:
        if not self.finished:
            self.result = result
            self._conclude()

    def drop(self, error: BaseException) -> None:
        """As `fail`, without a subclass's tidying: its state may be only half made."""
        if not self.finished:
            self.error = error
            self.settle()

    def cancel(self, error: BaseException | None = None) -> bool:
        if self.finished or not self.withdraw():
            return False
        self.fail(error or errors.Cancelled("the request was cancelled"))
        return True

    # What kinds of operations differ in.

    @property
    def under_way(self) -> bool:
        """It runs past its time for as long as it keeps moving."""
        return False

    def hold(self) -> None:
        self.set_held()

    def awaited(self) -> str:
        return self.what

    def instead(self) -> str:
        """What a time-out adds to that."""
        return ""

    def subject(self) -> Subject:
        return "wait", None, None

    def parts(self) -> "list[Operation]":
        """What a wait for it is a wait for."""
        return [self]

    def fail(self, error: BaseException) -> None:
        if not self.finished:
            self.error = error
            self._conclude()

    def _conclude(self) -> None:
        self.settle()

    def collect(self) -> Any:
        """Hands the outcome to the caller."""
        return self.outcome()

    def dropped(self) -> None:
        """Its request is gone. Any thread may call this, at any moment."""

    def noticed(self) -> None:
        """The caller knows that it is done."""

    def withdraw(self) -> bool:
        """Undoes what has been begun. False if it is too late for that."""
        return True

    def abandon(self, error: BaseException) -> None:
        """The call that waited for it has timed out or been interrupted."""
        if not self.cancel(error):
            self.fail(error)

    def missing(self) -> list[int] | None:
        """For a time-out."""
        return None

    def last_query(self, round_: int, seconds: float) -> "Operation | None":
        """Time is up, after so long. What to ask the daemon in place of an echo."""
        return None

    def worth_an_echo(self, round_: int) -> bool:
        """Time is up. Whether the daemon's prompt answer might still finish this."""
        return not round_


Steps = Generator[Operation, None, T]


class Task(Operation):
    """Runs a generator, which is resumed when the operation that it yielded has finished."""

    def __init__(self, agenda: Agenda, steps: Steps[Any], what: str) -> None:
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
            if self.finished:  # the client has ended over it
                raise
            self.fail(error)
        else:
            awaited.when_done(self._resume)

    def withdraw(self) -> bool:
        self._steps.close()
        return True


def outcome(operation: Operation) -> Steps[Any]:
    """Within a task: waits for `operation`, which is cancelled with the task."""
    try:
        yield operation
    finally:
        operation.cancel()
    return operation.collect()


def unattached(error: BaseException) -> BaseException:
    """A copy that has no traceback, made without the bytecode of a constructor."""
    copy = type(error).__new__(type(error))
    copy.args = error.args
    vars(copy).update(vars(error))
    return copy
