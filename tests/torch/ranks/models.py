"""What torch builds on a process group ends with the weights that it has on gloo. Four ranks."""

import copy
import functools
import tempfile
import warnings

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

SIZE = 4
device = torch.get_default_device


@functools.cache
def gloo():
    warnings.simplefilter("ignore")  # of torch, about its own old calls
    return dist.new_group(backend="gloo")


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 33), nn.Tanh(), nn.Linear(33, 8))


def train(model, optimizer=None, steps=4, batch=lambda: torch.randn(5, 8)):
    torch.manual_seed(dist.get_rank())
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(batch()) - 1).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


def as_on_gloo(weights_on, **tolerance):
    ours = weights_on(dist.group.WORLD)
    torch.testing.assert_close(ours, weights_on(gloo()), **tolerance)
    assert not torch.equal(ours[0], next(network().parameters()))


def check_ddp_with_its_options(rank, size):
    def weights_on(group, **options):
        model = network().append(nn.BatchNorm1d(8))
        model.unused = nn.Identity()
        if options.get("find_unused_parameters"):
            model.unused.weight = nn.Parameter(torch.ones(1))
        ddp = DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.001, **options)
        return train(ddp)

    for option in ("find_unused_parameters", "static_graph", "gradient_as_bucket_view"):
        as_on_gloo(lambda group: weights_on(group, **{option: True}))  # noqa: B023


def check_ddp_with_sparse_gradients(rank, size):
    def weights_on(group):
        model = network().insert(0, nn.Embedding(20, 8, sparse=True))
        ddp = DistributedDataParallel(model, process_group=group)
        return train(ddp, batch=lambda: torch.randint(20, (5,)))

    as_on_gloo(weights_on)


def check_ddp_with_uneven_inputs(rank, size):
    def weights_on(group):
        ddp = DistributedDataParallel(network(), process_group=group)
        with warnings.catch_warnings(), ddp.join():  # which would change the filters for good
            train(ddp, steps=2 + dist.get_rank())
        return list(ddp.parameters())

    as_on_gloo(weights_on)


def check_ddp_with_hooks(rank, size):
    def halved(group):
        ddp = DistributedDataParallel(network(), process_group=group)
        ddp.register_comm_hook(group, default_hooks.fp16_compress_hook)
        return train(ddp)

    def low_rank(group):
        ddp = DistributedDataParallel(network(), process_group=group)
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return train(ddp)

    as_on_gloo(halved, rtol=0, atol=1e-3)
    as_on_gloo(low_rank)


def reference():
    return train(DistributedDataParallel(network(), process_group=gloo()))


def check_zero_redundancy(rank, size):
    ddp = DistributedDataParallel(network())
    optimizer = ZeroRedundancyOptimizer(ddp.parameters(), torch.optim.SGD, lr=0.1)
    torch.testing.assert_close(train(ddp, optimizer), reference())


def check_fully_shard_on_one_axis_and_two(rank, size):
    for shape, names in (((4,), ("shard",)), ((2, 2), ("replicate", "shard"))):
        mesh, model = init_device_mesh(device().type, shape, mesh_dim_names=names), network()
        for module in (model[0], model):
            fully_shard(module, mesh=mesh)
        model.set_allocate_memory_from_process_group_for_comm(len(shape) == 2)  # we have none
        weights = [each.full_tensor() for each in train(model)]
        torch.testing.assert_close(weights, reference())


def check_the_fsdp_class(rank, size):
    model = FullyShardedDataParallel(network(), device_id=device())
    train(model)
    with FullyShardedDataParallel.summon_full_params(model):
        weights = [each.detach().clone() for each in model.parameters()]
    torch.testing.assert_close(weights, reference())


def check_dtensors_and_their_checkpoints(rank, size):
    mesh, whole = DeviceMesh(device().type, [[0, 1], [2, 3]]), torch.arange(35.0).view(5, 7)
    spread = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    moved = spread.redistribute(mesh, [Replicate(), Shard(0)])
    torch.testing.assert_close((moved @ spread.T).full_tensor(), whole @ whole.T)
    folder, loaded = f"{tempfile.gettempdir()}/checkpoint", {"it": copy.deepcopy(moved).zero_()}
    checkpoint.async_save({"it": spread}, checkpoint_id=folder).result()
    checkpoint.load(loaded, checkpoint_id=folder)
    torch.testing.assert_close(loaded["it"].full_tensor(), whole)
