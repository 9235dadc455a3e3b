"""Frames that are only a header: acknowledgements, probes and answers. They need no slot."""

from collections.abc import Hashable

from rml.protocol.links.paths import Path
from rml.protocol.timers import Alarm, Timers

QUICKEST_RETRY = 0.0005  # seconds
SLOWEST_RETRY = 0.05
_LIFE = 1.0


def retry_delay(refused_for: float) -> float:
    return min(max(refused_for / 4, QUICKEST_RETRY), SLOWEST_RETRY)


class Signals:
    def __init__(self, timers: Timers) -> None:
        self.waiting: dict[Hashable, tuple[Path, bytes, float]] = {}  # refused, and since when
        self._timers = timers
        self._retry = Alarm(timers, self._try_again)

    def send(self, key: Hashable, path: Path, data: bytes) -> None:
        """Soon if not now. A later one with the same key replaces it."""
        if path.send_small(data):
            self.waiting.pop(key, None)
        else:
            self.waiting[key] = path, data, self._timers.now
            self._retry.within(QUICKEST_RETRY)

    def send_first(self, path: Path) -> None:
        """Lets those that wait go before other work on `path`, which could starve them."""
        for key, (its_path, data, _) in list(self.waiting.items()):
            if its_path is path and path.send_small(data):
                del self.waiting[key]

    def _try_again(self) -> None:
        for key, (path, data, since) in list(self.waiting.items()):
            age = self._timers.now - since
            if age > _LIFE or path.send_small(data):
                del self.waiting[key]
            else:
                self._retry.within(retry_delay(age))
