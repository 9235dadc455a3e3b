"""torch's collectives in terms of a group's. Each waits, and takes tensors that are `plain`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import rml
from rml.client.groups.collectives.calls import ELEMENTS
from rml.torch.sequence import TimeLeft
from rml.torch.tensors import assign

_OPS = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "AVG": "mean",
    "PRODUCT": "prod",
    "MIN": "min",
    "MAX": "max",
    "BAND": "and",
    "BOR": "or",
    "BXOR": "xor",
}


class Reduction:
    """One of torch's ops on one dtype."""

    def __init__(self, op: ReduceOp, dtype: torch.dtype) -> None:
        name, whole = op.op.name, not (dtype.is_floating_point or dtype.is_complex)
        refused = {"PREMUL_SUM"} if whole else {"BAND", "BOR", "BXOR"}
        refused |= {"AVG"} if dtype == torch.bool else {"MIN", "MAX"} if dtype.is_complex else set()
        if name in refused or str(dtype).removeprefix("torch.") not in ELEMENTS:
            raise TypeError(f"ReduceOp.{name} is not defined for {dtype}: convert the tensor")
        # torch 2.11 has no `op.factor`.
        self._factor = op.__getstate__()[1] if name == "PREMUL_SUM" else None
        self._divides = name == "AVG" and whole  # towards zero, as NCCL does
        self.op = "sum" if self._divides else _OPS[name]

    def before(self, tensor: Tensor) -> Tensor:
        if self._divides:
            return tensor.long()  # so that the sum does not wrap
        return tensor if self._factor is None else (tensor * self._factor).to(tensor.dtype)

    def after(self, tensor: Tensor, result: Tensor, size: int) -> None:
        assign(tensor, result.div(size, rounding_mode="trunc") if self._divides else result)


class Collectives:
    def __init__(self, group: rml.Group) -> None:
        self._group = group

    def barrier(self, left: TimeLeft) -> None:
        self._group.barrier(timeout=left())

    def broadcast(self, tensor: Tensor, root: int, left: TimeLeft) -> None:
        fills = root != self._group.rank or tensor.is_contiguous()  # which spares the root a copy
        self._group.broadcast(tensor, root, left(), into=tensor if fills else None)

    def allreduce(self, tensor: Tensor, how: Reduction, left: TimeLeft) -> None:
        values = how.before(tensor)
        self._group.allreduce(values, how.op, out=values, timeout=left())
        how.after(tensor, values, self._group.size)

    def allreduce_joined(self, tensors: Sequence[Tensor], how: Reduction, left: TimeLeft) -> None:
        """Of one dtype, in one exchange."""
        if len(tensors) == 1:
            return self.allreduce(tensors[0], how, left)
        joined = torch.cat([each.reshape(-1) for each in tensors])
        self.allreduce(joined, how, left)
        for tensor, values in zip(tensors, joined.split([t.numel() for t in tensors]), strict=True):
            assign(tensor, values)

    def allreduce_sparse(self, tensor: Tensor, left: TimeLeft) -> None:
        """A sum, as DDP asks for the gradient of a sparse embedding."""
        mine = tensor.detach().coalesce()
        axes = mine.sparse_dim()
        given: list[Any] = [list(mine.shape), mine.indices(), mine.values()]
        shapes, indices, values = zip(
            *self._group.allgather_obj(given, timeout=left()), strict=True
        )
        for rank, shape in enumerate(shapes):
            if (shape, len(indices[rank]), values[rank].dtype) != (given[0], axes, mine.dtype):
                raise rml.Mismatch(f"rank {rank} gave a sparse tensor of another shape or dtype")
        total = torch.sparse_coo_tensor(
            torch.cat(indices, 1), torch.cat(values), mine.shape, check_invariants=True
        )
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(total.coalesce().to(tensor.device))

    def reduce(
        self, tensor: Tensor, into: Tensor, how: Reduction, root: int, left: TimeLeft
    ) -> None:
        values = how.before(tensor)
        out = into if (into.shape, into.dtype) == (values.shape, values.dtype) else None
        result = self._group.reduce(values, how.op, root=root, out=out, timeout=left())
        if root == self._group.rank:
            how.after(into, result, self._group.size)

    def reduce_scatter_single(
        self, output: Tensor, tensor: Tensor, how: Reduction, left: TimeLeft
    ) -> None:
        rows, own = how.before(tensor).reshape(self._group.size, *output.shape), output[None]
        out = own if own.dtype == rows.dtype else None
        result = self._group.reduce_scatter(rows, how.op, out=out, timeout=left())
        how.after(own, result, self._group.size)

    def reduce_scatter(
        self, output: Tensor, parts: Sequence[Tensor], how: Reduction, left: TimeLeft
    ) -> None:
        if len({part.numel() for part in parts}) == 1:
            joined = torch.cat([part.reshape(-1) for part in parts])
            return self.reduce_scatter_single(output, joined, how, left)
        for root, part in enumerate(parts):
            self.reduce(part, output, how, root, left)

    def allgather(self, outputs: Sequence[Tensor], tensor: Tensor, left: TimeLeft) -> None:
        self._group.allgather(tensor, left(), into=outputs)

    def allgather_single(self, output: Tensor, tensor: Tensor, left: TimeLeft) -> None:
        whole = output.contiguous()
        self._group.allgather(tensor, left(), into=whole.view(-1))
        assign(output, whole)

    def gather(self, outputs: Sequence[Tensor], tensor: Tensor, root: int, left: TimeLeft) -> None:
        self._group.gather(tensor, root, left(), into=outputs)

    def scatter(self, output: Tensor, parts: Sequence[Tensor], root: int, left: TimeLeft) -> None:
        self._group.scatter(parts, root, left(), into=output)

    def alltoall(self, outputs: Sequence[Tensor], parts: Sequence[Tensor], left: TimeLeft) -> None:
        self._group.alltoall(parts, left(), into=outputs)
