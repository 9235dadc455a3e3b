"""The requests of one `wait_all`.

One operation counts down each client's, so that a wait costs the same however many they are.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from rml.client.core.operation import Operation
from rml.client.faces.request import Holder


class Tally:
    def __init__(self, kind: type[Holder], requests: Iterable[Any]) -> None:
        self.requests = list(requests)
        self._operations: dict[Any, list[Operation]] = {}  # by waiter
        self._countdowns: list[_Countdown] = []
        for request in self.requests:
            if not isinstance(request, kind):
                raise TypeError(
                    "wait_all takes requests, all from blocking or all from async clients"
                )
            self._operations.setdefault(request._waiter, []).append(request._operation)

    def begin(self) -> None:
        for waiter, operations in self._operations.items():
            waiter.within(self._count, waiter, operations)

    def _count(self, waiter: Any, operations: list[Operation]) -> None:
        self._countdowns.append(_Countdown(waiter, operations))

    def end(self) -> None:
        while self._countdowns:
            countdown = self._countdowns.pop()
            countdown.waiter.soon(countdown.stop)

    def awaited(self) -> list[Holder]:
        """One request for each client that is not done; none once any has failed."""
        awaited = []
        for countdown in self._countdowns:
            if countdown.failed or countdown.error is not None:
                return []
            if not countdown.finished:
                awaited.append(_request_for(countdown.waiter, countdown))
        return awaited

    def unsuccessful(self) -> list[Any]:
        """The requests that have failed, earliest first, and then those that are unfinished."""
        failed = [each for each in self.requests if each._operation.error is not None]
        failed.sort(key=_finish_of)
        return failed + [each for each in self.requests if not each._operation.finished]

    def reword(self, late: BaseException, seconds: float) -> None:
        """The time-out of a last look at a request stands for the whole wait."""
        late.args = (late.args[0].replace("waited 0 s", f"waited {seconds:g} s"),)


class _Countdown(Operation):
    """Finishes when all of the operations have, or one has failed."""

    what = "all of many requests"

    def __init__(self, waiter: Any, operations: list[Operation]) -> None:
        super().__init__(waiter.engine.agenda)
        self.waiter = waiter
        self.failed = False
        self._left = len(operations)
        self._counted = []
        for operation in operations:
            if operation.finished:
                self._done(operation)
            else:
                self._counted.append((operation, callback := partial(self._done, operation)))
                operation.when_done(callback)

    def _done(self, operation: Operation) -> None:
        self._left -= 1
        self.failed |= operation.error is not None
        if self.failed or not self._left:
            self.finish(None)

    def parts(self) -> list[Operation]:
        return [counted[0] for counted in self._counted if not counted[0].finished]

    def abandon(self, error: BaseException) -> None:
        """A client that closes still sees its sends through."""

    def stop(self) -> None:
        self.finish(None)
        while self._counted:
            operation, callback = self._counted.pop()
            operation.forget_callback(callback)


def _request_for(waiter: Any, operation: Operation) -> Holder:
    request = Holder()
    request._waiter, request._operation = waiter, operation
    return request


def _finish_of(request: Holder) -> int:
    return request._operation.finished
