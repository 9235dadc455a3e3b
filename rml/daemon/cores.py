"""Which core the daemon runs on, where they are too few.

To the scheduler, polling looks like work. So it may leave the daemon to share a core with a
stranger, while a client spends another on waiting for it. The daemon then moves to that one, where
it also finds the client's bytes in the cache.
"""

import ctypes
import logging
import os
import resource
import time
from collections.abc import Callable, Collection
from math import inf
from typing import NamedTuple

from rml.daemon.spinner import Source
from rml.limits import OWN_CORE

log = logging.getLogger(__name__)

AGAIN = 0.025  # seconds within which it must be short twice. Once, the scheduler may mend itself
MOST_SOURCES = 64  # a crowd is on every core, and slow to ask
_EVERY_CORE = range(8192)  # that Linux can have

_own_core = ctypes.CDLL(None).sched_getcpu


class Usage(NamedTuple):
    core: int
    seconds: float
    displaced: int  # times, by another process. What a hypervisor takes is no reason to move


def own_usage() -> Usage:
    displaced = resource.getrusage(resource.RUSAGE_THREAD).ru_nivcsw
    return Usage(_own_core(), time.thread_time(), displaced)


def move_to(cores: set[int]) -> None:
    """Only to one that this thread may use, and without being bound to it."""
    allowed = os.sched_getaffinity(0)
    if not cores & allowed:
        return
    os.sched_setaffinity(0, cores & allowed)
    # The kernel keeps to a mask even once the cpuset has grown, so ask for one only if need be.
    os.sched_setaffinity(0, _EVERY_CORE)
    if os.sched_getaffinity(0) != allowed:
        os.sched_setaffinity(0, allowed)


class CoreChoice:
    def __init__(
        self, usage: Callable[[], Usage] = own_usage, move: Callable[[set[int]], None] = move_to
    ) -> None:
        self._usage, self._move = usage, move
        self._then = 0.0
        self._used: Usage | None = None  # it is not asked between sleeps, which it would slow down
        self._short_at = -inf
        self._refused = False

    def review(self, now: float, awake: bool, sources: Collection[Source]) -> None:
        """`awake` if the daemon has wanted a core ever since the last time."""
        then, before = self._then, self._used
        self._then, self._used = now, (used := self._usage() if awake else None)
        if used is None or before is None:
            return
        short = used.seconds - before.seconds < OWN_CORE * (now - then)
        if not (short and used.displaced > before.displaced):
            return
        if self._refused or len(sources) > MOST_SOURCES:
            return
        polls = [poll for source in sources if source.polls_on and (poll := source.polls_on())]
        offered = {core for core, offers in polls if offers}
        earlier, self._short_at = self._short_at, -inf
        if any(core == used.core for core, _ in polls):
            return
        if not offered or now - earlier > AGAIN:
            self._short_at = now
            return
        try:
            self._move(offered)
        except OSError as error:
            log.info("the daemon may not change its core, and stays where it is put: %s", error)
            self._refused = True
