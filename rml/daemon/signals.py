"""SIGTERM and SIGINT, through the three stages of a daemon's life."""

import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

STOPPING = (signal.SIGINT, signal.SIGTERM)


def exit_at_once() -> None:
    """While it starts there is nothing to drain, so a signal unwinds whatever is waiting."""

    def unwind(number: int, frame: FrameType | None) -> NoReturn:
        hold()  # not ignore(): Python complains if the other signal is already pending
        raise SystemExit(0)

    def on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        # The signal landed in a finalizer, from which no exception gets out.
        if unraisable.exc_type is SystemExit:
            os._exit(0)
        sys.__unraisablehook__(unraisable)

    sys.unraisablehook = on_unraisable
    _handle(unwind)


def hold() -> list[int]:
    """While it runs, no exception may come out of nowhere. Signals go to the list instead."""
    held: list[int] = []
    _handle(lambda number, frame: held.append(number))
    return held


def ignore() -> None:
    """Python drops its handlers as it exits, and a late signal must not change the status."""
    _handle(signal.SIG_IGN)


def _handle(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    for number in STOPPING:
        signal.signal(number, handler)
