"""Signals, through the stages of a process's life. Any number of them may come, at any moment."""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NoReturn

STOPPING = (signal.SIGINT, signal.SIGTERM)

_libc_signal = ctypes.CDLL(None).signal
_libc_signal.argtypes = (ctypes.c_int, ctypes.c_void_p)

_exits: list[SystemExit] = []  # the one that a signal has raised, if any has


def exit_at_once(
    numbers: Sequence[int] = STOPPING, status: Callable[[int], int] = lambda number: 0
) -> None:
    """While it starts there is nothing to drain, so a signal unwinds whatever is waiting."""

    def unwind(number: int) -> NoReturn:
        _exits.append(SystemExit(status(number)))
        raise _exits[0]

    def on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        # The signal landed in a finalizer, from which no exception gets out.
        stop = unraisable.exc_value
        if isinstance(stop, SystemExit) and isinstance(stop.code, int):
            os._exit(stop.code)
        sys.__unraisablehook__(unraisable)

    sys.unraisablehook = on_unraisable
    on_first(unwind, numbers)


@contextlib.contextmanager
def exit_upheld() -> Iterator[None]:
    """The code that a signal interrupts, an import above all, may wrap its exit or swallow it."""
    try:
        yield
    finally:
        _resume_exit()


def hold(numbers: Sequence[int] = STOPPING) -> list[int]:
    """While trio starts and ends, no exception may come out of nowhere. A list gets the signal."""
    held: list[int] = []
    on_first(held.append, numbers)
    return held


def on_first(action: Callable[[int], object], numbers: Sequence[int] = STOPPING) -> None:
    """Acts on one signal and drops the rest: handlers nest, so a flood would fill the stack."""
    _resume_exit()
    arrivals = itertools.count()

    def handler(number: int, frame: FrameType | None) -> None:
        _drop(numbers)
        if next(arrivals) == 0:
            action(number)

    for number in numbers:
        signal.signal(number, handler)


def ignore(numbers: Sequence[int] = STOPPING) -> None:
    """Python drops its handlers as it exits, and a late signal must not change the status."""
    _drop(numbers)
    for number in numbers:
        signal.signal(number, signal.SIG_IGN)


@contextlib.contextmanager
def ignored_afterwards(numbers: Sequence[int] = STOPPING) -> Iterator[None]:
    """Goes around trio's main task.

    trio closes its wake-up socket while signals still write to it, which prints a traceback.
    """
    try:
        yield
    finally:
        ignore(numbers)


def _resume_exit() -> None:
    if _exits:
        raise _exits[0]


def _drop(numbers: Sequence[int]) -> None:
    # Behind Python's back: it complains of a signal that was under way when its handler went.
    for number in numbers:
        _libc_signal(number, signal.SIG_IGN.value)
