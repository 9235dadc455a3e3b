"""A large reduction. It takes each node's tree in segments. Between up and down it goes twice round
a ring of the leaders: once so that each has one chunk's result, and once to share those. Two
leaders just swap an array that is one part."""

from rml import limits
from rml.client.core.operation import Steps
from rml.client.groups.collectives.arithmetic import Arithmetic, Blank, Combiner
from rml.client.groups.collectives.exchange import Exchange
from rml.client.groups.collectives.layout import Layout
from rml.client.groups.collectives.staged import Staged

_SEGMENT, _SEGMENTS_IN_FLIGHT = limits.GROUP_SEGMENT, limits.GROUP_SEGMENTS
_PART = limits.GROUP_PART
_WHOLE = slice(0, _PART)  # of an array that is one part


class Shares:
    """Of so many units, in bytes. The first are the longer ones, as with `numpy.array_split`."""

    def divide(self, count: int, shares: int, unit: int) -> None:
        self._short, self._longer, self._unit = count // shares, count % shares, unit

    def start(self, share: int) -> int:
        return (share * self._short + min(share, self._longer)) * self._unit

    def length(self, share: int) -> int:
        return self.start(share + 1) - self.start(share)


class Pipeline:
    def prepare(
        self,
        exchange: Exchange,
        arithmetic: Arithmetic,
        source: memoryview,
        work: memoryview,
        staged: Staged | None,
        divides: bool,
    ) -> None:
        """The result goes to `work`, which may be `source`."""
        self._exchange, self._arithmetic, self._staged = exchange, arithmetic, staged
        self._layout: Layout = exchange.layout
        self._source, self._work, self._size, self._divides = source, work, len(work), divides
        self._combiner = Combiner.__new__(Combiner)

    def reduce_scatter(self, shares: Shares) -> Steps[None]:
        """Here `work` is only for our share."""
        self._shares, self._scatters = shares, True
        self._members, self._place = self._layout.ring, self._layout.ring_place
        return self._ring()

    def reduce(self, shares: Shares) -> Steps[None]:
        """Among the leaders, which have those shares."""
        layout = self._layout
        self._shares, self._members, self._place = shares, layout.leaders, layout.leader_place
        in_tree = len(layout.below) > 0 or layout.above is not None
        return self._through_tree() if in_tree else self._among_leaders()

    def _through_tree(self) -> Steps[None]:
        yield from self._up()
        self._source, self._fetched = self._work, True
        if self._layout.above is None:
            yield from self._among_leaders()
        yield from self._down()

    def _among_leaders(self) -> Steps[None]:
        return self._swap() if len(self._members) == 2 and self._size <= _PART else self._ring()

    def _up(self) -> Steps[None]:
        exchange, layout = self._exchange, self._layout
        if layout.above is not None:
            exchange.send(layout.above, b"")
        for rank in layout.below:
            yield from exchange.receive(rank)
        for start in range(0, self._size, _SEGMENT):
            segment = slice(start, start + _SEGMENT)
            ours, result = self._ours(segment), self._work[segment]
            for rank in layout.below:
                yield from self._absorb(rank, ours, result)
                ours = result
            if layout.above is not None:
                yield from exchange.settle(_SEGMENTS_IN_FLIGHT)
                exchange.pour(layout.above, ours)

    def _down(self) -> Steps[None]:
        exchange, layout = self._exchange, self._layout
        for rank in layout.below:
            exchange.send(rank, b"")
        if layout.above is not None:
            yield from exchange.receive(layout.above)
        for start in range(0, self._size, _SEGMENT):
            segment = slice(start, start + _SEGMENT)
            if layout.above is not None:
                yield from exchange.take(layout.above, self._work[segment])
            for rank in layout.below:
                yield from exchange.settle(2 * _SEGMENTS_IN_FLIGHT)
                exchange.pour(rank, self._work[segment])
            if self._staged is not None and layout.above is not None:
                self._staged.store(segment)

    def _swap(self) -> Steps[None]:
        """As many bytes cross as in a ring, in half the steps. Both combine in the same order."""
        exchange, other = self._exchange, self._members[1 - self._place]
        ours, result = self._ours(_WHOLE), self._work
        self._combiner.ours_first = self._place == 0
        exchange.send(other, b"")
        exchange.pour(other, ours)
        yield from exchange.receive(other)
        if exchange.unsettled(0) is None:
            yield from self._absorb(other, ours, result)
        else:  # the result may overwrite what is being sent, and that may wait for this receive
            theirs = exchange.scratch(self._size)
            yield from exchange.take(other, theirs)
            yield from exchange.settle()
            self._combiner.aim(self._arithmetic, exchange.own(result), exchange.own(ours))
            self._combiner.combine(theirs)
        if self._divides:
            self._arithmetic.divide(exchange.own(result), self._layout.size)
        if self._staged is not None:
            self._staged.store(_WHOLE)

    def _ring(self) -> Steps[None]:
        """A lap takes one segment of each chunk round. A few laps are under way at a time."""
        exchange = self._exchange
        size = len(self._members)
        before, following = self._members[self._place - 1], self._members[(self._place + 1) % size]
        steps = size - 1 if self._scatters else 2 * size - 2
        laps = (self._shares.length(0) + _SEGMENT - 1) // _SEGMENT
        if following != before:
            exchange.review([following])  # which may have said that it waits
        exchange.send(following, b"")
        for lap in range(min(laps, _SEGMENTS_IN_FLIGHT)):
            exchange.pour(following, self._ours(self._segment(1, lap)))
        yield from exchange.receive(before)
        first = 0
        while first < laps:
            for step in range(steps):
                for lap in range(first, min(first + _SEGMENTS_IN_FLIGHT, laps)):
                    segment = self._segment(2 + step, lap)
                    if not self._scatters:
                        result = self._work[segment]
                    elif step + 1 < steps:  # it lives until it has been sent on
                        result = memoryview(Blank(segment.stop - segment.start))
                    else:
                        result = self._work[lap * _SEGMENT : (lap + 1) * _SEGMENT]
                    if step < size - 1:
                        yield from self._absorb(before, self._ours(segment), result)
                    else:
                        yield from exchange.take(before, result)
                    if step == size - 2 and self._divides:
                        self._arithmetic.divide(exchange.own(result), self._layout.size)
                    if step + 1 < steps:
                        exchange.pour(following, result)
                    elif (later := lap + _SEGMENTS_IN_FLIGHT) < laps:
                        exchange.pour(following, self._ours(self._segment(1, later)))
                    if self._staged is not None and step >= size - 2:
                        self._staged.store(segment)
            first += _SEGMENTS_IN_FLIGHT

    def _segment(self, behind: int, lap: int) -> slice:
        """Of the chunk of the member that is so many places behind us."""
        place = (self._place - behind) % len(self._members)
        share = self._members[place] if self._scatters else place
        start = self._shares.start(share) + lap * _SEGMENT
        return slice(start, max(start, min(start + _SEGMENT, self._shares.start(share + 1))))

    def _ours(self, segment: slice) -> memoryview:
        if self._staged is not None and not self._fetched:
            self._staged.fetch(segment)
        return self._source[segment]

    def _absorb(self, rank: int, ours: memoryview, result: memoryview) -> Steps[None]:
        exchange, combiner = self._exchange, self._combiner
        while ours:
            combiner.aim(self._arithmetic, exchange.own(result), exchange.own(ours))
            theirs = yield from exchange.part(rank, exchange.scratch(len(ours)), combiner)
            size = len(theirs)
            if not combiner.has_combined:
                combiner.aim(self._arithmetic, exchange.own(result), exchange.own(ours))
                combiner.combine(theirs)
            if size == len(ours):
                return
            ours, result = ours[size:], result[size:]
