"""The time by which the daemon judges its peers."""

from time import monotonic


class PatientClock:
    """Monotonic, but it stands still while this process is paused or starved of the processor.
    A node that wakes up therefore does not find that everyone else has been silent too long."""

    def __init__(self, peer_timeout: float) -> None:
        self.longest_sleep = min(peer_timeout / 10, 1.0)  # somebody reads it at least this often
        self._longest_step = peer_timeout / 5
        self._last = monotonic()
        self._paused = 0.0

    def now(self) -> float:
        now = monotonic()
        if now - self._last > self._longest_step:
            self._paused += now - self._last - self.longest_sleep
        self._last = now
        return now - self._paused
