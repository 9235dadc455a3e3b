"""The time by which the daemon judges its peers."""

cimport cython
from posix.time cimport CLOCK_MONOTONIC

from rml.ipc._native cimport clock_ns


@cython.final
cdef class PatientClock:
    def __init__(self, double peer_timeout):
        self.longest_sleep = min(peer_timeout / 10, 1.0)
        self._longest_step = peer_timeout / 5
        self._last = clock_ns(CLOCK_MONOTONIC) * 1e-9

    cpdef double now(self) noexcept:
        cdef double now = clock_ns(CLOCK_MONOTONIC) * 1e-9
        if now - self._last > self._longest_step:
            self._paused += now - self._last - self.longest_sleep
        self._last = now
        return now - self._paused
