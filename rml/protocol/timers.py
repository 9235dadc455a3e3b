"""Time, as the protocol sees it: whoever drives the protocol says what time it is."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import inf


class Timers:
    def __init__(self, now: float) -> None:
        self.now = now
        self.deadline = inf  # `run` has nothing to do before this
        self._heap: list[tuple[float, int, Alarm]] = []
        self._order = 0

    def add(self, alarm: "Alarm") -> None:
        self._order += 1
        heappush(self._heap, (alarm.due, self._order, alarm))
        self.deadline = self._heap[0][0]

    def soon(self, action: Callable[[], None]) -> None:
        """Runs `action` from the top, where nothing else is half done."""
        Alarm(self, action).within(0)

    def run(self, now: float) -> None:
        self.now = now
        heap = self._heap
        while heap:
            due, _, alarm = heap[0]
            if now < due == alarm.due:
                break
            heappop(heap)
            if due == alarm.due:
                alarm.due = inf
                alarm.action()
        self.deadline = heap[0][0] if heap else inf


class Alarm:
    def __init__(self, timers: Timers, action: Callable[[], None]) -> None:
        self._timers = timers
        self.action = action
        self.due = inf

    def within(self, seconds: float) -> None:
        """Goes off in `seconds`, unless it is set for sooner."""
        due = self._timers.now + seconds
        if due < self.due:
            self.due = due
            self._timers.add(self)

    def cancel(self) -> None:
        """For good: the heap may hold the alarm for a while yet, but not its owner."""
        self.due = inf
        self.action = nothing


def nothing() -> None:
    """For where a callback is wanted and there is nothing to do."""
