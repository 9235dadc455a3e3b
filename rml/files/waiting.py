"""Waiting for a message to move, for as long as it does."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import rml

Progress = Callable[[int], None]  # is told the bytes moved so far

TICK = 0.1  # seconds between reports of progress


def finish(request: rml.Request[None], progress: Progress, timeout: float | None) -> None:
    see_through(request, progress, timeout)
    request.wait()


def see_through(request: rml.Request[Any], progress: Progress, timeout: float | None) -> None:
    """Waits, and leaves the result uncollected. Cancels once nothing has moved for `timeout`."""
    moved, moved_at = 0, time.monotonic()
    try:
        while True:
            with contextlib.suppress(rml.Timeout):
                rml.wait_any([request], TICK)
                return
            if request.transferred != moved:
                moved, moved_at = request.transferred, time.monotonic()
            progress(moved)
            if timeout is not None and time.monotonic() - moved_at > timeout and request.cancel():
                raise rml.Timeout(
                    f"nothing moved for {timeout:g} s, after {moved} bytes: "
                    "check that the other end is running"
                )
    except BaseException:
        request.cancel()
        raise
