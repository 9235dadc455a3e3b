"""Work on many things at once, done a slice at a time so that mail moves in between."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from rml import limits
from rml.protocol.timers import Alarm, Timers

Thing = TypeVar("Thing")

_NEXT_TURN = 1e-6


class Chores:
    """They are done in the order in which they came, and at once unless a slice is used up."""

    def __init__(self, timers: Timers) -> None:
        self._waiting: deque[Iterator[Callable[[], object]]] = deque()
        self._left = limits.CHORES_A_TURN
        self._working = False
        self._next = Alarm(timers, self._next_turn)

    def add(self, action: Callable[[Thing], object], things: Iterable[Thing]) -> None:
        if things := list(things):
            self._waiting.append(partial(action, thing) for thing in things)
            self._work()

    def _next_turn(self) -> None:
        self._left = limits.CHORES_A_TURN
        if self._waiting:
            self._work()

    def _work(self) -> None:
        if self._working:
            return
        self._working = True
        self._next.within(_NEXT_TURN)
        try:
            while self._waiting and self._left:
                if chore := next(self._waiting[0], None):
                    self._left -= 1
                    chore()
                else:
                    self._waiting.popleft()
        finally:
            self._working = False
