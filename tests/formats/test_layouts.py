"""Every array gives and takes its bytes in C order, or is refused with advice."""

import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from rml.client.core import arguments
from tests.support.array_rig import (
    DTYPES,
    OldDLPack,
    OnlyDLPack,
    bytes_of,
    bytes_of_tensor,
    noise,
    odd_tensors,
)


@st.composite
def views(draw):
    """An array, and a function that slices and transposes it."""
    shape = draw(st.lists(st.integers(1, 5), max_size=4))
    steps = st.sampled_from([1, 1, 1, -1, 2, -2, 3])
    index = (
        *(slice(draw(st.sampled_from([None, None, 1])), None, draw(steps)) for _ in shape),
        ...,
    )
    axes = draw(st.permutations(range(len(shape))))
    return noise(shape, draw(st.sampled_from(DTYPES))), lambda base: base[index].transpose(axes)


@settings(max_examples=150)
@given(views(), st.integers(1, 40), st.floats(0, 1))
def test_any_view_is_read_and_written_in_pieces_as_numpy_would(case, piece, share):
    base, view_of = case
    view, buffer = view_of(base), arguments.Buffer()
    before = bytes_of(view)
    assert arguments.joined(view) == arguments.flat(view) == before
    buffer.hold([b"<", view, view[..., None][..., :0], b">"])
    read = memoryview(bytearray(buffer.size))
    for start in range(0, buffer.size, piece):
        buffer.read_into(read[start : start + piece])
    assert read == b"<" + before + b">"
    buffer.release()

    data, raw = noise(int(share * len(before)), seed=1).tobytes(), f"V{base.itemsize}"
    expected = base.view(raw).copy()
    view_of(expected)[...] = np.ndarray(view.shape, raw, data + before[len(data) :])
    buffer.hold_writable(view)
    for start in reversed(range(0, len(data), piece)):
        buffer.write(start, data[start : start + piece])
    assert bytes_of(base) == expected.tobytes()
    assert (arguments.span(view) is not None) == view.flags.c_contiguous


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(-9, 9)), max_size=3))
def test_no_target_that_overlaps_itself_is_filled(axes):
    shape, strides = [count for count, _ in axes], [2 * stride for _, stride in axes]
    view = as_strided(np.arange(200, dtype="u2")[100:], shape, strides)
    assert arguments.joined(view) == view.tobytes()
    if len(np.unique(view)) < view.size:
        with pytest.raises(ValueError, match="overlap"):
            arguments.span(view)


def test_scalars_broadcasts_and_plain_buffers_are_read():
    for scalar in (
        np.float32(1.5),
        np.bool_(True),
        np.datetime64("2030-01-02"),
        noise(1, "u1,m8[s]")[0],
    ):
        assert arguments.joined(scalar) == scalar.tobytes()
    repeated = np.broadcast_to(np.arange(3), (2, 4, 3))
    assert arguments.joined(repeated) == repeated.tobytes()
    assert arguments.joined(memoryview(b"abcdef")[::-2]) == b"fdb"
    with pytest.raises(TypeError, match="read-only"):
        arguments.span(repeated)
    with pytest.raises(ValueError, match="no memory"):
        arguments.joined([np.broadcast_to(np.uint8(0), 2**62)] * 4)


def test_a_target_may_be_filled_from_its_own_memory():
    square = noise((300, 300), "f8")
    before = square.tobytes()
    arguments.fill(square.T, square)
    assert square.T.tobytes() == before
    line = np.arange(5000)
    arguments.fill(line[1:], line[:-1])
    assert line.tolist() == [0, *range(4999)]
    with pytest.raises(ValueError, match="holds 8 bytes"):
        arguments.fill(line[:1], line)


@pytest.mark.parametrize("foreign", [OnlyDLPack, OldDLPack])
def test_dlpack_alone_will_do_and_is_let_go(foreign):
    base = np.arange(24.0).reshape(4, 6).copy()
    assert arguments.joined(foreign(base[::-1, 1::2])) == base[::-1, 1::2].tobytes()
    for view in [arguments.flat, *[arguments.span] * (foreign is OnlyDLPack)]:
        base = np.arange(24.0)
        memory, alive = view(foreign(base)), weakref.ref(base)
        del base
        assert alive() is not None
        del memory
        assert alive() is None


def test_dlpack_is_filled_only_if_it_can_say_that_it_may_be():
    base = np.zeros((4, 6))
    with pytest.raises(TypeError, match="read-only"):
        arguments.fill(OldDLPack(base), np.arange(24.0))
    assert not base.any()
    arguments.fill(OnlyDLPack(base.T), np.arange(24.0))
    assert base.T.ravel().tolist() == [*range(24)]


def test_what_dlpack_cannot_give_is_refused():
    with pytest.raises(TypeError, match="read-only"):
        arguments.span(OnlyDLPack(np.frombuffer(b"data", "u1")))
    with pytest.raises(TypeError, match=r"GPU memory.*copy it to the host"):
        arguments.flat(OnlyDLPack(np.zeros(1), device=10))  # AMD's
    with pytest.raises(TypeError, match="gives no buffer"):
        arguments.flat(OnlyDLPack(np.zeros(1, "M8[s]")))


@pytest.mark.parametrize("dtype", [object, "u1,O", "M8[s],O", "T"])
def test_an_array_of_pointers_is_refused(dtype):
    for _ in range(2):  # the second time plain arrays are known
        with pytest.raises(TypeError, match=r"pointers.*tolist"):
            arguments.joined(np.zeros(2, dtype))


@pytest.mark.xdist_group("torch")
def test_any_tensor_is_read_and_filled(torch):
    for name, tensor in odd_tensors(torch).items():
        before = bytes_of_tensor(tensor)
        assert arguments.joined(tensor) == arguments.flat(tensor) == before, name
        arguments.fill(tensor, bytes(len(before)))
        assert bytes_of_tensor(tensor) == bytes(len(before)), name
        buffer = arguments.Buffer()
        buffer.hold_writable(tensor)
        buffer.write(0, before[:3])
        buffer.write(len(before[:3]), before[3:])
        assert bytes_of_tensor(tensor) == before, name
    tensor = torch.zeros(4, dtype=torch.uint8)
    memory, alias = arguments.span(tensor), tensor[:]
    tensor.data = torch.ones(1, dtype=torch.uint8)
    memory[:] = b"data"
    assert bytes(alias.tolist()) == b"data" == arguments.flat(OnlyDLPack(alias))
    with pytest.raises(ValueError, match="overlap"):
        arguments.span(torch.zeros(1).expand(3))


@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore")
def test_a_tensor_that_is_more_or_less_than_its_bytes_is_refused(torch):
    ones, freed = torch.ones(2, 2), torch.ones(8)[4:]
    freed.untyped_storage().resize_(0)
    for advice, tensor in [
        ("to_dense", ones.to_sparse()),
        ("to_dense", ones.to_sparse_csr()),
        ("dequantize", torch.quantize_per_tensor(ones, 0.1, 0, torch.qint8)),
        ("no data", ones.to("meta")),
        ("unbind", torch.nested.nested_tensor([ones, ones])),
        ("plain tensors", torch.masked.masked_tensor(ones, ones > 0)),
        ("freed", freed),
        ("resolve_neg", torch._neg_view(ones.int())),
    ]:
        with pytest.raises(TypeError, match=advice):
            arguments.joined(tensor)


@pytest.mark.parametrize("skew", [0, 1, 16, 63])
def test_pieces_fill_a_buffer_beyond_the_part_that_is_kept_in_the_cache(skew):
    sizes = [(8 << 20) - 2000, 5001, 1025, 1087, 64, 1, 200_000]
    data = noise(sum(sizes), "B")
    whole, buffer = np.zeros(skew + len(data) + 64, "B"), arguments.Buffer()
    buffer.hold_writable(whole[skew:-64])
    for end, size in reversed(list(zip(np.cumsum(sizes), sizes, strict=True))):
        buffer.write_part(int(end) - size, data[end - size : end])
    assert whole.tobytes() == bytes(skew) + data.tobytes() + bytes(64)
