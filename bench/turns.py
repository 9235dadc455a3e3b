"""Contenders that run side by side and take short turns, since the machine's speed changes within
seconds. Only one runs at a time: the processes of the others are stopped, as some would spin."""

import contextlib
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

VARIABLE = "RML_BENCH_SEAT"
LONGEST_TURN = 120  # seconds. Other time-outs would count the turns of the others too
_ASKS, _ENDS = b"a", b"e"


class Seat(contextlib.ExitStack):
    """One contender's place in a round."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = str(path)
        self.groups: set[int] = set()  # of its processes
        self.left = False  # so it may start no more
        self._server = self.enter_context(socket.create_server(self.path, family=socket.AF_UNIX))
        self._server.settimeout(LONGEST_TURN)
        self._asker: socket.socket | None = None
        self.callback(self._end)

    def occupy(self, contender: Callable[[], Any]) -> Any:
        current.set(self)
        try:
            return contender()
        finally:
            if not self.left:
                _say(self.path, _ENDS).close()

    def play(self) -> bool:
        """Lets it run until it asks for its next turn. False if it has ended instead."""
        self._signal(signal.SIGCONT)
        self._hang_up()
        try:
            self._asker, _ = self._server.accept()
        except TimeoutError:
            self.close()
            return False
        if self._asker.recv(1) == _ENDS:
            return False
        self._signal(signal.SIGSTOP)
        return True

    def _end(self) -> None:
        self.left = True
        self._signal(signal.SIGKILL)
        self._hang_up()

    def _hang_up(self) -> None:
        if self._asker is not None:
            self._asker.close()

    def _signal(self, number: int) -> None:
        for group in list(self.groups):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, number)


current: ContextVar[Seat | None] = ContextVar("seat", default=None)


def side_by_side(contenders: dict[str, Callable[[], Any]]) -> dict[str, Future[Any]]:
    """Each starts in its first turn. All have ended when this returns."""
    outcomes, playing = {}, []
    with (
        tempfile.TemporaryDirectory(prefix="rml-bench-") as folder,
        ThreadPoolExecutor(len(contenders) or 1) as threads,
        contextlib.ExitStack() as seats,
    ):
        for number, (name, contender) in enumerate(contenders.items()):
            seat = seats.enter_context(Seat(Path(folder, str(number))))
            outcomes[name] = threads.submit(seat.occupy, contender)
            if seat.play():
                playing.append(seat)
        while playing:
            playing = [seat for seat in playing if seat.play()]
    return outcomes


def has_seat() -> bool:
    """In a worker."""
    return VARIABLE in os.environ


def take(count: int) -> Iterator[None]:
    """In the worker that times: so many turns."""
    for _ in range(count):
        with _say(os.environ[VARIABLE], _ASKS) as asked:
            asked.recv(1)  # which ends as the seat hangs up
        yield


def _say(path: str, word: bytes) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    connection.send(word)
    return connection
