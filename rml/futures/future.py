"""A standard future that is cheaper to make and to finish.

Its `threading.Condition` is ten objects for the garbage collector, and Python code at each use:
much of what a short task costs. Few futures are ever waited on, and the rest get by on a lock.
"""

import _thread
import threading
from concurrent.futures import Future
from typing import Any


class _LazyCondition(_thread.RLock):  # type: ignore[misc]  # Python lets it have subclasses
    _condition: threading.Condition | None = None

    def wait(self, timeout: float | None = None) -> bool:
        self._condition = self._condition or threading.Condition(self)
        return self._condition.wait(timeout)

    def notify_all(self) -> None:
        if self._condition:
            self._condition.notify_all()


class LightFuture(Future[Any]):
    def __init__(self) -> None:
        self._state = "PENDING"
        self._result = self._exception = None
        self._condition = _LazyCondition()  # type: ignore[assignment]
        self._waiters = []
        self._done_callbacks: list[Any] = []
