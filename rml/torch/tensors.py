"""Tensors as memory. Nothing here counts as a change to autograd, just as in gloo."""

import torch
from torch import Tensor

from rml.formats.arrays.exporters import check_tensor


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
