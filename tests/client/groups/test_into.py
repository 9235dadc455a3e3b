"""Collectives that send arrays from where they lie, and fill those of their caller."""

import contextlib
import mmap
import tracemalloc
import weakref

import numpy as np
import pytest

import rml
from tests.support.faces import in_background
from tests.support.groups_rig import both_ways, members, together
from tests.support.regions_rig import MIB, PATIENCE
from tests.support.waiting import until

pytestmark = [pytest.mark.xdist_group("collectives"), both_ways]

small_and_large = pytest.mark.parametrize("count", [3, 300_001])


@pytest.fixture
def groups(nodes, unique, direct):
    with members([nodes[0], nodes[1], nodes[0]], unique, direct) as groups:
        yield groups


def rows(rank, count):
    """What that rank has for each."""
    return np.arange(3 * count).reshape(3, count) * (rank + 1)


def for_rank(rank, count):
    return np.stack([rows(source, count)[rank] for source in range(3)])


@pytest.mark.parametrize("step", [1, 2], ids=["flat", "strided"])
def test_parts_of_any_sizes_fill_their_places(groups, step):
    def part(source, target):
        return np.arange([0, 3, 10_000, 300_001][(source + 2 * target) % 4]) + source

    def check(call, given, wanted, *root):
        into = [np.zeros(step * len(each), int)[::step] for each in wanted]
        assert call(given, *root, into=into, timeout=PATIENCE) is into
        assert all(map(np.array_equal, into, wanted))

    def work(group):
        me, ranks = group.rank, range(3)
        outward, inward = [part(me, each) for each in ranks], [part(each, me) for each in ranks]
        check(group.alltoall, outward, inward)
        for root in ranks:
            check(group.allgather, outward[root], [part(each, root) for each in ranks])
            if me == root:
                check(group.gather, outward[root], inward, root)
            else:
                assert group.gather(outward[root], root, PATIENCE, into=[]) is None
            into = np.zeros(step * len(inward[root]), int)[::step]
            assert group.scatter(outward, root, PATIENCE, into=into) is into
            assert np.array_equal(into, inward[root])

    together(work, groups)


def test_one_buffer_is_shared_evenly(groups):
    def work(group):
        for into in np.zeros(3, "i2"), bytearray(6), memoryview(bytearray(6)).cast("B", (3, 2)):
            assert group.allgather(np.int16(257 * group.rank), PATIENCE, into=into) is into
            assert bytes(into) == bytes([0, 0, 1, 1, 2, 2])

    together(work, groups)


@small_and_large
def test_what_is_given_may_lie_in_what_is_filled(groups, count):
    def work(group):
        me, firsts = group.rank, for_rank(0, count)
        for place in range(3):  # FSDP gives its own
            whole = np.zeros((3, count), int)
            whole[place] = firsts[me]
            assert np.array_equal(group.allgather(whole[place], PATIENCE, into=whole), firsts)
        for turned in (lambda it: it), (lambda it: it[::-1]), (lambda it: it.reshape(-1, 3).T):
            into = turned(given := rows(me, count))
            assert np.array_equal(group.alltoall(given, PATIENCE, into=into), for_rank(me, count))
        for place in range(3):
            out = (given := rows(me, count))[place : place + 1]
            assert group.reduce_scatter(given, out=out, timeout=PATIENCE) is out
            assert np.array_equal(out[0], 6 * rows(0, count)[me])

    together(work, groups)


def test_a_member_that_fills_one_buffer_thrice_passes_on_what_it_got(groups):
    def work(group):
        into = [np.zeros(MIB, int)] * 3 if group.rank == 0 else np.zeros((3, MIB), int)
        group.allgather(rows(group.rank, MIB)[0], PATIENCE, into=into)
        assert group.rank == 0 or np.array_equal(into, for_rank(0, MIB))

    together(work, groups)


def test_large_arrays_are_not_copied(nodes, unique, direct):
    def work(group):
        given, into = arrays[group.rank]
        group.broadcast(None, 0, PATIENCE, into=into)
        group.allgather(into[group.rank], PATIENCE, into=into)
        group.gather(given[0], 1, PATIENCE, into=into)
        group.scatter(given, 1, PATIENCE, into=into[0])
        group.alltoall(given, PATIENCE, into=into)
        group.reduce_scatter(given, out=into[:1], timeout=PATIENCE)

    arrays = np.ones((2, 2, 2, 16 * MIB), "u1")
    with members(nodes[:2], unique, direct) as groups:
        together(work, groups)  # for the buffers that stay
        tracemalloc.start()
        try:
            together(work, groups)
            assert tracemalloc.get_traced_memory()[1] < 8 * MIB
        finally:
            tracemalloc.stop()


@small_and_large
@pytest.mark.parametrize("step", [1, 2], ids=["flat", "strided"])
@pytest.mark.parametrize("call", ["allgather", "gather", "scatter", "alltoall"])
def test_a_place_of_another_size_is_a_mismatch(groups, call, step, count):
    def work(group):
        given, into = rows(group.rank, count), list(np.zeros((3, count), int))
        if group.rank == 0:
            into[1] = np.zeros(step * (count + 1), int)[::step]
        with pytest.raises(rml.Mismatch, match=f"into {8 * count + 8} bytes.*with {8 * count} "):
            if call == "scatter":
                group.scatter(given, 1, PATIENCE, into=into[1])
            else:
                getattr(group, call)(given if call == "alltoall" else given[0], into=into)
            group.barrier(PATIENCE)

    together(work, groups)


def test_refusals_change_nothing(groups):
    group, three = groups[0], np.zeros((3, 2))
    for error, text, call in [
        (ValueError, r"`into`, of \(2, 2\)", lambda: group.allgather(three[0], into=three[:2])),
        (ValueError, "2 buffers for 3", lambda: group.allgather(three[0], into=[*three[:2]])),
        (ValueError, "has 48 bytes.* 16", lambda: group.gather(three, into=three)),
        (
            TypeError,
            "not generator",
            lambda: group.alltoall(three, into=(it for it in three)),
        ),
        (TypeError, "read-only", lambda: group.scatter(three, 1, into=bytes(16))),
        (ValueError, r"the result \(1, 2\)", lambda: group.reduce_scatter(three, out=three)),
        (TypeError, "`out` holds int", lambda: group.reduce(three, out=three.astype(int))),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert together(lambda group: group.allreduce(1, timeout=PATIENCE), groups) == [3] * 3


@small_and_large
@pytest.mark.parametrize(("dtype", "op"), [("f4", "sum"), (">f8", "max"), ("i4", "mean")])
def test_reductions_fill_out(groups, dtype, op, count):
    def work(group):
        for shape in (2, count), (count + 1,):  # a rank with no row, and shares that differ
            given = (np.arange(np.prod(shape)).reshape(shape) + group.rank).astype(dtype)
            whole = group.allreduce(given, op, timeout=PATIENCE)
            share = np.array_split(whole, 3)[group.rank]
            for out in np.zeros_like(share), np.zeros_like(share)[::-1]:
                assert group.reduce_scatter(given, op, out=out, timeout=PATIENCE) is out
                assert np.array_equal(out, share)
            out = np.zeros_like(whole)
            result = group.reduce(given, op, root=1, out=out, timeout=PATIENCE)
            if group.rank == 1:
                assert result is out and np.array_equal(out, whole)
            else:
                assert result is None and not out.any()

    together(work, groups)


@pytest.mark.parametrize("call", ["alltoall", "allgather", "reduce_scatter"])
def test_one_that_has_timed_out_leaves_its_arrays_alone(groups, call):
    def make(group, given, into, timeout=PATIENCE):
        if call == "reduce_scatter":
            return group.reduce_scatter(given, out=into[:1], timeout=timeout)
        return getattr(group, call)(given if call == "alltoall" else given[0], timeout, into=into)

    def fresh(group):
        return make(group, rows(group.rank, MIB), np.zeros((3, MIB), int))

    wanted, early = together(fresh, groups), groups[0]
    given, into = rows(0, MIB), np.zeros((3, MIB), int)
    with pytest.raises(rml.Timeout):
        make(early, given, into, 0.02)
    given[:] = into[:] = -1
    others = [in_background(fresh, group) for group in groups[1:]]
    while not all(each.done() for each in others):
        early._client.nodes()
    assert (into == -1).all()
    with pytest.raises(ValueError, match="with other data"):
        make(early, given, into)
    results = [make(early, rows(0, MIB), into), *[each.result() for each in others]]
    assert all(map(np.array_equal, results, wanted))


@pytest.mark.parametrize(
    ("call", "given"),
    [
        ("alltoall", lambda whole: [memoryview(row) for row in whole]),
        ("alltoall", lambda whole: [[row[:1], row[1:]] for row in whole]),
        ("alltoall", lambda whole: whole[:, ::-1]),
        ("reduce_scatter", lambda whole: whole[:, ::-1]),
        ("allreduce", lambda whole: whole[:, ::-1]),
    ],
)
def test_one_that_fills_its_input_can_be_repeated(groups, call, given):
    def work(group):
        whole = rows(group.rank, MIB)
        wanted = getattr(group, call)(given(whole), timeout=PATIENCE)
        into = whole[:1] if call == "reduce_scatter" else whole
        named = {"into" if call == "alltoall" else "out": into}
        for timeout in [0.002] * 20 + [PATIENCE]:
            with contextlib.suppress(rml.Timeout):
                getattr(group, call)(given(whole), timeout=timeout, **named)
                break
        assert into.tobytes() == b"".join(wanted)

    together(work, groups)


@pytest.mark.parametrize("over", [lambda it: it, lambda it: np.frombuffer(it, "u1")[:]])
def test_an_mmap_that_was_given_can_be_closed_after_a_time_out(groups, over):
    with mmap.mmap(-1, MIB) as memory, contextlib.suppress(rml.Timeout):
        groups[0].allgather(over(memory), 0)
    gathered = together(lambda group: group.allgather(bytes(MIB), PATIENCE), groups)
    assert gathered == [[bytes(MIB)] * 3] * 3


@pytest.mark.parametrize("who_leaves", [0, 1])
def test_one_that_has_failed_lets_go_of_its_arrays(groups, who_leaves):
    arrays = [np.zeros((3, MIB)) for _ in range(2)]
    alive = [weakref.ref(each) for each in arrays]
    with contextlib.suppress(rml.Timeout):
        groups[0].alltoall(arrays.pop(), 0, into=arrays.pop())
    assert all(each() is not None for each in alive)
    groups[who_leaves].leave()
    # A provider holds what it is sending until the peer reads, so all make calls.
    until(lambda: [it._client.nodes() for it in groups] and all(each() is None for each in alive))
