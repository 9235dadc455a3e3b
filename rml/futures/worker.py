"""A process that runs what executors send it, one task at a time. Nothing else loads their code."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import rml
from rml import limits
from rml.futures import outcomes, protocol
from rml.futures.pickling import Loader, Pickled
from rml.futures.protocol import CLAIMED, RECALLED
from rml.limits import EXECUTORS

_IDLE = 0.002  # seconds without a call, after which a worker says that it is idle


class Order(NamedTuple):
    service: str
    socket: str | None
    patience: float  # for a daemon that is not up yet
    path: list[str]


class _Guest:
    """What a worker keeps for one executor."""

    def __init__(self, region: rml.Region) -> None:
        self.region = region
        self.loader = Loader()


class Worker:
    def __init__(self, client: rml.Client) -> None:
        self._client = client
        self._guests: dict[str, _Guest] = {}
        self._knocks: dict[str, rml.Call] = {}
        self._stopping = False
        self._fence = threading.Lock()
        self._fence.acquire()

    def serve(self) -> None:
        patiently, briefly = self._client.calls(), self._client.calls(_IDLE)
        while not self._stopping:
            try:
                self._answer(next(briefly if self._knocks else patiently))
            except rml.Timeout:
                while self._knocks:
                    self._knocks.popitem()[1].reply()

    def stop(self, *_: object) -> None:
        """A signal's handler. It raises nothing, so that a call that was taken is also served."""
        if not self._stopping:
            self._stopping = True
            with contextlib.suppress(RuntimeError):  # with no thread to be had, it is killed later
                threading.Thread(target=self._wake, daemon=True).start()

    def _wake(self) -> None:
        with contextlib.suppress(rml.Error):
            self._client.call(self._client.address)

    def _answer(self, call: rml.Call) -> None:
        guest = self._guests.get(call.source)
        try:
            request = call.obj()
        except ValueError as error:
            call.fail(error)
            return
        match request:
            case [protocol.RUN, int(batch), int(place), alone, function, rest] if (
                guest and batch > 0 and 0 < place < 256
            ):
                if not self._claim(guest.region.buffer, batch % 2, place):
                    call.reply()
                    return
                if alone:
                    with contextlib.suppress(rml.DeliveryError):
                        self._client.send(call.source, batch, b"")
                _run(call, guest.loader, function, rest)
            case [protocol.KNOCK] if guest:
                self._knocks[call.source] = call
            case [protocol.GREET, protocol.DIALECT, initializer]:
                self._greet(call, initializer)
            case [protocol.GREET, str(other), *_]:
                call.fail(rml.Error(f"it has {protocol.DIALECT}, and the executor {other[:100]}"))
            case _:
                call.fail(rml.Error("this is a worker, which serves only rml.futures.Executor"))

    def _claim(self, board: memoryview, parity: int, place: int) -> bool:
        if place == 1:
            board[CLAIMED[1 - parity]] = board[RECALLED[1 - parity]] = 0
        if board[RECALLED[parity]]:
            return False
        board[CLAIMED[parity]] = place
        self._fence.release()  # so that the processor does not read before it has written
        self._fence.acquire()
        return not board[RECALLED[parity]]

    def _greet(self, call: rml.Call, initializer: Pickled | None) -> None:
        with contextlib.suppress(rml.Timeout):
            for address, kind in self._client.events(timeout=0):
                if kind != "up":
                    self._forget(address)
        self._forget(call.source)
        if len(self._guests) >= EXECUTORS:
            call.fail(rml.Error(f"it serves {EXECUTORS} executors already"))
            return
        self._client.watch(call.source)
        guest = self._guests[call.source] = _Guest(self._client.expose(protocol.BOARD_SIZE))
        answer: dict[str, object] = {"key": guest.region.key}
        try:
            if initializer:
                guest.loader.initialize(*initializer)
        except BaseException as error:
            answer = {"failure": outcomes.traceback_of(error)}
        _flush_output()
        call.reply(answer)

    def _forget(self, address: str) -> None:
        if guest := self._guests.pop(address, None):
            self._knocks.pop(address, None)
            self._client.unwatch(address)
            guest.region.close()


def _run(call: rml.Call, loader: Loader, function: bytes, rest: bytes) -> None:
    began, note = time.perf_counter(), "The worker could not unpickle the task."
    outcome: outcomes.Outcome
    try:
        task, args, kwargs = loader.load(function, rest)
        note = ""
        result = task(*args, **kwargs)
        note = "The task has run, but its result could not be pickled."
        outcome = outcomes.returned(result)
    except BaseException as error:
        if note:
            error.add_note(note)
        outcome = outcomes.raised(error)
    _flush_output()
    seconds = time.perf_counter() - began
    try:
        call.reply((seconds, outcome))
    except ValueError as error:
        error.add_note("The task has run, but what it gave is too large to send.")
        call.reply((seconds, outcomes.raised(error)))


def _flush_output() -> None:
    """So that what a task printed comes before its result, and is not lost to a kill."""
    for stream in sys.stdout, sys.stderr:
        try:  # noqa: SIM105 - contextlib.suppress would add a microsecond to every task
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass  # a task has closed it, or its reader has gone


def main() -> None:
    """Its report to the supervisor is a file: empty once it works, or else why it cannot."""
    order, report = Order(*json.loads(sys.argv[1])), Path(sys.argv[2], str(os.getpid()))
    del sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    patience = order.patience or limits.CONNECT_TIMEOUT
    try:
        with rml.connect(socket=order.socket, timeout=patience, wait=order.patience > 0) as client:
            worker = Worker(client)
            signal.signal(signal.SIGTERM, worker.stop)
            os.register_at_fork(after_in_child=_heed_sigterm)
            sys.path[:] = order.path
            client.offer(order.service)
            report.touch()
            worker.serve()
    except rml.Error as error:
        if not report.exists() or isinstance(error, rml.DaemonUnavailable):
            report.write_text(str(error), errors="replace")
            sys.exit(1)
        if not isinstance(error, rml.DeliveryError):  # of answers to executors that have gone
            raise


def _heed_sigterm() -> None:
    """For a process that a task forks, and will want to end."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
