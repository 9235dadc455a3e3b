"""Reductions. Each element is combined in an order that only the layout and the size decide, and
every member gets the same bits.

A small array goes up a tree on each node, round the leaders by recursive doubling, and down. A
large one takes a `Pipeline`.
"""

from typing import Any

from rml import limits
from rml.client.core import arguments
from rml.client.core.arguments import Buffer
from rml.client.core.operation import Operation, Steps
from rml.client.groups.collectives import arithmetic, calls, operands
from rml.client.groups.collectives import layout as moves
from rml.client.groups.collectives.arithmetic import Blank, Copies
from rml.client.groups.collectives.cargo import any_overlaps
from rml.client.groups.collectives.exchange import Exchange
from rml.client.groups.collectives.layout import Layout, Move
from rml.client.groups.collectives.moving import Work
from rml.client.groups.collectives.pipeline import Pipeline, Shares
from rml.client.groups.collectives.staged import Staged
from rml.formats.arrays.exporters import layout_of

_MEAN = calls.OPS.index("mean")
_NUMBER, _REDUCE, _REDUCE_SCATTER = calls.NUMBER, calls.REDUCE, calls.REDUCE_SCATTER
_SEND, _HEAR, _TAKE = moves.SEND, moves.HEAR, moves.TAKE
_PUT_BEFORE, _SMALL, _sign = moves.PUT_BEFORE, limits.GROUP_SMALL, calls.sign
_LEAST_CHUNK = 8 * limits.KIB  # below it, a ring's many steps cost more than they save


class Reduction(Work):
    def prepare(
        self, layout: Layout, kind: int, given: Any, op: object, out: Any, root: object
    ) -> None:
        """In place of a constructor, whose arguments would have to be packed and parsed."""
        self._layout, self._op = layout, operands.check_op(op)
        self._scatters = kind == _REDUCE_SCATTER
        place = arguments.integer(root, "root", 0, layout.size - 1) if kind == _REDUCE else 0
        self._keeps = kind != _REDUCE or place == layout.rank
        self._out = out = out if self._keeps else None
        self._given = given = operands.known(given)
        self._library = library = operands.library_of(given)
        self._source: memoryview | None = None  # of a large one, which is not copied
        self._work: memoryview | None = None  # for its result
        self._staged: Staged | None = None  # of a large one on a GPU; its memory holds both
        self._made: Any = None  # the array that `_work` is of, or is stored in
        self._moves: list[Move] | None = None
        self._moved = 0
        self._shape = self._result_shape = () if library is None else library.shape(given)
        self._count = operands.count_of(self._shape)
        if self._scatters:
            if not self._shape:
                raise ValueError("reduce_scatter splits along the first axis, and this has none")
            place = self._shape[0]
            self._result_shape = (self._shares(1).length(layout.rank), *self._shape[1:])
        if library is None:
            if out is not None:
                raise TypeError("a number gives a number; `out` is for arrays")
            self.data = operands.pack_number(given, self._op)
            self.call = _sign(kind, self._op, _NUMBER, place, 1)
            return
        self._plan = plan = operands.plan_for(library, library.dtype(given), self._op)
        self.call = plan.call(kind, place, self._count)
        in_place = out is given and not plan.converts and not self._scatters
        if out is not None:
            self._target = Buffer.__new__(Buffer)
            self._target.hold_writable(out)
            if not in_place:
                self._check_out(out)
        held = self._target
        if out is not given:
            held = Buffer.__new__(Buffer)
            held.hold(given)  # which refuses what a conversion would spoil
        if plan.converts:
            held = Buffer.__new__(Buffer)
            held.hold(given := library.convert(given, plan.working))
        self._size = held.size
        if self._size < _SMALL or not self._is_large():
            self.data = held.copy(held.size)
            self.plain = self._fills_out() and not self._scatters
        elif (array := layout_of(given)).device is not None:
            self._stage(Staged(array))
        else:
            self._source = arguments.flat(array)
            if in_place and held.address():
                self._work, self._made, self.plain = self._source, out, True
            else:
                self._make_room(self._source)

    def _is_large(self) -> bool:
        layout = self._layout
        sharers = layout.size if self._scatters else len(layout.leaders)
        return layout.size > 1 and self._size >= sharers * _LEAST_CHUNK

    def _fills_out(self) -> bool:
        """With the very bytes that it works out."""
        return self._out is not None and not self._plan.converts_back

    def _check_out(self, out: Any) -> None:
        library = operands.library_of(out := operands.known(out))
        assert library is not None
        dtype, plan, shape = library.dtype(out), self._plan, library.shape(out)
        if (
            dtype is not plan.final
            and (library.name(dtype), library.is_native(dtype)) != plan.final_name
        ):
            raise TypeError(f"`out` holds {dtype}, and the result {plan.final}")
        if shape != self._result_shape:
            raise ValueError(f"`out` has the shape {shape}, and the result {self._result_shape}")

    def _stage(self, staged: Staged) -> None:
        self._staged, self._source, self._work = staged, staged.memory, staged.memory
        if self._scatters:
            self._work = self._own_rows(staged.memory)
        elif self._keeps:
            self._made = self._out if self._fills_out() else self._empty()
            staged.store_in(self._made)

    def _make_room(self, source: memoryview) -> None:
        """For the result of a large one: in `out` if that can be."""
        if self._fills_out() and (span := arguments.span(self._out)) is not None:
            same = arithmetic.address(span) == arithmetic.address(source)
            if (same and not self._scatters) or not any_overlaps([span], [self._given]):
                self._work, self._made = span, self._out
                return
        if self._keeps:
            self._made = self._empty()
            self._work = arguments.span(self._made)
        else:
            self._work = memoryview(Blank(self._size))

    def _empty(self) -> Any:
        assert self._library is not None
        return self._library.empty(self._given, self._plan.working, self._result_shape)

    # A call that is repeated.

    def set_aside(self, copies: Copies) -> None:
        if self._staged is not None:
            self.data = self._staged.set_aside()
        elif self._source is not None and self._work is not None:
            self.data = copies.add(self._source)
            if self._made is self._out is not None and copies.add(self._work) is self.data:
                self.data = bytes(self.data)  # as it goes on to change that copy

    def is_repeated_by(self, other: Any) -> bool:
        source = other._source if other._staged is None else other._staged.source
        return bool(self.data == (other.data if source is None else arguments.joined(source)))

    # The result.

    def deliver(self, result: Any) -> Any:
        if result is self._work and self._made is self._out is not None and self._staged is None:
            return self._out
        if self.plain:
            self._target.write(0, result)
            return self._out
        library, made = self._library, self._made
        if not self._keeps:
            return None
        if library is None:
            number = operands.unpack_number(result)
            return number / self._layout.size if self._op == _MEAN else number
        if self._scatters and self._work is None:
            result = self._own_rows(memoryview(result))
        if made is None:
            made = self._out if self._fills_out() else self._empty()
        stored = self._staged is not None and self._staged.all_stored()
        if not stored and arithmetic.address(result) != arithmetic.address(made):
            arguments.fill(made, result)
        if self._plan.converts_back:
            made = library.convert(made, self._plan.final)
            layout_of(made)  # which waits for a GPU to have done that
        if self._out is None:
            return library.result(self._given, made)
        if made is not self._out:
            arguments.fill(self._out, made)
        return self._out

    def _shares(self, row: int) -> Shares:
        shares = Shares.__new__(Shares)
        shares.divide(self._shape[0], self._layout.size, row)
        return shares

    def _row_size(self) -> int:
        return self._size // max(self._shape[0], 1)

    def _own_rows(self, whole: memoryview) -> memoryview:
        shares, rank = self._shares(self._row_size()), self._layout.rank
        return whole[shares.start(rank) : shares.start(rank + 1)]

    # The algorithms.

    def advance(self, exchange: Exchange) -> Operation | None:
        """A small one makes its moves with no generator, which would take as long as the fabric."""
        if self._moves is None:
            self.result, self._moves = (
                self.data,
                [] if self._work is not None else self._layout.doubling,
            )
            if exchange.after_broadcast:
                self._moves = self._layout.greeting + self._moves
        while self._moved < len(self._moves):
            move = self._moves[self._moved]
            if move.kind <= _SEND:
                exchange.send(move.rank, self.result if move.kind == _SEND else b"")
            elif (awaited := exchange.fetch(move.rank, None)) is not None:
                return awaited
            else:
                self._put(move.kind, exchange.fetched())
            self._moved += 1
        if self._work is not None:
            if self._steps is None:
                self.result, self._steps = self._work, self._pipeline(exchange)
            return next(self._steps, None)
        if self._op == _MEAN and self._library is not None:
            self.result = bytearray(self.result)
            self._plan.arithmetic.divide(self.result, self._layout.size)
        return None

    def _put(self, move: int, theirs: bytes) -> None:
        if move == _TAKE:
            self.result = theirs
        elif move == _PUT_BEFORE:
            self.result = self._combined(theirs, self.result)
        elif move != _HEAR:
            self.result = self._combined(self.result, theirs)

    def _combined(self, left: bytes, right: bytes) -> bytes:
        if self._library is None:
            return operands.combined_numbers(self._op, left, right)
        return self._plan.arithmetic.combined(left, right)

    def _pipeline(self, exchange: Exchange) -> Steps[None]:
        assert self._source is not None and self._work is not None
        divides = self._op == _MEAN
        pipeline = Pipeline.__new__(Pipeline)
        pipeline.prepare(
            exchange, self._plan.arithmetic, self._source, self._work, self._staged, divides
        )
        if self._scatters:
            return pipeline.reduce_scatter(self._shares(self._row_size()))
        shares = Shares.__new__(Shares)
        shares.divide(self._count, len(self._layout.leaders), self._size // self._count)
        return pipeline.reduce(shares)
