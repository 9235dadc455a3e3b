"""One rank of a job that trains on the device that it is told."""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn

import rml.torch  # noqa: F401

dist.init_process_group("rml")
torch.manual_seed(0)
device, rank = sys.argv[1], dist.get_rank()
alone = nn.Sequential(nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 1)).to(device, torch.float64)
shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
for batch in torch.randn(3, dist.get_world_size(), 4, 600, dtype=torch.float64).to(device):
    for model, inputs in (alone, batch), (shared, batch[rank]):
        model.zero_grad()
        model(inputs).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.01).step()
torch.testing.assert_close(list(shared.parameters()), list(alone.parameters()))
dist.destroy_process_group()
print("same")
