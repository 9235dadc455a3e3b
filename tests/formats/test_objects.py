"""Objects with arrays come back equal, and no message makes the decoder do harm."""

import contextlib
import struct
import subprocess
import sys
import tracemalloc
from collections import OrderedDict

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rml.client.core.arguments import joined
from rml.formats.objects import decode, encode
from rml.limits import DTYPE_DEPTH, DTYPE_FIELDS, MIB
from tests.support.array_rig import (
    DTYPES,
    RECORD,
    OnlyDLPack,
    bytes_of,
    bytes_of_tensor,
    noise,
    odd_tensors,
)

with_torch = pytest.mark.xdist_group("torch")


def trip(obj, into=None):
    return decode(joined(encode(obj)), into)


def forged(description, contents=b""):
    packed = msgpack.packb(msgpack.ExtType._make((-2, msgpack.packb(description))))
    return struct.pack("<4sQ", b"\xc1rml", len(packed)) + packed + contents


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arrays_come_back_equal_and_writable(dtype):
    base = noise((3, 4, 2), dtype)
    arrays = [
        base,
        base.T,
        base[::-1, 1::2],
        base[1, 1, 1, ...],
        base[:0],
        np.broadcast_to(base, (2, 3, 4, 2)),
    ]
    for sent, got in zip(arrays, trip({"deep": [(1, arrays)]})["deep"][0][1], strict=True):
        assert type(got) is np.ndarray and got.flags.writeable and got.flags.aligned
        assert (repr(got.dtype), got.shape) == (repr(sent.dtype), sent.shape)
        assert bytes_of(got) == bytes_of(sent)


def test_scalars_come_back_as_their_kind_even_as_keys():
    scalars = [np.bool_(1), np.int8(-3), np.uint64(2**64 - 1), np.float16(0.5), np.complex128(1j)]
    scalars += [np.longdouble(1) / 3, np.datetime64("2030-01-02T03"), np.timedelta64(3, "25s")]
    got = trip({"keys": dict.fromkeys(scalars), "record": np.ones(1, RECORD)[0]})
    assert list(map(repr, got["keys"])) == list(map(repr, scalars))
    assert repr(got["record"]) == repr(np.ones(1, RECORD)[0])


def test_subclasses_come_back_plain_unless_they_have_a_meaning_of_their_own():
    class Metres(np.ndarray):
        def __array_ufunc__(self, *_, **__):
            return NotImplemented

    records = np.ones(2, "u1,f4")
    assert repr(trip(records.view(np.recarray))) == repr(records)
    with pytest.raises(TypeError, match=r"numpy\.asarray"):
        encode(np.ones(1).view(Metres))


@with_torch
def test_tensors_come_back_equal_and_writable(torch):
    sent = odd_tensors(torch)
    with torch.device("meta"):  # the default for new tensors
        made = trip(sent)
    for name, got in made.items():
        assert type(got) is torch.Tensor and not got.requires_grad
        assert (got.dtype, got.shape) == (sent[name].dtype, sent[name].shape), name
        assert bytes_of_tensor(got) == bytes_of_tensor(sent[name]), name
    with pytest.raises(TypeError, match="to_dense"):
        encode([torch.ones(2).to_sparse()])


EXTENSIONS = [msgpack.ExtType(code, b"\xc1rml") for code in range(128)]
PLAIN = [np.float64(0.5), np.str_("a"), np.bytes_(b"b"), memoryview(b"c"), msgpack.Timestamp(1)]


def test_what_messagepack_takes_is_only_messagepack():
    for obj in *PLAIN, *EXTENSIONS, {"all": (PLAIN, EXTENSIONS)}, b"\xc1rml" + bytes(8), 193:
        assert encode(obj) == msgpack.packb(obj)
    assert trip([EXTENSIONS, np.ones(1)])[0] == EXTENSIONS == trip(EXTENSIONS)
    with pytest.raises(msgpack.FormatError):
        msgpack.unpackb(joined(encode(np.ones(1))))


def test_no_array_is_copied_to_be_sent():
    large = np.zeros((1024, MIB // 1024))
    tracemalloc.start()
    try:
        parts = encode({"whole": large, "strided": large.T})
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()
    large[0, 1] = 1
    assert decode(joined(parts))["strided"][1, 0] == 1


def nested(depth):
    return [("inner", nested(depth - 1))] if depth else "u1"


@pytest.mark.parametrize(
    ("obj", "advice"),
    [
        (np.array([None]), "tolist"),
        (np.ma.masked_array([1], [True]), "filled"),
        (OnlyDLPack(np.ones(1)), "from_dlpack"),
        (np.zeros(1, [((1, "a"), "u1")]), "title"),
        (np.zeros(1, nested(DTYPE_DEPTH + 1)), "nested"),
        (np.zeros(1, "u1," * (DTYPE_FIELDS + 1)), "fields"),
        ({1}, "set"),
    ],
)
def test_what_would_not_come_back_is_refused(obj, advice):
    with pytest.raises(TypeError, match=advice):
        encode({"x": [obj]})


def test_into_is_filled_in_place_and_the_rest_comes_in_the_result():
    weights, pair = np.zeros((3, 2)).T, (np.zeros((), ">i2"), "old")
    into = OrderedDict([((1, 2), pair), ("w", weights), ("step", 0), ("own", None)])
    sent = {
        "w": np.arange(6.0).reshape(2, 3),
        "step": np.int8(7),
        (1, 2): [np.array(5, ">i2"), "new"],
    }
    got = trip(sent, into)
    assert got["w"] is weights and got[1, 2][0] is pair[0] and list(got) == list(sent)
    assert (weights == sent["w"]).all() and pair[0] == 5
    assert (repr(got["step"]), got[1, 2][1], into["step"]) == (repr(np.int8(7)), "new", 0)
    assert trip(np.ones((2, 3)), weights) is weights and weights.all()
    assert trip({"step": 1}, {"step": 0}) == {"step": 1}


@with_torch
def test_a_state_dict_fills_a_model(torch):
    def model():
        return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))

    trained, fresh = model(), model()
    trained(torch.randn(5, 3))
    trip(trained.state_dict(), fresh.state_dict())
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match=r"is a tensor.*has an array"):
        trip(np.ones(1, "f4"), torch.ones(1))
    with pytest.raises(ValueError, match="as a key"):
        trip({torch.ones(1): 1}, {})


LOOP = []
LOOP += [LOOP, LOOP]


@pytest.mark.parametrize(
    ("last", "kind", "text"),
    [
        (np.zeros(3), ValueError, r"into\['last'\]\[0\] is an array of float64, shape \(3,\)"),
        (np.zeros((2, 1)), ValueError, "shape"),
        (np.zeros(2, "i8"), ValueError, "int64"),
        (np.zeros(2, ">f8"), ValueError, ">f8"),
        (None, ValueError, "missing"),
        ([np.zeros(2)], ValueError, "none there"),
        (np.frombuffer(bytes(16)), TypeError, "last.*read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(1), (2,), (0,)), ValueError, "overlap"),
        (np.ma.zeros(2), TypeError, "mask"),
        (LOOP, ValueError, "deep"),
    ],
)
def test_into_is_checked_in_full_before_any_of_it_changes(last, kind, text):
    first = np.zeros(2)
    with pytest.raises(kind, match=text):
        trip({"first": np.ones(2), "last": [np.ones(2)]}, {"first": first, "last": [last]})
    assert not first.any()


def test_a_message_that_does_not_fill_into_is_refused():
    into, whole = [np.zeros(2), np.zeros(2)], joined(encode([np.ones(2), np.ones(2)]))
    for data in whole[:-1], whole + b"\0", whole[:20], encode([[1, 1], [1, 1]]):
        with pytest.raises(ValueError, match=r"damaged|none there"):
            decode(data, into)
    assert not np.any(into)


@pytest.mark.parametrize(
    "description",
    [
        ["array", "<f8", [2**40]],
        ["array", "<f8", [2**63, 0]],
        ["array", "<f8", [-1, -1]],
        ["array", "<f8", [True]],
        ["array", "<f8", [1] * 65],
        ["array", "|O", [1]],
        ["array", "|O8", [1]],
        ["array", "T", [1]],
        ["array", "<M8[0s]", [1]],
        ["array", "<U1073741826", [1]],
        ["array", ["<f8", [1]], [1]],
        ["array", [[["a", None, "|O", 0]], 8, False], [1]],
        ["array", [[["a", None, "<f8", 2**31 - 1]], 8, False], [1]],
        ["array", [[["a", None, ["<f8", [2**29 + 1]], 0]], 8, False], [1]],
        ["scalar", "<f8", [1]],
        ["scalar", "<U2", []],
        ["pickle", "<f8", [1]],
    ],
    ids=str,
)
def test_a_forged_description_is_refused(description):
    assert decode(forged(["array", "<f8", [1]], bytes(8))) == [0]
    with pytest.raises(ValueError, match="damaged"):
        decode(forged(description, bytes(8)))


@with_torch
def test_a_forged_tensor_is_refused(torch):
    for name, shape in ("load", [8]), ("_dynamo", [8]), ("qint8", [8]), ("int8", [2**50]):
        with pytest.raises(ValueError, match="damaged"):
            decode(forged(["tensor", name, shape], bytes(8)))


NUMBERS = st.sampled_from([0, 0, 1, 1, 2, 4, 8, -1, 2**24, 2**31 - 1, 2**31, 2**62, 2**64 - 1])
SHAPES = st.lists(NUMBERS, max_size=3)
NAMES = st.sampled_from(["a", "b", "", None, 1])
FORGED_DTYPES = st.recursive(
    st.sampled_from(
        [
            "|u1",
            "<f8",
            ">c8",
            "|S0",
            "<U0",
            "|V0",
            "|S2147483647",
            "<U1",
            "<M8",
            "<m8[9as]",
            "<M8[x]",
            "|O",
            "<i3",
            "=f4",
        ]
    ),
    lambda inner: (
        st.tuples(inner, SHAPES)
        | st.tuples(
            st.lists(st.tuples(NAMES, NAMES, inner, NUMBERS), max_size=2), NUMBERS, st.booleans()
        )
    ),
    max_leaves=3,
)


def decode_cheaply(data, into=None):
    """It raises only ValueError, and takes little memory whatever the message claims."""
    tracemalloc.start()
    try:
        with contextlib.suppress(ValueError):
            return decode(data, into)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MIB


@settings(max_examples=300)
@given(st.sampled_from(["array", "scalar"]), FORGED_DTYPES, SHAPES)
def test_any_description_gives_an_array_of_the_bytes_that_came_or_is_refused(kind, dtype, shape):
    for size in 0, 1, 8:
        if (array := decode_cheaply(forged([kind, dtype, shape], bytes(size)))) is not None:
            assert array.nbytes == size and not array.dtype.hasobject


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_message_that_is_damaged_anywhere_fills_all_or_nothing(damage):
    def sample(make):
        return {"a": make(1, RECORD), np.int8(1): [make((2, 1), "<m8[3s]"), EXTENSIONS[1]]}

    data, into = bytearray(joined(encode(sample(np.ones)))), sample(np.zeros)
    for place, value in damage:
        data[place % len(data)] = value
    decode_cheaply(data)
    filled = decode_cheaply(data, into) is not None
    assert filled or joined(encode(into)) == joined(encode(sample(np.zeros)))


def run(source):
    ran = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_neither_library_is_loaded_until_a_message_needs_it():
    run(f"""if True:
        import sys, rml, rml.asyncio
        from rml.formats.objects import decode, encode
        assert decode(encode([1, memoryview(b"a")]), [1]) == [1, b"a"]
        assert not {{"numpy", "torch"}} & set(sys.modules)
        sys.modules["numpy"] = None
        try:
            decode({forged(["array", "|u1", [0]])})
        except ImportError as error:
            assert "install" in str(error)
        else:
            sys.exit("it was read")
    """)


@pytest.mark.slow
@with_torch
def test_tensors_need_no_numpy(torch):
    run("""if True:
        import sys
        sys.modules["numpy"] = None
        import torch
        from rml.client.core.arguments import joined
        from rml.formats.objects import decode, encode
        sent, into = torch.arange(6.0).reshape(2, 3).T.bfloat16(), torch.zeros(3, 2).bfloat16()
        data = joined(encode(sent))
        assert decode(data).equal(sent) and decode(data, into) is into and into.equal(sent)
    """)
