"""Which task goes to which worker. It all happens in one thread, which runs no code of a user's.

A worker has one batch of ours at a time. That is a single task, unless the last ones have proved
short. A batch that takes longer than it should is recalled, but for what has started.

A single task may lie behind another executor's. It keeps that place in the worker's queue, which is
what shares the worker fairly, until another worker has finished a task of ours or says it is idle.
"""

import contextlib
import math
import time
from functools import partial
from typing import Any

import rml
from rml.futures import protocol
from rml.futures.backlog import Backlog
from rml.futures.batch import Batch
from rml.futures.pickling import Pickled
from rml.futures.roster import Awaited, Roster, Seat
from rml.limits import BATCH_BYTES, BATCH_TASKS, BATCHED_TASKS, FAREWELL, MIB, RECALLS

_BATCH_TIME = 0.002  # seconds of work that a batch should hold
_PATIENCE = 0.01  # seconds for a batch to end, or for a single task to start
_SLOW_LINK = 100 * MIB  # bytes a second, by which a large task gets longer


class Dispatcher:
    def __init__(
        self, client: rml.Client, service: str, initializer: Pickled | None, retries: int
    ) -> None:
        self._client, self._retries = client, retries
        self.backlog = Backlog(self._wake)
        self._mail = client.irecv()
        self._awaited: Awaited = {self._mail: self._on_mail}
        self._leaving = False
        self._roster = Roster(client, service, initializer, self._awaited)
        self._batches: dict[str, Batch] = {}  # by worker
        self._due: dict[Batch, float] = {}
        self._stalled: dict[Batch, None] = {}  # single tasks that are overdue, oldest first
        self._wanted_back: dict[Batch, None] = {}
        self._batch_size = 1
        self._batched = self._recalls = 0

    def run(self) -> None:
        """Until the backlog is closed, and all of it is done."""
        while True:
            self._plan()
            if self.backlog.finished():
                self._leave()
                return
            due = min([self._roster.due, *self._due.values()])
            timeout = None if due == math.inf else max(due - time.monotonic(), 0)
            try:
                request = rml.wait_any(self._awaited, timeout)
            except rml.Timeout:
                continue
            self._awaited.pop(request)(request)

    def _wake(self) -> None:
        if not self._leaving:
            with contextlib.suppress(rml.Error):  # then it has ended, or is about to
                self._client.send(self._client.address, 0, b"")

    def _leave(self) -> None:
        """With no mail left, of whose loss the daemon would warn. No task depends on this."""
        self._leaving = True
        with contextlib.suppress(rml.Error):
            self._client.flush(self._client.address, FAREWELL)
            if not self._mail.cancel():
                self._mail.wait(0)
            self._client.purge(self._client.name, timeout=FAREWELL)
            self._client.close(FAREWELL)

    def _plan(self) -> None:
        now = time.monotonic()
        if now >= self._roster.due:
            self._roster.greet_the_rest()
        for batch in [batch for batch, due in self._due.items() if now >= due]:
            del self._due[batch]
            (self._stalled if batch.alone else self._wanted_back)[batch] = None
            self._collect(batch)  # it may be this thread that is late
        for address in self.backlog.wanted_back():
            self._wanted_back[self._batches[address]] = None
        while self._wanted_back and self._recalls < RECALLS:
            self._recall(self._wanted_back.popitem()[0])
        while self._roster.free and self._feed(next(reversed(self._roster.free))):
            pass
        if self._stalled:
            for seat in self._roster.free:
                self._knock(seat)

    # Handing out.

    def _feed(self, seat: Seat) -> bool:
        most, seats = min(self._batch_size, BATCHED_TASKS - self._batched), len(self._roster.seats)
        if not (tasks := self.backlog.take(most, BATCH_BYTES, seats, seat.address)):
            return False
        del self._roster.free[seat]
        batch = self._batches[seat.address] = Batch(self._client, seat, tasks)
        self._batched += batch.size
        # Doubled by each move, or on a slow path a task would be moved for ever.
        patience = (_PATIENCE + tasks[0]._size / _SLOW_LINK) * 2 ** tasks[0]._moves
        self._due[batch] = time.monotonic() + (patience if batch.alone else _PATIENCE)
        # The last, as it costs much more to collect answers one by one.
        self._awaited[batch.calls[-1]] = lambda _: self._collect(batch)
        return True

    def _on_mail(self, request: rml.Request[rml.Message]) -> None:
        """A worker's word that it starts a single task; or else we were only to wake."""
        message = request.wait(0)
        self._mail = self._client.irecv()
        self._awaited[self._mail] = self._on_mail
        batch = self._batches.get(message.source)
        if batch and batch.number == message.tag:
            self.backlog.begin(batch.tasks.values())
            self._stop_timing(batch)

    def _collect(self, batch: Batch) -> None:
        if batch.calls:
            self._awaited.pop(batch.calls[0], None)
            self._awaited.pop(batch.calls[-1], None)
        ended, again = batch.collect(self._retries)
        if ended:
            self.backlog.end(ended)
        if again:
            self.backlog.begin(task for task in again if task._deaths)
            self.backlog.put_back(again)
        if batch.calls:
            self._awaited[batch.calls[0]] = lambda _: self._collect(batch)
        elif not batch.recalling:  # which must not meet a later batch on the board
            self._close(batch)

    def _close(self, batch: Batch) -> None:
        del self._batches[batch.seat.address]
        self._batched -= batch.size
        self._stop_timing(batch)
        self._wanted_back.pop(batch, None)
        self._roster.release(batch.seat)
        if batch.ran:
            fitting = int(_BATCH_TIME * batch.ran / (batch.seconds or _BATCH_TIME))
            proven = max(self._batch_size, 2 * batch.ran)
            self._batch_size = max(min(fitting, proven, BATCH_TASKS), 1)
            self._move_a_stalled_task()

    def _stop_timing(self, batch: Batch) -> None:
        self._due.pop(batch, None)
        self._stalled.pop(batch, None)

    # Finding an idle worker.

    def _knock(self, seat: Seat) -> None:
        if not seat.knocking:
            seat.knocking = True
            request = self._client.icall(seat.address, [protocol.KNOCK])
            self._awaited[request] = partial(self._on_idle, seat)

    def _on_idle(self, seat: Seat, request: rml.Request[Any]) -> None:
        seat.knocking = False
        try:
            request.wait(0)
        except (rml.DeliveryError, rml.RemoteError):
            seat.lost = True
        if seat in self._roster.free:
            self._roster.release(seat)  # which makes it the next to be fed
            if not seat.lost:
                self._move_a_stalled_task()

    def _move_a_stalled_task(self) -> None:
        if self._stalled:
            batch = next(iter(self._stalled))
            del self._stalled[batch]
            self._wanted_back[batch] = None
            for task in batch.tasks.values():
                task._moves += 1

    # Taking back.

    def _recall(self, batch: Batch) -> None:
        if not batch.recalled:
            batch.recalled = batch.recalling = True
            self._recalls += 1
            self._stop_timing(batch)
            request = self._client.iput(batch.seat.key, b"\1", protocol.RECALLED[batch.number % 2])
            self._awaited[request] = partial(self._on_recalled, batch)

    def _on_recalled(self, batch: Batch, request: rml.Request[Any]) -> None:
        if request.failed:
            self._on_claimed(batch, request)
        else:
            request.wait(0)
            request = self._client.iget(batch.seat.key, protocol.CLAIMED[batch.number % 2], 1)
            self._awaited[request] = partial(self._on_claimed, batch)

    def _on_claimed(self, batch: Batch, request: rml.Request[bytes]) -> None:
        batch.recalling = False
        self._recalls -= 1
        try:
            (claimed,) = request.wait(0)
        except (rml.DeliveryError, rml.AccessDenied):
            batch.seat.lost = True  # the calls will say what became of the tasks
        else:
            if back := batch.take_back(claimed):
                self._batch_size = 1
                self.backlog.put_back(back)
            self.backlog.begin(batch.tasks.values())
        self._collect(batch)
