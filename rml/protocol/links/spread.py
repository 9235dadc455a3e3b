"""A link's large transfers, spread over several cards by how fast each drains.

A link's acknowledgements come in order, so they cannot tell which card is the slow one. Instead
each load takes a *ticket* on its rail, and a receipt comes back by the same card. It stands for
all earlier tickets too, so a lost one does no harm. Order and replay remain the link's.
"""

from collections.abc import Callable
from math import inf

from rml.fragment.fifo import Fifo
from rml.fragment.frame import SMALLEST_TAIL
from rml.protocol.links.paths import Path
from rml.protocol.timers import Timers

_TICKETS = 0xFFFF  # on the wire they run from 1 to this, and round again
_MEMORY = 7 / 8  # of its past that a rail's pace keeps, at each receipt
_TRIAL = 20  # a slow rail is tried again once it has idled for so many times a load's duration
_FIRST_PACE = 1e-12  # seconds a byte, so that a new rail is tried at once


class _Load:
    def fill(self, size: int) -> None:
        self.size = size


class Rail:
    """One card's share of a conversation."""

    def __init__(self, path: Path, timers: Timers, signal: Callable[..., None]) -> None:
        self.path = path
        self.signal = signal  # its link's
        self.up = self.failed = False  # neither, until it has first answered
        self.failed_at, self.rest = -inf, 0.0  # for so long it is not used after that
        self.heard_at = self._unloaded_at = timers.now
        self.waiting_since = inf  # for its next receipt
        self.carried = 0  # bytes
        self._timers = timers
        self._loads: Fifo[_Load] = Fifo()
        self._cleared = self._last_frame = 0  # counts of tickets
        self._queued = self._refused = 0  # bytes
        self._seconds, self._bytes = _FIRST_PACE, 1.0

    def next_ticket(self) -> int:
        return (self._cleared + self._loads.length) % _TICKETS + 1

    def load(self, size: int) -> int:
        """Gives its ticket."""
        ticket, now = self.next_ticket(), self._timers.now
        if size and not self._queued and self._idle() > _TRIAL / 2 * self._duration(size):
            self._seconds, self._bytes = self._duration(1), 1.0  # its past says little now
        load = _Load.__new__(_Load)
        load.fill(size)
        self._loads.push(load)
        self._queued += size
        self.waiting_since = min(self.waiting_since, now)
        return ticket

    def load_frame(self, size: int) -> None:
        self.load(size)
        self._last_frame = self._cleared + self._loads.length

    def refuse(self, size: int) -> None:
        """Its carrier has. Until the next receipt that counts as load, or it would stay first."""
        self._refused += size
        self.waiting_since = min(self.waiting_since, self._timers.now)

    @property
    def carries_frames(self) -> bool:
        return self._last_frame > self._cleared

    def receipt(self, ticket: int) -> None:
        now = self._timers.now
        count = (ticket - 1 - self._cleared) % _TICKETS + 1
        if count > self._loads.length:  # a later receipt has stood for it
            return
        size = self._unload(count)
        self.carried += size
        if size >= SMALLEST_TAIL:  # the time of fewer bytes is only the path's latency
            self._seconds = self._seconds * _MEMORY + max(now - self.waiting_since, 0)
            self._bytes = self._bytes * _MEMORY + size
            self._unloaded_at = now
        self.heard_at, self._refused = now, 0
        self.waiting_since = now if self._loads.length else inf
        if not self.up and now >= self.failed_at + self.rest:
            self.up, self.failed = True, False

    def _unload(self, count: int) -> int:
        size = 0
        for _ in range(count):
            load = self._loads.pop()
            size += load.size
        self._cleared += count
        self._queued -= size
        return size

    def clear(self) -> None:
        """Expects no receipt for what it has been given."""
        self._unload(self._loads.length)
        self._refused, self.waiting_since = 0, inf

    def _idle(self) -> float:
        return self._timers.now - self._unloaded_at

    def _duration(self, size: int) -> float:
        return size * self._seconds / self._bytes

    def finish(self, size: int) -> float:
        """In how many seconds that load would have arrived, less a credit for idling."""
        ahead = self._queued + self._refused
        credit = 0.0 if ahead else self._idle() / _TRIAL
        return self._duration(ahead + size) - credit


class Spread:
    def __init__(self, rails: list[Rail]) -> None:
        self.rails = rails

    def quickest(self, size: int, otherwise: Path) -> Path:
        best, soonest = otherwise, inf
        for rail in self.rails:
            if rail.up and (finish := rail.finish(size)) < soonest:
                best, soonest = rail.path, finish
        return best

    def on(self, path: Path) -> Rail | None:
        for rail in self.rails:
            if rail.path.carrier is path.carrier and path.via is None:
                return rail
        return None

    def reading_from(self, card_id: int) -> Rail | None:
        """The rail that can read what the peer has registered on that card."""
        for rail in self.rails:
            if rail.path.far_card_id == card_id and not rail.failed:
                return rail
        return None
