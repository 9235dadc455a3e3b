"""An ordinary DDP script: train.py BACKEND FOLDER. Only the import knows of rml."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from torch import nn

import rml.torch  # noqa: F401

backend, folder = sys.argv[1:]
dist.init_process_group(backend)
rank = dist.get_rank()
torch.manual_seed(rank)
model = nn.Sequential(
    nn.Linear(8, 600), nn.BatchNorm1d(600), nn.Linear(600, 600), nn.Linear(600, 1)
)
ddp = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(ddp.parameters(), 0.001, momentum=0.9)
for step in range(10):
    inputs = torch.randn(16, 8)
    optimizer.zero_grad()
    nn.functional.mse_loss(ddp(inputs), inputs[:, :1]).backward()
    optimizer.step()
    if (rank, step, os.environ.get("TORCHELASTIC_RESTART_COUNT")) == (
        0,
        3,
        os.getenv("DIE_IN", ""),
    ):
        os.kill(os.getpid(), signal.SIGKILL)
with open(f"{folder}/{backend}-{rank}", "wb") as file:
    file.writelines(value.numpy().tobytes() for value in model.state_dict().values())
dist.destroy_process_group()
