"""The collectives that only move bytes."""

from collections.abc import Callable
from typing import Any

import msgpack

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation, Steps
from rml.client.groups.collectives import arithmetic, calls
from rml.client.groups.collectives.arithmetic import Blank, Copies
from rml.client.groups.collectives.exchange import Exchange
from rml.client.groups.collectives.layout import Layout


class Work:
    """One call of a collective. Making it checks the arguments, and changes nothing."""

    call: bytes
    data: Any  # which the caller can no longer change
    one_way: bool
    plain: bool  # `deliver` runs no bytecode
    result: Any
    copies: Copies | None  # once it has been set aside
    _steps: Steps[Any] | None

    def steps(self, exchange: Exchange) -> Steps[Any]:
        raise NotImplementedError

    def advance(self, exchange: Exchange) -> Operation | None:
        """Gives what to wait for before the next call, until it has its result."""
        if self._steps is None:
            self._steps = self.steps(exchange)
        try:
            return next(self._steps)
        except StopIteration as end:
            self.result, self._steps = end.value, None
            return None

    def stop(self) -> None:
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()

    def set_aside(self) -> list[memoryview]:
        """Its caller has gone, and may come back. Gives the memory of the caller's that it uses."""
        return []

    def outcome(self) -> Any:
        if self.copies is not None and isinstance(self.result, memoryview):
            return self.copies.of(self.result)
        return self.result

    def is_repeated_by(self, other: Any) -> bool:
        """Which has the same signature."""
        return bool(self.data == other.data)

    def deliver(self, result: Any) -> Any:
        """What the caller gets. It can be repeated, also on the result of a repeated call."""
        return result


def _root(layout: Layout, root: object) -> int:
    return arguments.integer(root, "root", 0, layout.size - 1)


def _parts(layout: Layout, parts: object) -> list[bytes]:
    return [arguments.joined(part) for part in arguments.one_for_each(parts, layout.size)]


def _barrier(exchange: Exchange) -> Steps[None]:
    layout = exchange.layout
    for child in layout.children:
        yield from exchange.receive(child)
    if layout.parent is not None:
        exchange.send(layout.parent, b"")
        yield from exchange.receive(layout.parent)
    for child in layout.children:
        exchange.send(child, b"")


class Barrier(Work):
    def __init__(self) -> None:
        self.call = calls.sign(calls.BARRIER, 0, 0, 0, 0)

    def steps(self, exchange: Exchange) -> Steps[None]:
        return _barrier(exchange)


class Broadcast(Work):
    def __init__(self, layout: Layout, data: object, root: object, into: Any) -> None:
        self._root, self._into, self.one_way = _root(layout, root), into, True
        self.call = calls.sign(calls.BROADCAST, 0, 0, self._root, 0)
        self._span = None if into is None else arguments.span(into)
        self._size = None if into is None else arguments.size(into, True)
        if self._root == layout.rank:
            self.data = arguments.joined(into if data is None and into is not None else data)
            if self._size not in (None, len(self.data)):
                raise ValueError(f"the data has {len(self.data)} bytes, and `into` {self._size}")

    def set_aside(self) -> list[memoryview]:
        return [] if self._span is None or self.data is not None else [self._span]

    def is_repeated_by(self, other: Any) -> bool:
        return bool(self.data == other.data and self._size == other._size)

    def steps(self, exchange: Exchange) -> Steps[Any]:
        layout, payload, source = exchange.layout, self.data, None
        if self._root != layout.rank:
            source = self._root
            while (parent := layout.parents[source]) is not None and parent != layout.rank:
                source = parent
            source = layout.parent if parent is None else source
            assert source is not None
            payload = yield from exchange.receive(source, self._span)
            if self._size is not None and self._size != len(payload):
                raise exchange.wrong_size(source, self._size, len(payload))
        exchange.after_broadcast = True
        yield from exchange.spread([each for each in layout.neighbours if each != source], payload)
        return payload

    def deliver(self, result: Any) -> Any:
        if self._into is None:
            return result
        if self._span is None or arithmetic.address(self._span) != arithmetic.address(result):
            arguments.fill(self._into, result)
        return self._into


def _allgather(exchange: Exchange, payload: bytes) -> Steps[list[bytes]]:
    """Small parts, and the sizes of the others, go up and down the tree. Those go round a ring."""
    layout = exchange.layout
    small = len(payload) <= limits.GROUP_SMALL
    known: dict[int, Any] = {layout.rank: payload if small else len(payload)}
    has: dict[int, dict[int, Any]] = {}
    for child in layout.children:
        has[child] = _unpack((yield from exchange.receive(child)))
        known |= has[child]
    if layout.parent is not None:
        exchange.send(layout.parent, _pack(known))
        known |= _unpack((yield from exchange.receive(layout.parent)))
    for child, theirs in has.items():
        exchange.send(child, _pack({rank: known[rank] for rank in known if rank not in theirs}))
    ring, place = layout.ring, layout.ring_place
    following = ring[(place + 1) % layout.size]
    for step in range(layout.size):
        rank = ring[place - step]
        if type(known[rank]) is not int:
            continue
        if step:
            blank = Blank(known[rank])
            yield from exchange.take(ring[place - 1], memoryview(blank))
        known[rank] = blank.data if step else payload
        if rank != following:
            exchange.pour(following, memoryview(known[rank]))
    return [known[rank] for rank in range(layout.size)]


def _pack(value: object) -> bytes:
    return bytes(msgpack.Packer().pack(value))


def _unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, strict_map_key=False)


class Allgather(Work):
    def __init__(self, layout: Layout, data: object) -> None:
        self.call = calls.sign(calls.ALLGATHER, 0, 0, 0, 0)
        self.data = arguments.joined(data)

    def steps(self, exchange: Exchange) -> Steps[list[bytes]]:
        return _allgather(exchange, self.data)


class Gather(Work):
    """As a scatter, it ends with a barrier, so that nobody goes on past a disagreement."""

    def __init__(self, layout: Layout, data: object, root: object) -> None:
        self._root, self.data = _root(layout, root), arguments.joined(data)
        self.call = calls.sign(calls.GATHER, 0, 0, self._root, 0)

    def steps(self, exchange: Exchange) -> Steps[list[bytes] | None]:
        layout, parts = exchange.layout, []
        if self._root != layout.rank:
            exchange.send(self._root, self.data)
        else:
            for rank in range(layout.size):
                parts.append(
                    self.data if rank == self._root else (yield from exchange.receive(rank))
                )
        yield from _barrier(exchange)
        return parts or None


class Scatter(Work):
    def __init__(self, layout: Layout, parts: object, root: object) -> None:
        self._root = _root(layout, root)
        self.call = calls.sign(calls.SCATTER, 0, 0, self._root, 0)
        if self._root == layout.rank:
            self.data = _parts(layout, parts)

    def steps(self, exchange: Exchange) -> Steps[Any]:
        if self.data is None:
            part = yield from exchange.receive(self._root)
        else:
            part = self.data[self._root]
            for rank, theirs in enumerate(self.data):
                if rank != self._root:
                    exchange.send(rank, theirs)
        yield from _barrier(exchange)
        return part


class Alltoall(Work):
    def __init__(self, layout: Layout, parts: object) -> None:
        self.call = calls.sign(calls.ALLTOALL, 0, 0, 0, 0)
        self.data = _parts(layout, parts)

    def steps(self, exchange: Exchange) -> Steps[list[bytes]]:
        rank, size, parts = exchange.layout.rank, exchange.layout.size, list(self.data)
        for step in range(1, size):
            exchange.send((rank + step) % size, self.data[(rank + step) % size])
        for step in range(1, size):
            parts[rank - step] = yield from exchange.receive((rank - step) % size)
        return parts


class Split(Work):
    """Gives the new group's seat. It is over only then, so a death before that ends it."""

    def __init__(
        self, layout: Layout, color: Any, key: object, join: Callable[[int, int, int, int], Any]
    ) -> None:
        self.call = calls.sign(calls.SPLIT, 0, 0, 0, 0)
        if color is not None and not isinstance(color, str):
            flag = isinstance(color, bool) or getattr(color, "dtype", None) == "bool"
            color = int(color) if flag else arguments.integer(color, "color", -(2**63))
        self.data = _pack([color, arguments.integer(key, "key", -(2**63))])
        self._join = join

    def steps(self, exchange: Exchange) -> Steps[Operation | None]:
        choices = [_unpack(each) for each in (yield from _allgather(exchange, self.data))]
        color, key = choices[exchange.layout.rank]
        if color is None:
            return None
        keys = sorted([(each[1], rank) for rank, each in enumerate(choices) if each[0] == color])
        place = keys.index((key, exchange.layout.rank))
        seat: Operation = self._join(exchange.serial, keys[0][1], len(keys), place)
        try:
            yield seat
            yield from exchange.settle()
        except BaseException:
            seat.abandon(errors.Cancelled("the split has failed"))
            raise
        return seat.collect()  # type: ignore[no-any-return]
