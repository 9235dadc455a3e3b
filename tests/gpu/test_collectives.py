"""Collectives on a GPU's arrays give the bits that they give on the host's."""

import numpy as np
import pytest

import rml
from rml.limits import MIB
from tests.gpu.libraries import Array, StandIn
from tests.gpu.test_calls import pending
from tests.support.client_rig import PATIENCE
from tests.support.groups_rig import both_ways, members, together

LARGE = (1203, 1001)  # of floats: several segments for each of a ring's chunks


def numbers(rank, shape, dtype="f4"):
    return (np.random.default_rng(rank).random(shape) * 100).astype(dtype)


def on_each(gpu, groups, action):
    def act(group):
        with gpu.working():
            return action(group)

    return together(act, groups)


@pytest.fixture
def groups(nodes, unique):
    """A leader with a follower, and a leader on its own."""
    with members([nodes[0], nodes[0], nodes[1]], unique) as made:
        yield made


@both_ways
@pytest.mark.parametrize("shape", [(5, 3), LARGE])
def test_reductions(gpu, nodes, unique, shape, direct):
    def reduce(group):
        values = numbers(group.rank, shape)
        expected, given = group.allreduce(values, timeout=PATIENCE), pending(gpu, values)
        result = group.allreduce(given, timeout=PATIENCE)
        assert gpu.holds(result) and np.array_equal(gpu.get(result), expected)
        out = gpu.put(values * 0)
        assert group.iallreduce(given, out=out).wait(PATIENCE) is out
        assert np.array_equal(gpu.get(out), expected)
        share = group.reduce_scatter(given, timeout=PATIENCE)
        assert np.array_equal(gpu.get(share), group.reduce_scatter(values, timeout=PATIENCE))
        rows = gpu.put(np.zeros(share.shape, "f4"))
        assert group.reduce_scatter(given, out=rows, timeout=PATIENCE) is rows
        assert np.array_equal(gpu.get(rows), gpu.get(share))
        at_root = group.reduce(given, root=1, timeout=PATIENCE)
        assert np.array_equal(gpu.get(at_root), expected) if group.rank == 1 else at_root is None
        assert np.array_equal(gpu.get(given), values)
        group.allreduce(given, out=given, timeout=PATIENCE)
        assert np.array_equal(gpu.get(given), expected)

    with members([nodes[0], nodes[0], nodes[1]], unique, direct) as groups:
        on_each(gpu, groups, reduce)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i2"])
def test_a_mean_has_the_dtype_that_it_has_on_the_host(gpu, groups, dtype):
    def reduce(group):
        values = numbers(group.rank, (300, 200), dtype)
        expected = group.allreduce(values, "mean", timeout=PATIENCE)
        result = gpu.get(group.allreduce(pending(gpu, values), "mean", timeout=PATIENCE))
        assert result.dtype == expected.dtype and np.array_equal(result, expected)

    on_each(gpu, groups, reduce)


def test_each_member_and_each_out_may_be_on_either_side(gpu, groups):
    def reduce(group):
        values = numbers(group.rank, (300, 200))
        expected = group.allreduce(values, timeout=PATIENCE)
        given = [values, gpu.put(values), gpu.put(values.T).T][group.rank]
        out = [gpu.put(values), values.copy(), gpu.put(values.T).T][group.rank]
        group.allreduce(given, out=out, timeout=PATIENCE)
        assert np.array_equal(gpu.get(out) if gpu.holds(out) else out, expected)

    on_each(gpu, groups, reduce)


def test_parts_fill_places_on_either_side(gpu, groups):
    def gather(group):
        ours = gpu.put(numbers(group.rank, LARGE)) if group.rank else numbers(0, LARGE)
        into = [np.zeros(LARGE, "f4"), *[gpu.put(np.zeros(LARGE, "f4")) for _ in range(2)]]
        group.allgather(ours, PATIENCE, into=into)
        for rank, got in enumerate([into[0], *map(gpu.get, into[1:])]):
            assert np.array_equal(got, numbers(rank, LARGE))

    on_each(gpu, groups, gather)


def test_an_out_that_overlaps_the_input(gpu, nodes, unique):
    def reduce(group):
        values = numbers(group.rank, 3 * MIB)
        expected, memory = group.allreduce(values[:-MIB], timeout=PATIENCE), gpu.put(values)
        group.allreduce(memory[:-MIB], out=memory[MIB:], timeout=PATIENCE)
        assert np.array_equal(gpu.get(memory)[MIB:], expected)

    with members(nodes[:2], unique) as groups:
        on_each(gpu, groups, reduce)


def test_a_reduction_that_timed_out_leaves_the_array_alone_and_can_be_repeated(gpu, nodes, unique):
    values = numbers(0, 3 * MIB)
    with members(nodes[:2], unique) as (early, late):
        array = gpu.put(values)
        with pytest.raises(rml.Timeout):
            early.allreduce(array, out=array, timeout=0)
        gpu.later(array, values * 0)
        with pytest.raises(ValueError, match="other data"):
            early.allreduce(array, out=array, timeout=0)
        request, again = late.iallreduce(values), gpu.put(values)
        calls = [lambda: request.wait(PATIENCE), lambda: early.allreduce(again, out=again)]
        theirs, _ = together(lambda call: call(), calls)
    assert np.array_equal(theirs, 2 * values) and np.array_equal(gpu.get(again), 2 * values)
    assert not gpu.get(array).any()


def test_those_that_move_data(gpu, groups):
    parts = [numbers(rank, 50_000) for rank in range(3)]
    expected = [part.tobytes() for part in parts]

    def move(group):
        rank = group.rank
        own, into = pending(gpu, parts[rank]), gpu.put(parts[rank])
        assert group.allgather(own, PATIENCE) == expected
        assert group.gather(own, 2, PATIENCE) == (expected if rank == 2 else None)
        assert group.scatter(list(map(gpu.put, parts)), 0, PATIENCE) == expected[rank]
        assert group.alltoall([own] * 3, timeout=PATIENCE) == expected
        assert group.broadcast(None, 1, PATIENCE, into=into) is into
        assert gpu.get(into).tobytes() == expected[1]
        group.sendrecv(own, to=(rank + 1) % 3, into=into, source=(rank - 1) % 3, timeout=PATIENCE)
        assert gpu.get(into).tobytes() == expected[rank - 1]
        group.broadcast_obj({"w": own}, 2, into={"w": into}, timeout=PATIENCE)
        assert gpu.get(into).tobytes() == expected[2]

    on_each(gpu, groups, move)


def test_an_unknown_librarys_result_is_numpys(driver, groups):
    library, ones = StandIn(driver, Array), np.ones(50_000, "i4")

    def reduce(group):
        array = pending(library, ones)
        assert np.array_equal(group.allreduce(array, timeout=PATIENCE), 3 * ones)
        assert group.allreduce(array, "mean", timeout=PATIENCE).dtype == "f8"
        assert group.allreduce(array, out=array, timeout=PATIENCE) is array
        assert np.array_equal(library.get(array), 3 * ones)

    together(reduce, groups)
