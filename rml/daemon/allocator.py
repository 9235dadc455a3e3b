"""Tunes Python's collector and glibc's malloc for a process that moves large buffers."""

import ctypes
import gc
import time

from rml import limits
from rml.protocol.node import Node

_TRIM_INTERVAL = 1.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Allocator:
    def __init__(self, node: Node) -> None:
        self._flows, self._store = node.office.flows, node.mailboxes.store
        self._topics = node.topics.room
        self._libc = ctypes.CDLL(None)
        self._trimmed_at = 0.0
        self._trimmed_after = (0, 0, 0, 0)

    def tune(self) -> None:
        """Call it once started: what exists by then is never collected."""
        gc.collect()
        gc.freeze()
        gc.set_threshold(10_000, 10, 100)
        # By default glibc hands a freed batch back to the kernel, and faults it in again at once.
        if hasattr(self._libc, "mallopt"):
            self._libc.mallopt(_M_MMAP_THRESHOLD, 2 * limits.MIB)
            self._libc.mallopt(_M_TRIM_THRESHOLD, 32 * limits.MIB)

    def give_back(self) -> None:
        """Returns free memory to the system, if mail has moved since the last time."""
        store, now = self._store, time.monotonic()
        sent = self._flows.totals.messages_sent
        work = sent, store.messages_delivered, store.pool.used, self._topics.used
        if work != self._trimmed_after and now - self._trimmed_at > _TRIM_INTERVAL:
            self._trimmed_after, self._trimmed_at = work, now
            gc.collect()
            if hasattr(self._libc, "malloc_trim"):
                self._libc.malloc_trim(0)
