"""Tensors as memory. Nothing here counts as a change to autograd, just as in gloo."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rml import errors
from rml.formats.arrays.exporters import check_tensor, layout_of


def plain(tensor: Tensor) -> Tensor:
    """The same memory, apart from autograd. Refuses now what rml would refuse later."""
    if type(tensor).__name__ == "AsyncCollectiveTensor":  # a functional collective's result
        tensor = tensor.wait()
    if not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(
            f"rml takes only CPU and CUDA tensors, and this one is on {tensor.device}: "
            "move it with .cpu(), or give such tensors a group with another backend"
        )
    check_tensor(tensor)
    return tensor.detach()


def assign(tensor: Tensor, values: Tensor) -> None:
    if values is not tensor:
        with torch.inference_mode(tensor.is_inference()):  # a mode belongs to one thread
            tensor.data.copy_(values.reshape(tensor.shape))


def fill(tensor: Tensor, part: bytes, rank: int) -> None:
    """With what that rank gave."""
    if len(part) != tensor.nbytes:
        raise errors.Mismatch(
            f"rank {rank} gave {len(part)} bytes for a tensor of {tensor.nbytes}: "
            "the ranks disagree about its shape or dtype"
        )
    layout_of(tensor).fill(part)


def fill_all(tensors: Sequence[Tensor], parts: Sequence[bytes]) -> None:
    for rank, (tensor, part) in enumerate(zip(tensors, parts, strict=True)):
        fill(tensor, part, rank)
