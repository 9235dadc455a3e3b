"""Training that outlives a rank, with no checkpoint and no restart of the others.

    rml-cli run -n 4 --restart 1 -- python examples/elastic_training.py

One rank is killed. The other three go on from the same step, and take in its replacement.
"""

import os
import signal

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import rml.torch

STEPS, COPIES = 300, int(os.environ["WORLD_SIZE"])
torch.set_num_threads(1)  # the ranks may share a machine
model = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
step = 0


def loss_of(model, samples):
    inputs = torch.randn(samples, 4)
    return nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True).sin())


def catch_up(group):
    """Everyone takes the state of whoever got furthest. A newcomer is at step 0."""
    global step
    steps = group.allgather_obj(step)
    mine = [step, model.state_dict(), optimizer.state_dict()]
    step, weights, moments = group.broadcast_obj(mine, root=steps.index(max(steps)))
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)


def train(group, ddp):
    """Returns at the end, or when it is time to let somebody in."""
    global step
    while step < STEPS and not group.allreduce(group.waiting, "max"):
        if step == 100 and group.epoch == 0 and group.rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        if step == 200 and group.size < COPIES:
            return  # this toy would finish before a new process has imported torch
        optimizer.zero_grad()
        loss_of(ddp, 128).backward()
        optimizer.step()
        step += 1
        if step % 50 == 0 and group.rank == 0:
            say(group, f"loss {loss_of(model, 20_000):.4f}")


def say(group, text):
    checksum = sum(weights.sum() for weights in model.parameters())
    who = f"rank {group.rank} of {group.size}, pid {os.getpid()}"
    print(f"step {step}, {who}, weights {checksum:.6f}: {text}")


with rml.connect() as client:
    group = client.world()  # a replacement waits here for the others' next regroup
    while True:
        try:
            catch_up(group)
            say(group, "starts")
            with rml.torch.process_group(group) as process_group:
                train(group, DistributedDataParallel(model, process_group=process_group))
            if step == STEPS:
                break
        except rml.PeerLost:
            say(group, "lost a peer")
        group = group.regroup(min_size=COPIES if step == 200 else 1, timeout=120)
    say(group, "done")
