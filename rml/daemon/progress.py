"""The one task that moves mail.

After work it is *hot*: it polls the sources that were active lately, and gives trio a turn now
and then. Then it is *warm*: it sleeps on its own epoll, which wakes faster than trio
does. Only when nothing has happened for a while does it leave the waiting to trio.
"""

import select
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import trio

from rml.daemon.clock import PatientClock
from rml.ipc._native import Bell, Spinner
from rml.limits import BULK_PATIENCE
from rml.protocol.links.network import Network

TURN = 0.005  # seconds for which trio's other tasks may be kept waiting, if they have had work
_TURNS_A_SLEEP = 25  # otherwise turns grow, up to this part of the clock's longest sleep
WARM = 0.1  # seconds after the last work
_STEPS_A_TURN = 8
_GATHERING = 0.00005  # seconds
_AFTER_A_BURST = 0.002
_FEW_SOURCES = 4
_SLOWEST_POLLING = 0.07
_EDGE = select.EPOLLIN | select.EPOLLET


@dataclass(eq=False, slots=True)
class Source:
    """A client or an endpoint."""

    polled: Bell | tuple[int, int]  # what the spinner looks at
    work: Callable[[], object]
    arm: Callable[[], bool]  # asks to be woken; False if there is work already
    always_hot: bool = False  # it has no descriptor by which to wake us
    active: bool = True  # since the sources were last cooled


class Progress:
    def __init__(self, network: Network, clock: PatientClock, hot_window: float) -> None:
        self.poll_interval = inf  # for endpoints that may not wake us
        self.tend: Callable[[], None] = lambda: None  # looks after the sources that are not hot
        self.in_bulk: Callable[[], bool] = lambda: False
        self.on_idle: Callable[[], None] = lambda: None
        self._network = network
        self._timers = network.timers
        self._clock = clock
        self._hot_window = self._window = hot_window
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._edges: dict[int, Source] = {}  # the endpoints' descriptors
        self._muted: set[int] = set()
        self._spinner: Spinner[Source] = Spinner()
        self._descriptors = Source((0, 0), self._handle_descriptors, lambda: True)
        self._hot: dict[Source, None] = {}
        self._hot_changed = True
        self._worked_at = self._cooled_at = -inf
        self._more_came: Callable[[], object] | None = None
        self._gather_from = -inf
        self._turn = TURN
        self._longest_turn = max(clock.longest_sleep / _TURNS_A_SLEEP, TURN)
        self._turn_ends = self._review_at = -inf
        self._slept = True  # since the last review
        self._sleep = trio.CancelScope()

    def add(self, fd: int, handler: Callable[[], None], *, edge_of: Source | None = None) -> None:
        self._epoll.register(fd, _EDGE if edge_of else select.EPOLLIN)
        if edge_of:
            self._edges[fd] = edge_of
        self._handlers[fd] = handler

    def give_way_to(self, fd: int) -> None:
        """Another task waits on this descriptor, and should not have to wait for its turn too."""
        self._epoll.register(fd, _EDGE)
        self._handlers[fd] = self._end_turn

    def _end_turn(self) -> None:
        self._turn, self._turn_ends = TURN, -inf

    def remove(self, fd: int) -> None:
        del self._handlers[fd]
        self._edges.pop(fd, None)
        self._muted.discard(fd)
        self._epoll.unregister(fd)

    def heat(self, source: Source) -> None:
        source.active = True
        if source not in self._hot:
            self._hot[source] = None
            self._hot_changed = True

    def is_hot(self, source: Source) -> bool:
        return source in self._hot

    def drop(self, source: Source) -> None:
        self._hot.pop(source, None)
        self._hot_changed = True

    def expect_more(self, more_came: Callable[[], object]) -> None:
        """A client is writing message after message."""
        if self._timers.now >= self._gather_from:
            self._more_came = more_came

    def _let_mail_gather(self, more_came: Callable[[], object]) -> None:
        """A frame costs as much as hundreds of small messages, so a stream gains by a pause."""
        self._more_came = None
        if len(self._hot) <= _FEW_SOURCES:  # among many, batches gather by themselves
            time.sleep(_GATHERING)
            self._worked_at = self._clock.now()
            if not more_came():  # it was a burst, whose sender may be waiting for the answer
                self._gather_from = self._worked_at + _AFTER_A_BURST

    def stir(self) -> None:
        """Another task calls this before it touches the protocol."""
        self._timers.now = self._clock.now()
        self._turn = TURN
        self._sleep.cancel()

    async def run(self) -> None:
        while True:
            if self._take_turn():
                await _let_other_tasks_run()
                continue
            self.on_idle()
            self._slept = True
            with trio.move_on_after(self._sleep_time(self._clock.longest_sleep)) as self._sleep:
                await trio.lowlevel.wait_readable(self._epoll)
            self._timers.now = self._clock.now()
            self.tend()
            self._handle_descriptors()

    def _take_turn(self) -> bool:
        """False once it has gone cold and is ready to sleep."""
        timers, flush, wait = self._timers, self._network.flush, self._spinner.wait
        clock = self._clock.now
        now = timers.now = clock()
        if now - self._cooled_at > WARM:
            self._cool(now)
        turn, self._turn = self._turn, min(2 * self._turn, self._longest_turn)
        self._turn_ends = now + turn
        latest_end = now + turn + 2 * TURN
        while True:
            if now >= timers.deadline:
                timers.run(now)
                self.tend()
            more = flush()
            if self._more_came is not None:
                self._let_mail_gather(self._more_came)
            if self._hot_changed:  # this also lets go of a departed client's memory
                self._watch_hot()
            end = self._turn_ends
            if now >= end:
                return True
            if now >= self._review_at:
                self._review(now)
            # Arming looks at every source too, so while resting there is no need to look first.
            if more or not (self._slept and self._spinner.resting() and self._arm()):
                ready = wait(0.0 if more else min(self._worked_at + self._window - now, TURN))
                now = timers.now = clock()
                if ready or more:
                    self._worked_at = now
                    for source in ready:
                        source.active = True
                        source.work()
                    continue
                polling = now < self._worked_at + self._window and not self._spinner.resting()
                if polling or now >= end or now >= timers.deadline or not self._arm():
                    continue
            if now - self._worked_at > WARM:
                return False
            woken = self._handle_descriptors(self._sleep_time(max(end - now, TURN)))
            now, self._slept = timers.now, True
            if woken and now > self._turn_ends > -inf:  # its answer comes first, but not for ever
                self._turn_ends = min(now + TURN / 10, latest_end)

    def _review(self, now: float) -> None:
        """Fits the polling to the traffic."""
        self._window = self._hot_window * (BULK_PATIENCE if self.in_bulk() else 1)
        if not self._slept:
            self._listen(False)
        self._review_at, self._slept = now + TURN, False

    def _sleep_time(self, longest: float) -> float:
        now = self._timers.now
        backed_off = max(self.poll_interval, min((now - self._worked_at) / 10, _SLOWEST_POLLING))
        return max(min(self._timers.deadline - now, backed_off, longest), 0)

    def _handle_descriptors(self, timeout: float = 0) -> bool:
        events = self._epoll.poll(timeout)
        if timeout:
            self._timers.now = self._clock.now()
        for fd, _ in events:
            self._worked_at = self._timers.now
            if handler := self._handlers.get(fd):
                handler()
        return bool(events)

    def _arm(self) -> bool:
        if self._muted:
            self._listen(True)
        for source in self._hot:  # noqa: SIM110 - a generator costs more than all the rest
            if not source.arm():
                return False
        return True

    def _listen(self, listen: bool) -> None:
        """An endpoint that is being polled has no need to be announced by its descriptor too."""
        hot = set() if listen else {fd for fd, source in self._edges.items() if source in self._hot}
        for fd in hot ^ self._muted:
            self._epoll.modify(fd, 0 if fd in hot else _EDGE)
        self._muted = hot

    def _cool(self, now: float) -> None:
        self._cooled_at = now
        if any(not self._edges[fd].active for fd in self._muted):
            self._listen(True)
        for source in list(self._hot):
            if not (source.active or source.always_hot) and source.arm():
                self.drop(source)
            source.active = False

    def _watch_hot(self) -> None:
        self._hot_changed = False
        sources = [(source, source.polled) for source in self._hot]
        self._spinner.watch([*sources, (self._descriptors, self._epoll.fileno())])


async def _let_other_tasks_run() -> None:
    """Attaching a client takes them several steps, which should not cost a turn each."""
    for _ in range(_STEPS_A_TURN):
        await trio.lowlevel.checkpoint()
        if not trio.lowlevel.current_statistics().tasks_runnable:
            return
