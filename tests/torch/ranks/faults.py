"""Ranks that are late, disagree or die. Rank 0, which started the daemon, is the one to die."""

import os
import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import rml.torch

SIZE = 3
WHOLE_EXIT = True  # with work still under way
SHORT = timedelta(milliseconds=100)


def check_a_collective_times_out_and_then_fails_on_all(rank, size):
    group = dist.new_group()
    group.set_timeout(SHORT if rank == 0 else timedelta(hours=1))
    if rank == 0:
        works = [dist.all_reduce(torch.ones(1), group=group, async_op=True) for _ in range(2)]
        for work in works:
            with pytest.raises(rml.Timeout) as caught:
                work.wait()
            assert isinstance(caught.value, RuntimeError) and work.exception() is caught.value
            with pytest.raises(RuntimeError, match="Timeout"):
                work.get_future().wait()
    dist.barrier()
    if rank:
        with pytest.raises(rml.PeerLost):
            dist.all_reduce(torch.ones(1), group=group)


def check_a_barrier_has_its_own_timeout(rank, size):
    group = dist.new_group()
    if rank == 1:
        options = dist.BarrierOptions()
        options.timeout = SHORT
        with pytest.raises(rml.Timeout):
            group.barrier(options).wait()
    group = dist.new_group()
    if rank == 1 and torch.__version__ >= "2.13":
        with pytest.raises(rml.Timeout):
            dist.barrier(group, timeout=SHORT)
    dist.barrier()


def check_a_receive_times_out_and_takes_nothing_later(rank, size):
    group = dist.new_group()
    if rank == 0:
        group.set_timeout(SHORT)
        with pytest.raises(rml.Timeout, match="receive from rank 1"):
            dist.recv(abandoned := torch.zeros(1), 1, group)
        group.set_timeout(timedelta(hours=1))
    dist.barrier()
    if rank == 1:
        dist.send(torch.ones(1), 0, group)
    elif rank == 0:
        dist.recv(tensor := torch.zeros(1), 1, group)
        assert (tensor.item(), abandoned.item()) == (1, 0)


def check_a_message_that_does_not_fit_is_an_error(rank, size):
    group = dist.new_group()
    if rank == 1:
        dist.send(torch.ones(3), 0, group)
    elif rank == 0:
        with pytest.raises(ValueError, match="12"):
            dist.recv(torch.zeros(2), 1, group)
    if rank == 2:
        with pytest.raises(rml.Mismatch):
            dist.broadcast(torch.zeros(3), 0, group)
    else:
        dist.broadcast(torch.zeros(2), 0, group, async_op=True)
    dist.barrier()


def check_a_refusal_in_its_turn_fails_the_later_calls(rank, size):
    group = dist.new_group()
    target = torch.zeros(1).expand(3) if rank == 1 else torch.ones(3)
    first = dist.broadcast(target, 0, group, async_op=True)
    if rank == 1:
        with pytest.raises(rml.Error, match="broadcast was refused on this rank"):
            dist.broadcast(torch.zeros(3), 0, group)
        assert isinstance(first.exception(), TypeError | ValueError)
    dist.barrier()


def check_a_with_block_gives_a_future_s_error_its_kind(rank, size):
    group = dist.group.WORLD.group.split(0)
    if rank == 0:
        with pytest.raises(rml.PeerLost), rml.torch.process_group(group) as adopted:
            adopted.recv([torch.zeros(1)], 1, 0).get_future().wait()
    group.leave()
    dist.barrier()


def check_a_rank_that_never_comes_is_named(rank, size):
    if rank == 0:
        with pytest.raises(RuntimeError, match="waiting for rank 2 in torch's store"):
            dist.new_group([0, 2], SHORT)
    else:
        dist.new_group([0])  # torch names a group by how many each rank has asked for
    dist.barrier()


def check_ctrl_c_ends_a_wait(rank, size):
    group = dist.new_group()
    if rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            dist.barrier(group)
        group.abort()  # in case the signal came before the call
    dist.barrier()
    with pytest.raises(rml.Error):
        dist.barrier(group)


def check_a_regroup_leaves_out_a_rank_that_hangs(rank, size):
    group, awake = dist.group.WORLD.group.split(0), dist.new_group([0, 1])
    if rank != 2:
        with pytest.raises(rml.Timeout), rml.torch.process_group(group) as adopted:
            adopted.barrier().wait(SHORT)
        dist.barrier(awake)
        with rml.torch.process_group(group.regroup(patience=0.5)) as adopted:
            adopted.allreduce(tensor := torch.ones(1)).wait()
        assert tensor.item() == 2
    dist.barrier()


def check_abort_ends_what_waits(rank, size):
    group = dist.new_group()
    if rank == 0:
        works = [dist.barrier(group, async_op=True), dist.irecv(torch.zeros(1), 1, group)]
        group.abort()
        assert all(work.is_completed() and work.exception() for work in works)
    dist.barrier()


def check_a_death_is_an_exception_and_spares_other_groups(rank, size):
    survivors, anyone = dist.new_group([1, 2]), dist.new_group()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    if rank == 0:
        for other in (1, 2):
            dist.recv(torch.zeros(1), other)
        os.kill(os.getpid(), signal.SIGKILL)
    receive = dist.irecv(torch.zeros(1), 0, anyone)
    dist.send(torch.zeros(1), 0)
    with pytest.raises(RuntimeError, match="PeerLost"):
        model(torch.ones(2)).sum().backward()
    for call in (receive.wait, dist.barrier, lambda: dist.send(torch.zeros(1), 0, anyone)):
        with pytest.raises(rml.PeerLost):
            call()
    with pytest.raises(rml.PeerLost, match="rank 0 has gone"):
        dist.new_group()
    dist.all_reduce(tensor := torch.ones(1), group=dist.new_group([1, 2]))
    assert tensor.item() == 2
    # The exit waits for neither of these.
    dist.irecv(torch.zeros(1), 3 - rank, survivors)
    if rank == 1:
        dist.barrier(survivors, async_op=True)
    else:
        with pytest.raises(rml.PeerLost):
            dist.recv(torch.zeros(1), 1, survivors, tag=1)
