"""The loop that moves mail, a turn at a time. `Pacing` tells it when to poll and when to sleep."""

import select
import time
from collections.abc import Callable
from math import inf

from rml.daemon.clock import PatientClock
from rml.daemon.cores import CoreChoice
from rml.daemon.pacing import FEW_SOURCES, GATHERING, Pacing
from rml.daemon.spinner import Source, Spinner
from rml.limits import DESCRIPTORS_A_STEP
from rml.protocol.node import Node

_EDGE = select.EPOLLIN | select.EPOLLET
_IMMINENT = 1e-5  # seconds. An alarm for the next turn must not wait out epoll's millisecond


class Loop:
    def __init__(self, node: Node, clock: PatientClock, hot_window: float) -> None:
        self.poll_interval = inf  # for endpoints that may not wake us
        self._plane = node.plane
        self._timers = node.timers
        self._clock = clock
        self._pacing = Pacing(hot_window, clock.longest_sleep)
        self._core_choice = CoreChoice()
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._edges: dict[int, Source] = {}  # the endpoints' descriptors
        self._muted: set[int] = set()
        self._spinner = Spinner(self._epoll.fileno(), self.look_at_descriptors)
        self._hot: dict[Source, None] = {}
        self._hot_changed = True
        self._more_came: Callable[[], object] | None = None

    def add(self, fd: int, handler: Callable[[], None]) -> None:
        self._epoll.register(fd, select.EPOLLIN)
        self._handlers[fd] = handler

    def add_edge(self, fd: int, endpoint: Source, poll: Callable[[], bool]) -> None:
        """The descriptor of a completion queue, which may stay readable for good."""

        def woken() -> None:
            doubted, endpoint.just_cooled = endpoint.just_cooled, False
            if doubted and endpoint.arm():  # listening again makes an edge of its own
                return
            self.heat(endpoint)
            if poll():
                endpoint.work()

        self._epoll.register(fd, _EDGE)
        self._edges[fd], self._handlers[fd] = endpoint, woken

    def remove(self, fd: int) -> None:
        del self._handlers[fd]
        self._edges.pop(fd, None)
        self._muted.discard(fd)
        self._epoll.unregister(fd)

    def heat(self, source: Source) -> None:
        source.active, source.just_cooled = True, False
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
        if self._timers.now >= self._pacing.gather_from:
            self._more_came = more_came

    def _let_mail_gather(self, more_came: Callable[[], object]) -> None:
        self._more_came = None
        if len(self._hot) <= FEW_SOURCES:
            time.sleep(GATHERING)
            self._pacing.gathered(self._clock.now(), bool(more_came()))

    def _take_turn(self, tend: Callable[[], None], in_bulk: Callable[[], bool]) -> bool:
        """False once it has gone cold and is ready to sleep."""
        timers, pacing = self._timers, self._pacing
        now = timers.now = self._clock.now()
        if pacing.begin_turn(now):
            self._cool()
        while True:
            if now >= timers.deadline:
                timers.run(now)
                tend()
            more = self._plane.flush()
            if self._more_came is not None:
                self._let_mail_gather(self._more_came)
            if self._hot_changed:  # this also lets go of a departed client's memory
                self._watch_hot()
            if now >= pacing.turn_ends:
                return True
            if now >= pacing.review_at:
                awake = pacing.review(now, in_bulk())
                if awake:
                    self._listen(False)
                self._core_choice.review(now, awake, self._hot)
            # Arming looks at every source too, so while resting there is no need to look first.
            if more or not (pacing.slept and self._spinner.resting() and self._may_sleep(now)):
                limit = 0.0 if more else pacing.poll_limit(now, timers.deadline)
                ready = self._poll(pacing.poll_time(now), limit)
                now = timers.now = self._clock.now()
                if ready or more:
                    pacing.worked_at = now
                    while (source := self._spinner.next_ready()) is not None:
                        source.active = True
                        source.work()
                    continue
                polling = pacing.poll_time(now) > 0 and not self._spinner.resting()
                if polling or now >= pacing.turn_ends or not self._may_sleep(now):
                    continue
            nap = pacing.nap_time(timers.now, timers.deadline, self.poll_interval)
            if nap is None:
                return False
            if self._handle_descriptors(nap):
                pacing.woken(timers.now)
            now = timers.now

    def _poll(self, window: float, limit: float) -> bool:
        """In a stream of large frames, yielding before each would cost two switches for nothing."""
        return (self._plane.in_bulk and self._spinner.look()) or self._spinner.wait(window, limit)

    def look_at_descriptors(self) -> None:
        self._handle_descriptors(0)

    def _handle_descriptors(self, timeout: float) -> bool:
        events = self._epoll.poll(timeout, DESCRIPTORS_A_STEP)
        if timeout:
            self._timers.now = self._clock.now()
        for fd, _ in events:
            self._pacing.worked_at = self._timers.now
            if handler := self._handlers.get(fd):
                handler()
        return bool(events)

    def _may_sleep(self, now: float) -> bool:
        """If so, every source has been asked to wake us."""
        if self._timers.deadline - now < _IMMINENT:
            return False
        if self._muted:
            self._listen(True)
        for source in self._hot:  # noqa: SIM110 - a C method can have no generator
            if not source.arm():
                return False
        return True

    def _listen(self, listen: bool) -> None:
        """An endpoint that is being polled has no need to be announced by its descriptor too."""
        hot = set() if listen else {fd for fd, source in self._edges.items() if source in self._hot}
        for fd in hot ^ self._muted:
            self._epoll.modify(fd, 0 if fd in hot else _EDGE)
        self._muted = hot

    def _cool(self) -> None:
        if any(not self._edges[fd].active for fd in self._muted):
            self._listen(True)
        for source in list(self._hot):
            if not (source.active or source.always_hot) and source.arm():
                self.drop(source)
                source.just_cooled = True
            source.active = False

    def _watch_hot(self) -> None:
        self._hot_changed = False
        self._spinner.watch(self._hot)
