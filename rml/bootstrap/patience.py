"""Time limits while a job starts. They stand still while it is suspended."""

import time
from collections.abc import Callable, Iterator

_LONGEST_WAIT = 0.25  # seconds; a gap of over twice this is taken for a suspension

_suspensions: list[Callable[[], bool]] = []


def stand_still_with(pid: int) -> None:
    """For a process in a process group of its own, which runs on when the job's is stopped."""
    import psutil  # a megabyte, which most daemons never need

    leader = psutil.Process(pid)

    def is_stopped() -> bool:
        try:
            return leader.status() == psutil.STATUS_STOPPED
        except psutil.NoSuchProcess:
            return False

    _suspensions.append(is_stopped)


def waits(timeout: float) -> Iterator[float]:
    """How long to wait before each further look, until `timeout` is used up."""
    waited, last = 0.0, time.monotonic()
    while waited < timeout:
        suspended = any(is_stopped() for is_stopped in _suspensions)
        yield _LONGEST_WAIT if suspended else min(_LONGEST_WAIT, 0.001 + waited / 20)
        before, last = last, time.monotonic()
        waited += 0 if suspended else min(last - before, 2 * _LONGEST_WAIT)


def polls(timeout: float) -> Iterator[None]:
    """At once, and then after each of the `waits`."""
    yield
    for seconds in waits(timeout):
        time.sleep(seconds)
        yield
