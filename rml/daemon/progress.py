"""The one task that moves mail: the loop's turns, and trio's between them."""

from collections.abc import Callable

import trio

from rml.daemon.clock import PatientClock
from rml.daemon.loop import Loop
from rml.daemon.pacing import TURN
from rml.protocol.node import Node

_STEPS_A_TURN = 8


class Progress(Loop):
    def __init__(self, node: Node, clock: PatientClock, hot_window: float) -> None:
        super().__init__(node, clock, hot_window)
        self._sleep = trio.CancelScope()

    def stir(self) -> None:
        """Another task calls this before it touches the protocol."""
        self._timers.now = self._clock.now()
        self._pacing.next_turn = TURN
        self._sleep.cancel()

    async def run(
        self, tend: Callable[[], None], in_bulk: Callable[[], bool], idle: Callable[[], None]
    ) -> None:
        """`tend` looks after the sources that are not hot, whenever an alarm has gone off."""
        timers = self._timers
        while True:
            if self._take_turn(tend, in_bulk):
                await _let_other_tasks_run()
                continue
            idle()
            seconds = self._pacing.sleep_time(timers.now, timers.deadline, self.poll_interval)
            with trio.move_on_after(seconds) as self._sleep:
                await trio.lowlevel.wait_readable(self._epoll)
            timers.now = self._clock.now()
            tend()
            self.look_at_descriptors()


async def _let_other_tasks_run() -> None:
    """A control message takes them several steps, which should not cost a turn each."""
    for _ in range(_STEPS_A_TURN):
        await trio.lowlevel.checkpoint()
        if not trio.lowlevel.current_statistics().tasks_runnable:
            return
