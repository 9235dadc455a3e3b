"""The calls that torch makes on a process group. Each checks its arguments, and queues the rest."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import torch
import torch.distributed as dist
from torch import Tensor

import rml
from rml.torch import errors
from rml.torch.collectives import Collectives, Reduction
from rml.torch.sequence import Sequence, Steps, TimeLeft
from rml.torch.streams import Streams
from rml.torch.tensors import plain
from rml.torch.transfers import Transfers
from rml.torch.work import Work

Tensors = list[Tensor]

_NO_EXTRAS = SimpleNamespace(
    supports_splitting=False,
    supports_shrinking=False,
    supports_time_estimate=False,
    supports_tensor_alloc=lambda device: False,
)


class ProcessGroup(dist.ProcessGroup):
    """`on_end` is given if the group exists only for this. Then a failure also leaves the group."""

    def __init__(
        self,
        group: rml.Group,
        store: dist.Store,
        timeout: timedelta,
        on_end: Callable[[bool], None] | None = None,
    ) -> None:
        super().__init__(group.rank, group.size)  # the form with a store allows no subclass
        self._store = store
        self.group = group
        self._name = self._description = ""
        self._on_end = on_end  # which is told whether all went well
        self._patient = True
        self._collectives = Collectives(group)
        # Leaving tells the others at once, where they would else wait until their time is up.
        self._sequence = Sequence(group.leave if on_end else lambda: None)
        self._transfers = Transfers(group)
        self._streams = Streams()
        self.set_timeout(timeout)

    # What torch asks of any group.

    def getBackendName(self) -> str:
        return "rml"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        """Where torch puts objects. If CUDA were here, it would look for NCCL's parts in us."""
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> object:
        """torch asks, as when it is given a `device_id`, what else it could do with this."""
        return _NO_EXTRAS

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        """Waits for the collectives that have been called."""
        self._sequence.close(wait=self._patient)
        self._transfers.close()
        on_end, self._on_end = self._on_end, None
        if on_end:
            on_end(self._sequence.failure is None)

    def abort(self) -> None:
        """Fails them instead, and leaves the group."""
        self._sequence.fail(rml.Error("it was aborted"))
        self.group.leave()
        self._patient = True
        self.shutdown()

    def busy(self) -> bool:
        return self._sequence.busy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Destroys it, and gives back their kind to the errors that a future has made plain."""
        told = [each for each in list(self._transfers.failures) if str(each) in str(error)]
        failure = told[0] if told else self._sequence.failure
        if error is not None and self._sequence.failure is None:
            # A collective may wait for a rank that never comes. A regroup, or the exit, ends it.
            self._sequence.fail(rml.Error(f"its with block ended on {type(error).__name__}"))
            self._patient = False
        if self in dist.distributed_c10d._world.pg_map:
            dist.destroy_process_group(self)
        if failure and type(error) is RuntimeError:
            raise errors.for_torch(failure) from error

    # Reductions.

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        tensor, op = _sole(tensors), _op(opts)
        if tensor.is_sparse and (tensor.is_cpu or tensor.is_cuda):
            if op != dist.ReduceOp.SUM:
                raise TypeError(f"sparse tensors can only be summed, not {op.op.name}")
            steps = partial(self._collectives.allreduce_sparse, tensor)
        else:
            steps = partial(self._collectives.allreduce, plain(tensor), Reduction(op, tensor.dtype))
        return self._add("all_reduce", opts, [tensor], steps)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        kinds: dict[torch.dtype, Tensors] = {}
        for tensor in tensors:
            kinds.setdefault(tensor.dtype, []).append(plain(tensor))
        joined = self._collectives.allreduce_joined
        steps = (partial(joined, same, Reduction(_op(opts), kind)) for kind, same in kinds.items())
        return self._add("all_reduce_coalesced", opts, tensors, *steps)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        tensor = plain(_sole(tensors))
        how, root = Reduction(_op(opts), tensor.dtype), self._rank_of(opts)
        steps = partial(self._collectives.reduce, tensor, tensor, how, root)
        return self._add("reduce", opts, tensors, steps)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Work:
        output = plain(_sole(outputs))
        parts = self._for_each_rank(_sole(inputs), output)
        _check_fit(output, parts[self.group.rank], 1)
        how = Reduction(_op(opts), output.dtype)
        steps = partial(self._collectives.reduce_scatter, output, parts, how)
        return self._add("reduce_scatter", opts, outputs, steps)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        steps, each = [], self._collectives.reduce_scatter_single
        for output, tensor in zip(map(plain, outputs), map(plain, inputs), strict=True):
            _check_fit(tensor, output, self.group.size)
            steps.append(partial(each, output, tensor, Reduction(_op(opts), tensor.dtype)))
        return self._add("reduce_scatter", opts, outputs, *steps)

    # Collectives that only move data.

    def barrier(self, opts: Any = None) -> Work:
        return self._add("barrier", opts, [], self._collectives.barrier)

    def broadcast(self, tensors: Tensors | Tensor, opts: Any = 0) -> Work:
        tensor = _sole(tensors)
        steps = partial(self._collectives.broadcast, plain(tensor), self._rank_of(opts))
        return self._add("broadcast", opts, [tensor], steps)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        if isinstance(inputs, Tensor):
            outputs = [outputs]
        steps = self._allgather(_sole(outputs), _sole(inputs))
        return self._add("all_gather", opts, _sole(outputs), steps)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """Here `outputs` has a list for each rank."""
        by_input = zip(*outputs, strict=True)
        steps = (self._allgather(*pair) for pair in zip(by_input, inputs, strict=True))
        return self._add("all_gather", opts, [t for each in outputs for t in each], *steps)

    def _allgather(self, outputs: Iterable[Tensor], tensor: Tensor) -> Steps:
        parts = self._for_each_rank(outputs, tensor)
        _check_fit(parts[self.group.rank], tensor, 1)
        return partial(self._collectives.allgather, parts, plain(tensor))

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        steps = []
        for output, tensor in zip(map(plain, outputs), map(plain, inputs), strict=True):
            _check_fit(output, tensor, self.group.size)
            steps.append(partial(self._collectives.allgather_single, output, tensor))
        return self._add("all_gather", opts, outputs, *steps)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        tensor, root = plain(_sole(inputs)), self._rank_of(opts)
        given = _sole(outputs) if root == self.group.rank else []
        parts = self._for_each_rank(given, tensor) if root == self.group.rank else []
        steps = partial(self._collectives.gather, parts, tensor, root)
        return self._add("gather", opts, given, steps)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        output, root = plain(_sole(outputs)), self._rank_of(opts)
        parts = self._for_each_rank(_sole(inputs), output) if root == self.group.rank else []
        steps = partial(self._collectives.scatter, output, parts, root)
        return self._add("scatter", opts, outputs, steps)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        coming, going = (self._for_each_rank(each, inputs[0]) for each in (outputs, inputs))
        steps = partial(self._collectives.alltoall, coming, going)
        return self._add("all_to_all", opts, outputs, steps)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        outputs = self._for_each_rank(self._split(output, output_split_sizes), tensor)
        steps = partial(self._collectives.alltoall, outputs, self._split(tensor, input_split_sizes))
        return self._add("all_to_all", opts, [output], steps)

    # The older names, which torch's own modules still call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Between two ranks.

    def send(self, tensors: Tensors, rank: int, tag: int) -> Work:
        return self._transfers.send(_sole(tensors), self._rank_of(rank), tag, self._timeout)

    def recv(self, tensors: Tensors, rank: int, tag: int) -> Work:
        return self._transfers.recv(_sole(tensors), self._rank_of(rank), tag, self._timeout)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._transfers.recv(_sole(tensors), None, tag, self._timeout)

    # What is not built.

    def monitored_barrier(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("rml has no monitored_barrier: use barrier(timeout=...)")

    def split_group(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("rml does not split or merge process groups: use new_group")

    merge_remote_group = split_group

    def _start_coalescing(self, device: torch.device) -> NoReturn:
        raise NotImplementedError("rml coalesces only calls of one kind: give no device")

    # What the calls share.

    def _add(self, what: str, opts: Any, outputs: Tensors, *steps: Steps) -> Work:
        def in_turn(left: TimeLeft) -> None:
            for step in steps:
                step(left)

        whole = self._streams.after_queued_work(in_turn, [getattr(s, "args", ()) for s in steps])
        own = opts if isinstance(opts, timedelta) else getattr(opts, "timeout", timedelta())
        seconds = own.total_seconds() if own > timedelta() else self._timeout  # unset is negative
        work = Work(what, outputs)
        self._sequence.add(work, whole, seconds, awaited=not getattr(opts, "asyncOp", True))
        return work

    def _rank_of(self, given: Any) -> int:
        """A rank, or the root in a call's options."""
        rank: int = getattr(given, "rootRank", given)
        if not 0 <= rank < self.group.size:
            raise ValueError(f"there is no rank {rank} in a group of {self.group.size}")
        return rank

    def _for_each_rank(self, tensors: Iterable[Tensor], like: Tensor) -> Tensors:
        parts = [plain(tensor) for tensor in tensors]
        if len(parts) != self.group.size:
            raise ValueError(f"give a tensor for each of {self.group.size} ranks, not {len(parts)}")
        for part in parts:
            _check_dtype(part, like)
        return parts

    def _split(self, tensor: Tensor, sizes: list[int]) -> Tensors:
        count, rows = self.group.size, len(tensor)
        sizes = list(sizes) or [rows // count] * count
        if len(sizes) != count or sum(sizes) != rows or min(sizes) < 0:
            raise ValueError(f"cannot split {rows} rows among {count} ranks as {sizes}")
        return list(plain(tensor).split(sizes))


def _sole(given: Any) -> Any:
    """torch wraps most arguments in a list of one."""
    if isinstance(given, Tensor):
        return given
    if len(given) != 1:
        raise ValueError(f"a rank gives one tensor, or one list of them, not {len(given)}")
    return given[0]


def _op(opts: Any) -> dist.ReduceOp:
    op = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return dist.ReduceOp(op) if isinstance(op, dist.ReduceOp.RedOpType) else op


def _check_dtype(one: Tensor, other: Tensor) -> None:
    if one.dtype != other.dtype:
        raise TypeError(f"input and output must have one dtype, not {one.dtype} and {other.dtype}")


def _check_fit(whole: Tensor, part: Tensor, count: int) -> None:
    _check_dtype(whole, part)
    if whole.numel() != count * part.numel():
        raise ValueError(
            f"a tensor of {whole.numel()} elements cannot hold exactly {count} of {part.numel()}"
        )
