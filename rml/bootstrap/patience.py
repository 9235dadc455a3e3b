"""Time limits while a job starts. They stand still while it is suspended."""

import time
from collections.abc import Iterator

import psutil

_LONGEST_WAIT = 0.25  # seconds; a gap of over twice this is taken for a suspension

_leaders: list[psutil.Process] = []


def stand_still_with(pid: int) -> None:
    """For a process in a process group of its own, which runs on when the job's is stopped."""
    _leaders.append(psutil.Process(pid))


def waits(timeout: float) -> Iterator[float]:
    """How long to wait before each further look, until `timeout` is used up."""
    waited, last = 0.0, time.monotonic()
    while waited < timeout:
        suspended = any(map(_is_stopped, _leaders))
        yield _LONGEST_WAIT if suspended else min(_LONGEST_WAIT, 0.001 + waited / 20)
        before, last = last, time.monotonic()
        waited += 0 if suspended else min(last - before, 2 * _LONGEST_WAIT)


def polls(timeout: float) -> Iterator[None]:
    """At once, and then after each of the `waits`."""
    yield
    for seconds in waits(timeout):
        time.sleep(seconds)
        yield


def _is_stopped(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_STOPPED
    except psutil.NoSuchProcess:
        return False
