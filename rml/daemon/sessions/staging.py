"""The pages from which a client sends. Its session has the first hold on them."""

import contextlib

from rml.fragment.codec import Span
from rml.ipc.area import Area
from rml.protocol.flows.offers import Pages, Staged
from rml.protocol.timers import Alarm, Timers

_REVIEW = 1.0  # seconds between looks at how much of it has to stay mapped


class Staging(Pages):
    def __init__(self, area: Area, timers: Timers) -> None:
        super().__init__(area.view, 1)
        self._area = area
        self._lately = self._ever = 0  # how far its pieces have reached
        self._review = Alarm(timers, self._shrink)

    def piece(self, offset: int, size: int) -> Staged:
        if offset + size > self._lately:
            self._area.reach(offset + size)
            self.memory = Span(self._area.view)
            self._lately = offset + size
            self._ever = max(self._ever, self._lately)
            self._review.within(_REVIEW)
        return Staged(self, offset, size)

    def part(self, offset: int, size: int) -> memoryview:
        return self.piece(offset, size).view

    def _shrink(self) -> None:
        if self.holds == 1:
            self._area.shrink(self._lately)
            self.memory, self._lately = Span(self._area.view), 0
        if self._area.mapped:
            self._review.within(_REVIEW)

    def let_go(self) -> None:
        """A mapping that the fabric may still read outlives this, and must keep no pages."""
        self._review.cancel()
        with contextlib.suppress(MemoryError):
            self._area.reach(self._ever)
        self._area.discard(0, self._area.mapped)
        self._area.close()
        self.memory = Span(self._area.view)
