"""Reductions, checked against NumPy."""

import array
import contextlib
import ctypes
import functools
import math

import numpy as np
import pytest

import rml
import rml.testing
from rml.client.core import arguments
from rml.client.groups.collectives import arithmetic, calls
from tests.support.faces import in_background
from tests.support.groups_rig import both_ways, members, together
from tests.support.regions_rig import MIB, PATIENCE
from tests.support.waiting import until

pytestmark = [
    pytest.mark.xdist_group("reductions"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
DTYPES = [*"?bBhHiIlLefdgFDG", ">i4", ">f8", ">f2", ">c8"]


def sample(dtype, shape, rank):
    """Small whole numbers, so that no order of operations rounds; and some NaN."""
    chance, kind = np.random.default_rng(rank), np.dtype(dtype).kind
    if kind in "iu":
        return chance.integers(0, 2**64, shape, np.uint64).astype(dtype)
    values = chance.integers(-2, 4, shape).astype(float)
    if kind == "c":
        values = values + 1j * chance.integers(-1, 2, shape)
    if kind != "b":
        values = np.where(chance.random(shape) < 0.02, np.nan, values)
    return np.asarray(values).astype(dtype)


def expected(op, arrays):
    if op == "mean":
        return np.mean(arrays, axis=0)
    return functools.reduce((UFUNCS | BITWISE)[op], arrays)


def check(result, op, arrays):
    wanted, given = expected(op, arrays), arrays[0].dtype
    assert result.dtype == (np.float64 if op == "mean" and given.kind in "biu" else given)
    assert result.shape == wanted.shape
    if op != "mean":
        np.testing.assert_array_equal(result, wanted)
    else:
        scale = np.abs(np.nan_to_num(np.array(arrays, complex))).max(initial=1)
        tolerance = 4 * scale * np.finfo(result.dtype).eps
        np.testing.assert_allclose(result, wanted, atol=float(tolerance), rtol=0)


def test_every_op_and_dtype(nodes, unique):
    def work(group):
        for dtype in DTYPES:
            for op in [*UFUNCS, "mean", *(BITWISE if np.dtype(dtype).kind in "biu" else ())]:
                for shape in (), (0, 3), (67,), (70_001 // np.dtype(dtype).itemsize,):
                    arrays = [sample(dtype, shape, rank) for rank in range(group.size)]
                    check(group.allreduce(arrays[group.rank], op, timeout=PATIENCE), op, arrays)

    with members([nodes[0], nodes[1], nodes[0]], unique) as groups:
        together(work, groups)


@pytest.mark.parametrize("op", UFUNCS)
def test_every_half_is_rounded_as_numpy_and_torch_do(op):
    bits = np.arange(2**16, dtype=np.uint16)
    others = [np.random.default_rng(0).permutation(bits), bits, np.roll(bits, 1025)]

    def combined(name, other):
        kernel = arithmetic.Arithmetic(calls.ELEMENTS.index(name), calls.OPS.index(op))
        return np.frombuffer(kernel.combined(bytes(bits), bytes(other)), np.uint16).copy()

    for other in others:
        wanted = UFUNCS[op](bits.view("e"), other.view("e"))
        np.testing.assert_array_equal(combined("float16", other).view("e"), wanted)

        def widen(each):
            return (each.astype(np.uint32) << 16).view("f")

        exact, got = UFUNCS[op](widen(bits), widen(other)), combined("bfloat16", other)
        nearest = np.round(exact.view(np.uint32) / 2**16).astype(np.uint16)  # a tie goes to even
        np.testing.assert_array_equal(widen(got), np.where(np.isnan(exact), exact, widen(nearest)))


@both_ways
@pytest.mark.parametrize("places", ["0", "01", "000", "012", "0100120", "01020"])
def test_any_layout_gives_all_the_same_bits_run_after_run(nodes, unique, places, direct):
    def work(group):
        bits = []
        for count in 1, 1001, 30_011, 3 * MIB // 4 + 5:
            arrays = [np.random.default_rng(n).random(count, "f") for n in range(group.size)]
            ours, out = arrays[group.rank], np.empty(count, "f")
            result = group.allreduce(ours, timeout=PATIENCE)
            np.testing.assert_allclose(result, np.sum(arrays, axis=0), rtol=1e-6)
            np.testing.assert_allclose(group.allreduce(ours, "mean"), result / group.size, 1e-6)
            assert group.allreduce(ours, out=out) is out
            at_root = group.reduce(ours, root=group.size - 1)
            assert at_root is None if group.rank < group.size - 1 else (at_root == out).all()
            assert group.allreduce(ours, out=ours) is ours
            assert result.tobytes() == out.tobytes() == ours.tobytes()
            bits.append(result.tobytes())
        return bits

    with members([nodes[int(each)] for each in places], unique, direct) as groups:
        first, *others = together(work, groups)
        assert all(other == first for other in others)


@pytest.mark.parametrize("size", [5, 6, 7])
def test_more_leaders_than_a_power_of_two(nodes, unique, size):
    with members([nodes[0]] * size, unique) as groups:
        sums = together(lambda group: group.allreduce(1 << group.rank, timeout=PATIENCE), groups)
        assert sums == [2**size - 1] * size


@both_ways
def test_reduce_scatter_splits_as_numpy_does(nodes, unique, direct):
    def work(group):
        for shape in (0,), (2,), (7, 3), (5, 0), (2, 200_000), (400_001,):
            for op in "sum", "mean":
                arrays = [sample("d", shape, rank) for rank in range(group.size)]
                ours = [np.array_split(each, group.size)[group.rank] for each in arrays]
                check(group.reduce_scatter(arrays[group.rank], op, timeout=PATIENCE), op, ours)

    with members([nodes[0], nodes[1], nodes[0]], unique, direct) as groups:
        together(work, groups)


@pytest.fixture
def pair(nodes, unique):
    with members(nodes[:2], unique) as groups:
        yield groups


@pytest.mark.parametrize("rows", [3, 30_000])
def test_any_strides_and_any_out(pair, rows):
    def work(group):
        whole = np.arange(rows * 4.0).reshape(rows, 4)
        wanted = 2 * whole
        np.testing.assert_array_equal(group.allreduce(np.asfortranarray(whole)), wanted)
        out = np.zeros((rows, 8))
        group.allreduce(whole, out=out[:, ::2])
        np.testing.assert_array_equal(out, np.stack([wanted, 0 * whole], 2).reshape(rows, 8))
        backwards = whole.copy()[::-1]
        np.testing.assert_array_equal(group.allreduce(backwards, out=backwards), wanted[::-1])
        shifted = np.arange(rows * 4.0 + 1)
        np.testing.assert_array_equal(group.allreduce(shifted[:-1], out=shifted[1:]), wanted.flat)
        swapped = whole.astype(">f8")
        np.testing.assert_array_equal(group.allreduce(swapped, out=swapped), wanted)
        unaligned = np.frombuffer(bytearray(b"\0" + whole.tobytes()), offset=1)
        np.testing.assert_array_equal(group.allreduce(unaligned, out=unaligned), wanted.flat)
        halves = np.full(rows * 4, 60_000, "e")
        assert (group.allreduce(halves, "mean", out=halves) == 60_000).all()

    together(work, pair)


def test_a_number_gives_a_number_and_an_array_its_own_kind(pair):
    def both(op, *given):
        first, second = together(lambda g: g.allreduce(given[g.rank], op, timeout=PATIENCE), pair)
        assert repr(first) == repr(second) or isinstance(first, memoryview)
        return first

    for op, one, other, result in [
        ("sum", 2**63, 2**63, 2**64),
        ("sum", 0, 0.5, 0.5),
        ("sum", True, True, 2),
        ("and", True, False, False),
        ("xor", -1, 5, -6),
        ("mean", 1, 2, 1.5),
        ("prod", 2j, 3, 6j),
        ("min", -3, 2.5, -3),
        ("max", 1.0, math.nan, math.nan),
        ("max", math.nan, 1.0, math.nan),
        ("sum", np.float32(1), np.float32(2), np.float32(3)),
        ("sum", np.float64(1), np.float64(2), np.float64(3)),
        ("mean", np.int8(1), np.int8(2), np.float64(1.5)),
        ("sum", array.array("i", [1, 2]), array.array("i", [3, 4]), array.array("i", [4, 6])),
        ("mean", array.array("b", [1]), array.array("b", [2]), array.array("d", [1.5])),
    ]:
        assert repr(both(op, one, other)) == repr(result)
    assert both("or", b"\1\2", b"\4\2") == b"\5\2"


def test_wrong_arguments_raise_and_change_nothing(pair):
    ones, frozen = np.ones(3), np.frombuffer(bytes(24))
    for error, text, given, named in [
        (ValueError, "bad op 'avg': use sum, ", ones, {"op": "avg"}),
        (TypeError, "takes integers or booleans, not float64", ones, {"op": "xor"}),
        (TypeError, "takes integers or booleans, not float", 1.0, {"op": "or"}),
        (TypeError, "cannot reduce datetime64", np.zeros(1, "M8[s]"), {}),
        (TypeError, "cannot reduce object", np.array([None]), {}),
        (TypeError, "mask", np.ma.array([1]), {}),
        (TypeError, "mask", np.ma.array([1]), {"op": "mean"}),
        (TypeError, "an array or a number, not list", [1], {}),
        (TypeError, "read-only", ones, {"out": frozen}),
        (TypeError, "`out` holds float32, and the result float64", ones, {"out": np.ones(3, "f")}),
        (TypeError, "`out` holds >f8", ones, {"out": np.ones(3, ">f8")}),
        (ValueError, r"shape \(4,\), and the result \(3,\)", ones, {"out": np.ones(4)}),
        (TypeError, "`out` is for arrays", 1, {"out": ones}),
    ]:
        with pytest.raises(error, match=text):
            pair[0].allreduce(given, timeout=0, **named)
    with pytest.raises(ValueError, match="first axis"):
        pair[0].reduce_scatter(1.0)
    assert together(lambda group: group.allreduce(1, timeout=PATIENCE), pair) == [2, 2]


@both_ways
@pytest.mark.parametrize("count", [4, MIB])
def test_one_that_times_out_is_repeated_with_the_same_data_only(nodes, unique, count, direct):
    with members(nodes[:2], unique, direct) as (early, late):
        for in_place in False, True:
            ours = np.ones(count, "f")
            out = ours if in_place else None
            with pytest.raises(rml.Timeout, match=r"allreduce\(.*rank 1 \(b/") as timeout:
                early.allreduce(ours, out=out, timeout=0.1)
            assert timeout.value.missing == [1]
            with pytest.raises(ValueError, match="with other data"):
                early.allreduce(2 * ours)
            with pytest.raises(ValueError, match="cannot go on with barrier"):
                early.ibarrier()
            theirs = in_background(late.allreduce, np.ones(count, "f"))
            while not theirs.done():  # it finishes behind our back
                early._client.nodes()
            assert (early.allreduce(ours, out=out, timeout=PATIENCE) == 2).all()
            assert (theirs.result() == 2).all()


@both_ways
@pytest.mark.parametrize("other_has_begun", [False, True])
def test_one_that_has_timed_out_leaves_its_arrays_alone(nodes, unique, other_has_begun, direct):
    values = np.arange(5 * MIB, dtype="i")  # more than the segments in flight
    with members(nodes[:2], unique, direct) as (early, late):
        ours, theirs = values.copy(), late.iallreduce(values) if other_has_begun else None
        for _ in range(2):
            with pytest.raises(rml.Timeout):
                early.allreduce(ours, out=ours, timeout=0.02)
        as_left, ours[:] = ours.copy(), -1
        theirs = theirs or late.iallreduce(values)
        while not theirs.test():
            early._client.nodes()
        assert (theirs.wait() == 2 * values).all() and (ours == -1).all()
        with pytest.raises(ValueError, match="with other data"):
            early.allreduce(ours, out=ours)
        assert (early.allreduce(as_left, out=as_left, timeout=PATIENCE) == 2 * values).all()


def test_a_copy_stands_in_for_its_original_and_not_for_what_gets_that_address_next():
    """torch frees a tensor's memory when it is resized, whoever holds it."""
    memory = bytearray(b"abcd")
    original, successor = arguments.flat(memory), arguments.flat(memory)
    copies = arithmetic.Copies()
    copies.add(original)
    memory[:] = b"wxyz"
    assert copies.of(original[1:3]) == b"bc" and copies.of(successor) is successor


def test_ctypes_arrays_and_an_overflow_that_all_hear_of(nodes, unique):
    def work(group):
        for kind in ctypes.c_double, ctypes.c_long, ctypes.c_uint32:
            assert group.allreduce((kind * 2)(1, 2), timeout=PATIENCE).tolist() == [3, 6]
        with pytest.raises(OverflowError, match="too large"):
            group.allreduce(1.0 if group.rank else 10**400, timeout=PATIENCE)
        assert group.allreduce(1, timeout=PATIENCE) == 3

    with members(nodes, unique) as groups:
        together(work, groups)


@both_ways
def test_a_death_in_the_middle_leaves_the_input_as_it_was(nodes, unique, direct):
    with members(nodes, unique, direct) as groups:
        arrays = [np.full(8 * MIB, rank, "f") for rank in range(3)]
        requests = [group.iallreduce(arrays[group.rank]) for group in groups]
        for request in 2 * requests:
            assert not request.test()
        groups[1]._client.abort()
        for rank in 0, 2:
            with pytest.raises(rml.PeerLost, match="the group is broken"):
                requests[rank].wait(PATIENCE)
            assert (arrays[rank] == rank).all()


@both_ways
def test_requests_run_in_the_order_of_their_calls(nodes, unique, direct):
    def work(group):
        outs = [np.full(n, group.rank, "i") for n in (1, MIB, 5)]
        requests = [group.iallreduce(each, out=each) for each in outs]
        requests += [group.ibroadcast(b"%d" % group.rank, 2), group.ibarrier()]
        assert not requests[-1].cancel()
        assert group.allreduce(1, timeout=PATIENCE) == 3
        assert all(request.test() for request in requests) and all((o == 3).all() for o in outs)
        assert [request.wait() for request in requests[3:]] == [b"2", None]

    with members(nodes, unique, direct) as groups:
        together(work, groups)


@pytest.mark.slow
def test_a_small_message_limit_only_makes_more_parts(unique):
    with rml.testing.cluster(1) as cluster:
        tight = cluster.add(message_limit=1100)
        with members([cluster[0], tight], unique) as groups:

            def work(group):
                for count in 500, 9000:
                    given = np.arange(count, dtype="D")
                    yield (group.allreduce(given, timeout=PATIENCE) == 2 * given).all()

            assert together(lambda group: all(work(group)), groups) == [True, True]


def zeros_of_either_sign(group):
    """Which of two equal ones is the least depends on their order."""
    ours = np.full(100_000, -0.0 if group.rank else 0.0, "f")
    ours[::2] = np.arange(50_000) + group.rank
    assert group.allreduce(ours, "max", out=ours, timeout=PATIENCE) is ours
    assert (ours[::2] == np.arange(50_000) + 1).all() and not ours[1::2].any()
    return ours.tobytes()


@both_ways
@pytest.mark.parametrize("places", ["00", "01"])
def test_two_that_swap_their_arrays_get_the_same_bits(nodes, unique, places, direct):
    with members([nodes[int(each)] for each in places], unique, direct) as groups:
        for _ in range(10):
            first, second = together(zeros_of_either_sign, groups)
            assert first == second


def test_one_in_a_region_goes_on_after_its_time_outs(pair):
    def work(group):
        with group._client.expose(2 * MIB) as region:
            ours = np.frombuffer(region.buffer, "f")
            for _ in range(100):
                ours[:] = 1
                until(functools.partial(finishes_at_once, group, ours))
                assert (ours == 2).all()
            del ours

    together(work, pair)


def finishes_at_once(group, array):
    with contextlib.suppress(rml.Timeout):
        return group.allreduce(array, out=array, timeout=0) is array
    return False


@pytest.mark.parametrize("count", [100, 20_000])
def test_the_padding_of_long_doubles_is_the_same_too(pair, count):
    def work(group):
        ours = np.frombuffer(bytearray([group.rank + 1]) * (count * np.dtype("g").itemsize), "g")
        np.copysign(1, ours, out=ours)
        return [group.allreduce(ours.view(kind), out=ours.view(kind)).tobytes() for kind in "gG"]

    first, second = together(work, pair)
    assert first == second
