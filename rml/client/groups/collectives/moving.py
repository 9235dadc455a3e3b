"""The collectives that only move bytes."""

from collections.abc import Callable
from typing import Any

import msgpack

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation, Steps
from rml.client.groups.collectives import calls
from rml.client.groups.collectives.arithmetic import Copies
from rml.client.groups.collectives.cargo import Cargo, targets_in
from rml.client.groups.collectives.exchange import Exchange, room_for
from rml.client.groups.collectives.layout import Layout
from rml.formats.records import Bytes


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

    def set_aside(self, copies: Copies) -> None:
        """Its caller has gone, and may come back. Adds the memory of the caller's that it uses."""

    def outcome(self) -> Any:
        if self.copies is not None and isinstance(self.result, memoryview):
            return self.copies.of(self.result)
        if self.copies is not None and isinstance(self.result, list):
            return [self.copies.of(part) for part in self.result]
        return self.result

    def is_repeated_by(self, other: Any) -> bool:
        """Which has the same signature."""
        return bool(self.data == other.data)

    def deliver(self, result: Any) -> Any:
        """What the caller gets. It can be repeated, also on the result of a repeated call."""
        return result


def _root(layout: Layout, root: object) -> int:
    return arguments.integer(root, "root", 0, layout.size - 1)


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


class Moving(Work):
    """Its result is a list of the parts that this member gets, or None."""

    cargo: Cargo
    into: Any

    def set_aside(self, copies: Copies) -> None:
        self.cargo.set_aside(copies)

    def is_repeated_by(self, other: Any) -> bool:
        return self.cargo.is_repeated_by(other.cargo)

    def deliver(self, result: Any) -> Any:
        if result is None:
            return None
        if self.into is None:
            return self.as_bytes([arguments.joined(part) for part in result])
        self.cargo.unload(result)
        return self.into

    def as_bytes(self, parts: list[bytes]) -> Any:
        return parts


class MovingOne(Moving):
    """Each member gets a single part."""

    def load(self, parts: list[Any], kept: int, into: Any) -> None:
        self.into = into
        self.cargo = Cargo(parts, [] if into is None else [into], (kept, 0) if parts else None)

    def as_bytes(self, parts: list[bytes]) -> bytes:
        return parts[0]


class MovingAll(Moving):
    """A member gets a part from each."""

    def load(self, layout: Layout, parts: list[Any], kept: int, into: Any) -> None:
        targets = [] if into is None else targets_in(into, layout.size)
        self.into, self.cargo = into, Cargo(parts, targets, (kept, layout.rank))


def _check_size(exchange: Exchange, cargo: Cargo, rank: int, place: int, size: int) -> None:
    if cargo.sizes and cargo.sizes[place] != size:
        raise exchange.wrong_size(rank, cargo.sizes[place], size)


def _receive(exchange: Exchange, cargo: Cargo, rank: int, place: int) -> Steps[Bytes]:
    part: Bytes = yield from exchange.receive(rank, cargo.span(place))
    _check_size(exchange, cargo, rank, place, len(part))
    return part


class Broadcast(MovingOne):
    def __init__(self, layout: Layout, data: object, root: object, into: Any) -> None:
        self._root, self.one_way = _root(layout, root), True
        self.call = calls.sign(calls.BROADCAST, 0, 0, self._root, 0)
        data = into if data is None and into is not None else data
        self.load([data] if self._root == layout.rank else [], 0, into)

    def steps(self, exchange: Exchange) -> Steps[list[Bytes]]:
        layout, source = exchange.layout, None
        if self._root == layout.rank:
            payload = self.cargo.parts[0]
        else:
            source = self._root
            while (parent := layout.parents[source]) is not None and parent != layout.rank:
                source = parent
            source = layout.parent if parent is None else source
            assert source is not None
            payload = yield from _receive(exchange, self.cargo, source, 0)
        exchange.after_broadcast = True
        yield from exchange.spread([each for each in layout.neighbours if each != source], payload)
        return [payload]


def _allgather(exchange: Exchange, cargo: Cargo) -> Steps[list[Bytes]]:
    """Small parts, and the sizes of the others, go up and down the tree. Those go round a ring."""
    layout, payload = exchange.layout, cargo.parts[0]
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
        large = type(known[rank]) is int
        _check_size(exchange, cargo, rank, rank, known[rank] if large else len(known[rank]))
        if not large:
            continue
        if step:
            known[rank], room = room_for(known[rank], cargo.span(rank))
            yield from exchange.take(ring[place - 1], room)
        else:
            known[rank] = payload
        if rank != following:
            exchange.pour(following, memoryview(known[rank]))
    return [known[rank] for rank in range(layout.size)]


def _pack(value: object) -> bytes:
    return bytes(msgpack.Packer().pack(value))


def _unpack(data: Bytes) -> Any:
    return msgpack.unpackb(data, strict_map_key=False)


class Allgather(MovingAll):
    def __init__(self, layout: Layout, data: object, into: object) -> None:
        self.call = calls.sign(calls.ALLGATHER, 0, 0, 0, 0)
        self.load(layout, [data], 0, into)

    def steps(self, exchange: Exchange) -> Steps[list[Bytes]]:
        return _allgather(exchange, self.cargo)


class Gather(MovingAll):
    """As a scatter, it ends with a barrier, so that nobody goes on past a disagreement."""

    def __init__(self, layout: Layout, data: object, root: object, into: object) -> None:
        self._root = _root(layout, root)
        self.call = calls.sign(calls.GATHER, 0, 0, self._root, 0)
        self.load(layout, [data], 0, into if self._root == layout.rank else None)

    def steps(self, exchange: Exchange) -> Steps[list[Bytes] | None]:
        layout, ours, parts = exchange.layout, self.cargo.parts[0], None
        if self._root != layout.rank:
            exchange.send(self._root, ours)
        else:
            parts = [ours] * layout.size
            for rank in range(layout.size):
                if rank != self._root:
                    parts[rank] = yield from _receive(exchange, self.cargo, rank, rank)
        yield from _barrier(exchange)
        return parts


class Scatter(MovingOne):
    def __init__(self, layout: Layout, parts: object, root: object, into: object) -> None:
        self._root = _root(layout, root)
        self.call = calls.sign(calls.SCATTER, 0, 0, self._root, 0)
        given = arguments.one_for_each(parts, layout.size) if self._root == layout.rank else []
        self.load(given, layout.rank, into)

    def steps(self, exchange: Exchange) -> Steps[list[Bytes]]:
        if self._root != exchange.layout.rank:
            part = yield from _receive(exchange, self.cargo, self._root, 0)
        else:
            part = self.cargo.parts[self._root]
            for rank, theirs in enumerate(self.cargo.parts):
                if rank != self._root:
                    exchange.send(rank, theirs)
        yield from _barrier(exchange)
        return [part]


class Alltoall(MovingAll):
    def __init__(self, layout: Layout, parts: object, into: object) -> None:
        self.call = calls.sign(calls.ALLTOALL, 0, 0, 0, 0)
        self.load(layout, arguments.one_for_each(parts, layout.size), layout.rank, into)

    def steps(self, exchange: Exchange) -> Steps[list[Bytes]]:
        rank, size, parts = exchange.layout.rank, exchange.layout.size, list(self.cargo.parts)
        for step in range(1, size):
            exchange.send((rank + step) % size, parts[(rank + step) % size])
        for step in range(1, size):
            source = (rank - step) % size
            parts[source] = yield from _receive(exchange, self.cargo, source, source)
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
        parts = yield from _allgather(exchange, Cargo([self.data], [], None))
        choices = [_unpack(each) for each in parts]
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
