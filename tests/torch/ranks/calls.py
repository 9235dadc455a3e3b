"""Every call of torch.distributed, on three ranks. Each rank can work out what the others gave."""

import functools
import threading
import tracemalloc
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import rml.torch

SIZE = 3
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def of(rank, *shape, dtype=torch.float32):
    """Small whole numbers, so that every order of a sum gives the same bits."""
    generator = torch.Generator().manual_seed(rank)
    bound = 2 if dtype == torch.bool else 5
    values = torch.randint(bound, shape, generator=generator, device="cpu")
    return values.to(torch.get_default_device(), dtype)


def total(size, *shape):
    return sum(of(rank, *shape) for rank in range(size))


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def check_every_op_on_every_dtype(rank, size):
    for dtype in (*FLOATS, *INTEGERS, torch.bool):
        for op, combine in (ARITHMETIC | ({} if dtype in FLOATS else BITWISE)).items():
            expected = functools.reduce(combine, (of(r, 6, 5, dtype=dtype) for r in range(size)))
            tensor, part = of(rank, 6, 5, dtype=dtype), torch.empty(2, 5, dtype=dtype)
            dist.reduce_scatter_single(part, tensor, op)
            same(part, expected.chunk(size)[rank])
            dist.reduce(tensor, 1, op)
            same(tensor, expected if rank == 1 else of(rank, 6, 5, dtype=dtype))
            dist.all_reduce(tensor := of(rank, 6, 5, dtype=dtype), op)
            same(tensor, expected)


def check_averages_and_factors(rank, size):
    for dtype in (*FLOATS, torch.complex64):
        dist.all_reduce(tensor := of(rank, 7, dtype=dtype), ReduceOp.AVG)
        torch.testing.assert_close(tensor, total(size, 7).to(dtype) / size)
    dist.all_reduce(tensor := -of(rank, 7, dtype=torch.int32), ReduceOp.AVG)
    same(tensor, -(total(size, 7) // size).int())
    dist.all_reduce(tensor := torch.tensor([100], dtype=torch.int8), ReduceOp.AVG)
    assert tensor.item() == 100
    for factor in (0.5, torch.tensor([0.5])):
        op = dist._make_nccl_premul_sum(factor)
        dist.reduce_scatter_single(part := torch.empty(2), tensor := of(rank, 6), op)
        same(part, total(size, 6).chunk(size)[rank] / 2)
        dist.all_reduce(tensor, op)
        same(tensor, total(size, 6) / 2)


def check_tensors_of_any_shape_and_kind(rank, size):
    for shape in ((), (0,), (3, 0), (700_001,)):
        dist.all_reduce(tensor := of(rank, *shape))
        same(tensor, total(size, *shape))
        dist.broadcast(tensor := of(rank, *shape), 2)
        same(tensor, of(2, *shape))
    dist.all_reduce((tensor := of(rank, 4, 6))[:, ::2].T)
    same(tensor[:, ::2], total(size, 4, 6)[:, ::2])
    same(tensor[:, 1::2], of(rank, 4, 6)[:, 1::2])
    dist.broadcast((tensor := of(rank, 4, 6)).T, 1)
    same(tensor, of(1, 4, 6))
    dist.all_reduce(weight := of(rank, 3).requires_grad_())
    same(weight.detach(), total(size, 3))
    weight.untyped_storage().resize_(0)  # as FSDP does
    with torch.inference_mode():
        dist.all_reduce((tensor := of(rank, 4, 6)).T, async_op=True).wait()
    same(tensor, total(size, 4, 6))
    dist.all_reduce(sparse := of(rank, 4, 6).to_sparse(1))
    same(sparse.to_dense(), total(size, 4, 6))


def check_gathers_and_scatters_of_uneven_parts(rank, size):
    everyone = [of(r, r * 2, 3) for r in range(size)]
    blank = lambda: [torch.empty_like(each) for each in everyone]  # noqa: E731
    dist.all_gather(parts := blank(), everyone[rank])
    same(parts, everyone)
    dist.gather(everyone[rank], parts := blank() if rank == 1 else None, 1)
    same(parts, everyone if rank == 1 else None)
    dist.scatter(part := blank()[rank], everyone if rank == 2 else None, 2)
    same(part, everyone[rank])
    dist.reduce_scatter(part, everyone)
    same(part, size * everyone[rank])
    dist.reduce_scatter(part := torch.empty(2), list(of(rank, size, 2)))
    same(part, total(size, size, 2)[rank])
    whole = torch.zeros(size, 4)
    whole[rank] = of(rank, 4)
    dist.all_gather_single(whole.view(-1), whole[rank])  # in place, as FSDP does
    same(whole, torch.stack([of(r, 4) for r in range(size)]))


def check_large_tensors_that_lie_in_each_other(rank, size):
    """As FSDP gives them."""
    everyone = torch.stack([of(r, size, 100_001) for r in range(size)])
    whole = everyone[rank].clone()
    dist.all_gather_single(whole.view(-1), whole[rank])
    same(whole, everyone[range(size), range(size)])
    dist.all_to_all_single(whole, whole.copy_(everyone[rank]))
    same(whole, everyone[:, rank])
    dist.reduce_scatter_single(whole[rank], whole.copy_(everyone[rank]).view(-1))
    same(whole[rank], everyone.sum(0)[rank])
    dist.reduce(whole.copy_(everyone[rank]), 1)
    same(whole, everyone.sum(0) if rank == 1 else everyone[rank])


def check_a_broadcast_copies_nothing_and_takes_an_expanded_root(rank, size):
    tensor = of(rank, 4 << 20).cpu()
    tracemalloc.start()
    dist.broadcast(tensor, 0)
    assert tracemalloc.get_traced_memory()[1] < tensor.nbytes / 2
    tracemalloc.stop()
    dist.broadcast(tensor := of(1, 1).expand(3) if rank == 1 else torch.zeros(3), 1)
    same(tensor, of(1, 1).expand(3))


def check_all_to_all(rank, size):
    def part(source, target):
        return of(10 * source + target, (source + 2 * target) % 4, 2)

    going, coming = [part(rank, r) for r in range(size)], [part(r, rank) for r in range(size)]
    dist.all_to_all(parts := [torch.empty_like(each) for each in coming], going)
    same(parts, coming)
    output = torch.empty_like(torch.cat(coming))
    dist.all_to_all_single(output, torch.cat(going), list(map(len, coming)), list(map(len, going)))
    same(output, torch.cat(coming))
    dist.all_to_all_single(output := torch.empty(size, 2), of(rank, size, 2))
    same(output, torch.stack([of(r, size, 2)[rank] for r in range(size)]))


def check_coalesced_calls(rank, size):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        future = dist.all_reduce_coalesced([of(rank, 2, 2), of(rank, 5)], async_op=True)
        same(future.wait(), [total(size, 2, 2), total(size, 5)])
        parts = [[torch.empty(2), torch.empty(3)] for _ in range(size)]
        dist.all_gather_coalesced(parts, [of(rank, 2), of(rank, 3)])
        same(parts, [[of(r, 2), of(r, 3)] for r in range(size)])
    with dist._coalescing_manager():
        dist.all_reduce(floats := of(rank, 3))
        dist.all_reduce(integers := of(rank, 4).long())
    same([floats, integers], [total(size, 3), total(size, 4).long()])
    with dist._coalescing_manager(async_ops=True) as manager:
        for whole in (wholes := [torch.empty(size * n) for n in (1, 2)]):
            dist.all_gather_single(whole, of(rank, len(whole) // size))
    manager.wait()
    same(wholes, [torch.cat([of(r, n) for r in range(size)]) for n in (1, 2)])
    with dist._coalescing_manager():
        for part in (parts := [torch.empty(n) for n in (1, 2)]):
            dist.reduce_scatter_single(part, of(rank, size * len(part)))
    same(parts, [total(size, size * n).chunk(size)[rank] for n in (1, 2)])


def check_objects(rank, size):
    everyone = [{"rank": r, "text": "x" * r} for r in range(size)]
    dist.all_gather_object(got := [None] * size, everyone[rank])
    assert got == everyone
    dist.gather_object(everyone[rank], got := [None] * size if rank == 2 else None, 2)
    assert got == (everyone if rank == 2 else None)
    dist.broadcast_object_list(got := [everyone[rank], rank], 1)
    assert got == [everyone[1], 1]
    dist.scatter_object_list(got := [None], everyone if rank == 0 else None, 0)
    assert got == [everyone[rank]]
    if rank == 0:
        dist.send_object_list(everyone, 2)
    elif rank == 2:
        assert dist.recv_object_list(got := [None] * size, 0) == 0 and got == everyone


def check_tags_and_any_source(rank, size):
    if rank:
        for tag in (5, -1, 0):
            dist.send(of(10 * rank + tag, 4), 0, tag=tag)
    else:
        sources = set()
        for _ in range(1, size):
            sources.add(source := dist.recv(tensor := torch.empty(4)))
            same(tensor, of(10 * source, 4))
        assert sources == set(range(1, size))
        for source in sources:
            for tag in (-1, 5):
                dist.recv(tensor := torch.empty(4, 2)[:, 0], source, tag=tag)
                same(tensor, of(10 * source + tag, 4))
    dist.barrier()


def check_a_ring_of_large_messages(rank, size):
    right, left, ghost = (rank + 1) % size, (rank - 1) % size, torch.empty(3_000_000)
    calls = [
        dist.P2POp(dist.isend, of(rank, 3_000_000), right),
        dist.P2POp(dist.irecv, ghost, left),
    ]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    same(ghost, of(left, 3_000_000))


def check_work_goes_on_while_the_caller_is_elsewhere(rank, size):
    """Rank 0 starts things that cannot end yet, and then makes no call until they have."""
    right, left, ghost = (rank + 1) % size, (rank - 1) % size, torch.empty(3_000_000)
    if rank:
        dist.recv(torch.empty(1), 0, tag=9)
    works = [
        dist.irecv(ghost, left),
        dist.all_reduce(large := of(rank, 1_000_000), async_op=True),
        dist.broadcast(small := of(rank, 3), 1, async_op=True),
        dist.barrier(async_op=True),
    ]
    if rank == 0:
        assert not any(work.is_completed() for work in works)
        for work in works[:2]:
            with pytest.raises(rml.Timeout, match="not done"):
                work.wait(timedelta(milliseconds=10))
        for other in range(1, size):
            dist.send(torch.empty(1), other, tag=9)
    works.append(dist.isend(of(rank, 3_000_000), right))
    done = threading.Event()
    torch.futures.collect_all([work.get_future() for work in works]).then(lambda _: done.set())
    assert done.wait(60)
    assert all(work.is_completed() and work.wait() for work in works)
    same([ghost, large, small], [of(left, 3_000_000), total(size, 1_000_000), of(1, 3)])
    assert works[1].get_future().value()[0] is large


def check_a_callback_may_start_and_wait_for_another_call(rank, size):
    """As PowerSGD's hook does."""

    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if rank:
        dist.recv(torch.empty(1), 0)
    future = dist.all_reduce(of(rank, 3), async_op=True).get_future().then(again)
    for other in range(1, size) if rank == 0 else ():
        dist.send(torch.empty(1), other)
    same(future.wait(), size * total(size, 3))


def check_subgroups(rank, size):
    pairs = [dist.new_group([0, 2]), dist.new_group([1, 2]), dist.new_group([1])]
    works = [
        (group, tensor := of(rank, 3), dist.all_reduce(tensor, group=group, async_op=True))
        for group in pairs[:: -1 if rank == 2 else 1]  # groups keep no order with each other
        if group != dist.GroupMember.NON_GROUP_MEMBER
    ]
    for group, tensor, work in works:
        work.wait()
        members = dist.get_process_group_ranks(group)
        same(tensor, sum(of(member, 3) for member in members))
        assert dist.get_backend(group) == group.name() == "rml"
    if rank:
        dist.broadcast(tensor := of(rank, 3), 2, pairs[1])
        same(tensor, of(2, 3))
        assert (
            dist.send(tensor, 1, pairs[1]) is None
            if rank == 2
            else dist.recv(tensor, None, pairs[1]) == 2
        )
    for group in pairs:
        dist.destroy_process_group(group)


def check_a_subgroup_that_only_its_members_ask_for(rank, size):
    """Each asks for one, as torch names a group by how many a rank has asked for."""
    members = [1] if rank == 1 else [0, 2]
    group = dist.new_group(members, use_local_synchronization=True)
    dist.all_reduce(tensor := of(rank, 3), group=group)
    same(tensor, sum(of(member, 3) for member in members))
    dist.destroy_process_group(group)


def check_a_device_id_changes_nothing(rank, size):
    """Lightning, and many a script, gives one."""
    group = dist.new_group(device_id=torch.device("cuda", 0))
    dist.all_reduce(tensor := of(rank, 3), group=group)
    same(tensor, total(size, 3))
    dist.destroy_process_group(group)


def check_functional_collectives(rank, size):
    world, tensor = dist.group.WORLD, of(rank, size, 2)
    everyone = [of(r, size, 2) for r in range(size)]
    same(functional.all_reduce(tensor, "sum", world) + 0, sum(everyone))
    same(functional.broadcast(tensor, 1, world) + 0, everyone[1])
    same(functional.all_gather_single(tensor, 0, world) + 0, torch.cat(everyone))
    same(functional.reduce_scatter_single(tensor, "sum", 0, world)[0] + 0, sum(everyone)[rank])
    exchanged = functional.all_to_all_single(tensor, None, None, world)
    same(exchanged + 0, torch.stack(everyone)[:, rank])
    same(
        functional.all_reduce_coalesced([tensor], "max", world)[0] + 0,
        torch.stack(everyone).amax(0),
    )
    dist.all_reduce(pending := functional.all_reduce(tensor, "sum", world))
    same(pending + 0, size * sum(everyone))


def check_refusals_name_the_cause_and_harm_nothing(rank, size):
    world, freed, cpu = dist.group.WORLD, torch.ones(4), torch.device("cpu")
    freed.untyped_storage().resize_(0)
    for kind, text, call in [
        (TypeError, "CPU and CUDA", lambda: dist.all_reduce(torch.ones(1, device="meta"))),
        (TypeError, "CPU and CUDA", lambda: dist.isend(torch.ones(1, device="meta"), 0)),
        (TypeError, "freed", lambda: world.broadcast(freed, 0)),
        (TypeError, "sparse", lambda: dist.broadcast(torch.ones(1).to_sparse(), 0)),
        (TypeError, "BAND", lambda: dist.all_reduce(torch.ones(1), ReduceOp.BAND)),
        (TypeError, "float8", lambda: dist.all_reduce(torch.ones(1).to(torch.float8_e5m2))),
        (TypeError, "dtype", lambda: dist.all_gather_single(torch.ones(3), torch.ones(1).int())),
        (ValueError, "exactly", lambda: dist.all_gather_single(torch.ones(4), torch.ones(1))),
        (ValueError, "each of 3", lambda: dist.all_gather([torch.ones(1)], torch.ones(1))),
        (ValueError, "split 4 rows", lambda: dist.all_to_all_single(torch.ones(4), torch.ones(4))),
        (ValueError, "no rank 3", lambda: dist.broadcast(torch.ones(1), 3)),
        (ValueError, "rank", lambda: dist.send(torch.ones(1), 3)),
        (NotImplementedError, "monitored_barrier", world.monitored_barrier),
        (TypeError, "does not support shrinking", lambda: dist.shrink_group([0])),
        (NotImplementedError, "time estimator", dist._time_estimator(world, cpu).__enter__),
        (NotImplementedError, "new_group", lambda: world.split_group([0])),
    ]:
        with pytest.raises(kind, match=text):
            call()
    world.allreduce(tensor := of(rank, 2), ReduceOp.SUM).wait()
    same(tensor, total(size, 2))


def check_a_process_group_of_an_rml_group(rank, size):
    """Here ranks 0 and 2 change places, and torch's default group knows nothing of that."""
    group = dist.group.WORLD.group.split(0, key=-rank)
    with rml.torch.process_group(group, timeout=60) as adopted:
        assert dist.get_rank(adopted) == adopted.rank() == size - 1 - rank
        dist.broadcast(tensor := of(rank, 3), group=adopted, group_src=0)
        same(tensor, of(size - 1, 3))
        same(functional.all_reduce(of(rank, 3), "sum", adopted) + 0, total(size, 3))
        if group.rank != rank:
            with pytest.raises(ValueError, match="not part of group"):
                dist.broadcast(tensor, 1, adopted)
    with pytest.raises(RuntimeError, match="destroyed"):
        adopted.barrier()
    earlier = rml.torch.process_group(group)
    group = group.regroup()
    rml.torch.process_group(group).barrier().wait()
    with pytest.raises(RuntimeError, match="destroyed"):
        earlier.barrier()
    with pytest.raises(TypeError, match="blocking client"):
        rml.torch.process_group(dist.group.WORLD)


def check_a_second_init_on_the_same_store(rank, size):
    store = dist.distributed_c10d._get_default_store().underlying_store
    world = dist.group.WORLD
    unawaited = dist.all_reduce(tensor := of(rank, 2), async_op=True)
    dist.destroy_process_group()
    assert unawaited.is_completed()
    with pytest.raises(RuntimeError, match="destroyed"):
        world.barrier()
    dist.init_process_group("rml", store=store, rank=rank, world_size=size)
    dist.all_reduce(tensor)
    same(tensor, size * total(size, 2))


def check_subgroups_beside_a_default_group_of_gloo(rank, size):
    """Each pair starts a daemon, as only one of the two has the other pair's."""
    store = dist.PrefixStore("gloo", dist.distributed_c10d._get_default_store())
    dist.destroy_process_group()
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    for pair in ([0, 1], [1, 2]):
        group = dist.new_group(pair, backend="rml")
        if rank in pair:
            dist.all_reduce(tensor := of(rank, 3), group=group)
            same(tensor, sum(of(member, 3) for member in pair))
    dist.destroy_process_group()
