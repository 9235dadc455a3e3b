"""PyTorch on rml. Importing this registers the backend "rml" with `torch.distributed`."""

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "rml.torch needs PyTorch: install rml with its extra, as in pip install '.[torch]'",
        name="torch",
    ) from None

import torch.distributed

from rml.torch import backend
from rml.torch.backend import Options, process_group
from rml.torch.group import ProcessGroup

__all__ = ["Options", "ProcessGroup", "process_group"]

# CUDA tensors reach the group all the same. If CUDA were listed, torch would expect every rank to
# have a GPU.
torch.distributed.Backend.register_backend(
    "rml", backend.create, extended_api=True, devices=["cpu"]
)
