"""Ending a command on a signal, but not in the middle of a message."""

import contextlib
import signal
import sys
from collections.abc import Iterator

from rml import limits


class Stop:
    """Turns the signals that ask for an end into exceptions, so that the output is tidied."""

    def __init__(self) -> None:
        self._postponed = False
        self._signal = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle)
        signal.signal(signal.SIGALRM, self._exit)

    @contextlib.contextmanager
    def postponed(self) -> Iterator[None]:
        self._postponed = True
        try:
            yield
        finally:
            self._postponed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
        if self._signal:
            self._exit()

    def _handle(self, number: int, _: object) -> None:
        first, self._signal = not self._signal, number
        if not self._postponed:
            self._exit()
        elif first:
            signal.setitimer(signal.ITIMER_REAL, limits.MESSAGE_GRACE)

    def _exit(self, *_: object) -> None:
        sys.exit(128 + (self._signal or signal.SIGALRM))
