"""torch's calls on CUDA tensors. The ranks are threads, each with a stream of its own."""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.libraries import need_gpu
from tests.gpu.test_calls import pending
from tests.support.client_rig import PATIENCE
from tests.support.groups_rig import members, together
from tests.support.launching import finish
from tests.torch.ranks.names import add_new_names

COUNT = 300_000


@pytest.fixture
def on_two_ranks(nodes, unique):
    def run(gpu, action):
        import rml.torch

        def be(group):
            with gpu.working():
                action(group, group.group.rank)

        with members(nodes[:2], unique) as groups:
            made = [rml.torch.process_group(group, timeout=PATIENCE) for group in groups]
            with made[0], made[1]:
                together(be, made)

    return run


def full(value, count=COUNT):
    return np.full(count, value, "f4")


@pytest.mark.parametrize("async_op", [False, True])
def test_collectives_follow_the_callers_stream(torch_gpu, on_two_ranks, async_op):
    gpu, dist = torch_gpu, torch_gpu.torch.distributed
    add_new_names()

    def check(group, rank):
        def result(call, output, *given, **keywords):
            if work := call(output, *given, group=group, async_op=async_op, **keywords):
                work.wait()
            return gpu.get(output)

        def own(count=COUNT):
            return pending(gpu, full(rank + 1, count))

        both = np.concatenate([full(1), full(2)])
        assert np.array_equal(result(dist.all_reduce, own()), full(3))
        assert np.array_equal(result(dist.all_reduce, own(), dist.ReduceOp.AVG), full(1.5))
        assert np.array_equal(result(dist.broadcast, own(), group_src=1), full(2))
        assert np.array_equal(result(dist.reduce, own(), group_dst=0), full(2 if rank else 3))
        assert np.array_equal(result(dist.all_gather_single, own(2 * COUNT), own()), both)
        assert np.array_equal(result(dist.reduce_scatter_single, own(), own(2 * COUNT)), full(3))
        assert np.array_equal(result(dist.all_to_all_single, own(2 * COUNT), own(2 * COUNT)), both)
        outputs = [own(), own()] if rank == 0 else None
        result(dist.gather, own(), outputs, group_dst=0)
        assert rank or [gpu.get(each)[-1] for each in outputs] == [1, 2]

    on_two_ranks(gpu, check)


def test_sends_and_receives(torch_gpu, on_two_ranks):
    def check(group, rank):
        tensor, into = pending(torch_gpu, full(rank + 1)), pending(torch_gpu, full(9))
        for work in [group.recv([into], 1 - rank, 0), group.send([tensor], 1 - rank, 0)]:
            work.wait()
        assert np.array_equal(torch_gpu.get(into), full(2 - rank))

    on_two_ranks(torch_gpu, check)


@pytest.mark.slow
def test_a_collective_waits_for_no_kernel_that_is_queued_after_it(torch_stand_in, on_two_ranks):
    gpu = torch_stand_in

    def check(group, rank):
        tensor, other = pending(gpu, full(1)), gpu.put(full(0))
        work = group.allreduce([tensor])
        gpu.later(other, full(5))
        work.wait()
        assert np.array_equal(gpu.get(tensor), full(2)) and not gpu.get(other).any()

    on_two_ranks(gpu, check)


@pytest.mark.slow
@pytest.mark.lengthy
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_ddp_learns_what_one_process_would(device):
    need_gpu("torch") if device == "cuda" else pytest.importorskip("torch")
    launcher = [sys.executable, "-m", "rml_cli", "run", "--local-daemons", "2", "--per-node", "1"]
    script = Path(__file__).with_name("ddp.py")
    ended = finish([*launcher, "--", sys.executable, script, device])
    assert ended.stdout.split() == ["same"] * 2, ended.stderr
