"""When the progress loop polls, when it sleeps, and for how long. It is told the time.

After work the loop is *hot*: it polls the sources that were active lately, and gives trio a turn
now and then. Then it is *warm*: it naps on its own epoll, which wakes faster than trio does. Only
once it is *cold* does it leave the waiting to trio.
"""

from math import inf

from rml.limits import BULK_PATIENCE

TURN = 0.005  # seconds for which trio's other tasks may be kept waiting, if they have had work
WARM = 0.1  # seconds after the last work
GATHERING = 0.00005  # a frame costs as much as hundreds of small messages, so streams gain by it
FEW_SOURCES = 4  # among more, batches gather by themselves
_TURNS_A_SLEEP = 25  # turns grow up to this part of the longest sleep
_AFTER_A_BURST = 0.002
_SLOWEST_POLLING = 0.07
_TURN, _WARM = TURN, WARM  # as C sees them


class Pacing:
    def __init__(self, hot_window: float, longest_sleep: float) -> None:
        self.worked_at = self.turn_ends = self.review_at = self.gather_from = -inf
        self.slept = True  # since the last review
        self.next_turn = _TURN
        self._hot_window = self._window = hot_window
        self._longest_sleep = longest_sleep
        self._longest_turn = max(longest_sleep / _TURNS_A_SLEEP, _TURN)
        self._latest_end = self._cooled_at = -inf

    def begin_turn(self, now: float) -> bool:
        """True if it is time to stop polling the sources that have been idle."""
        turn, self.next_turn = self.next_turn, min(2 * self.next_turn, self._longest_turn)
        self.turn_ends, self._latest_end = now + turn, now + turn + 2 * _TURN
        if cooling := now - self._cooled_at > _WARM:
            self._cooled_at = now
        return cooling

    def review(self, now: float, in_bulk: bool) -> bool:
        """Fits the polling to the traffic. True if the loop has only polled since the last time."""
        self._window = self._hot_window * (BULK_PATIENCE if in_bulk else 1)
        slept, self.slept, self.review_at = self.slept, False, now + _TURN
        return not slept

    def poll_time(self, now: float) -> float:
        """Not above zero once the loop is no longer hot."""
        return self.worked_at + self._window - now

    def poll_limit(self, now: float, deadline: float) -> float:
        """Of one poll, with its overtime."""
        return min(deadline - now, _TURN)

    def nap_time(self, now: float, deadline: float, poll_interval: float) -> float | None:
        """None once the loop is cold."""
        idle = now - self.worked_at
        if idle > _WARM:
            return None
        self.slept = True
        nap = max(self.turn_ends - now, _TURN)
        if poll_interval < nap:
            nap = min(nap, max(poll_interval, idle / 10))
        return nap if now + nap <= deadline else max(deadline - now, 0)

    def sleep_time(self, now: float, deadline: float, poll_interval: float) -> float:
        self.slept = True
        backed_off = max(poll_interval, min((now - self.worked_at) / 10, _SLOWEST_POLLING))
        return max(min(deadline - now, backed_off, self._longest_sleep), 0)

    def woken(self, now: float) -> None:
        """The answer to what ended a nap comes before trio's turn, but not for ever."""
        if now > self.turn_ends:
            self.turn_ends = min(now + _TURN / 10, self._latest_end)

    def gathered(self, now: float, more_came: bool) -> None:
        self.worked_at = now
        if not more_came:  # it was a burst, whose sender may be waiting for the answer
            self.gather_from = now + _AFTER_A_BURST
