"""Each call that takes a buffer, with one on a GPU."""

import numpy as np
import pytest

import rml
from rml import limits
from rml.limits import KIB, MIB
from tests.support.array_rig import noise
from tests.support.channel_rig import WAYS, join
from tests.support.client_rig import PATIENCE
from tests.support.faces import in_background

LARGE = limits.GPU_SLOTS * limits.GPU_SLOT + MIB + 77  # more than a pipeline holds
SIZES = [0, 1, 100 * KIB, LARGE]


def blank(gpu, size):
    return gpu.put(np.zeros(size, "u1"))


def pending(gpu, values):
    """An array that has those values only once its queued kernel has run."""
    array = gpu.put(np.zeros_like(values))
    gpu.later(array, values)
    return array


def carries(gpu, size, isend, recv_into):
    """The receive's buffer is longer, and has a kernel queued that must come first."""
    values = noise(size, seed=size)
    request, into = isend(pending(gpu, values)), pending(gpu, np.full(size + 9, 7, "u1"))
    sent = in_background(request.wait, PATIENCE)
    assert recv_into(into, timeout=PATIENCE).size == size
    assert gpu.get(into).tobytes() == values.tobytes() + b"\7" * 9
    sent.result(PATIENCE)


@pytest.mark.parametrize("size", SIZES)
def test_mail(gpu, pair, size):
    one, other = pair
    carries(gpu, size, lambda data: one.isend(other.address, 1, data), other.recv_into)


def test_mail_that_is_larger_than_its_mailbox(gpu, cramped):
    with cramped[0].connect() as one, cramped[1].connect() as other:
        carries(gpu, LARGE, lambda data: one.isend(other.address, 1, data), other.recv_into)


@pytest.mark.parametrize("way", WAYS)
def test_channels(gpu, nodes, way):
    node, single_copy = WAYS[way]
    with nodes[0].connect() as one, nodes[node].connect() as other:
        ours, theirs = join(one, other, single_copy=single_copy)
        for size in [*SIZES, MIB + 1]:
            carries(gpu, size, lambda data: ours.isend(1, data), theirs.recv_into)
        carries(gpu, LARGE, lambda data: ours.isend(1, noise(LARGE, seed=LARGE)), theirs.recv_into)
        ours.abort()
        theirs.abort()


def test_every_kind_of_client(stand_in, nodes, attach):
    one, other = attach(nodes[0]), attach(nodes[1])
    values, into = noise(MIB), blank(stand_in, MIB)
    one.send(other.address, 1, pending(stand_in, values))
    other.recv_into(into, timeout=PATIENCE)
    assert stand_in.get(into).tobytes() == values.tobytes()


def test_a_request_is_done_only_when_a_kernel_would_see_the_data(gpu, pair):
    one, other = pair
    values, into = noise(MIB + 5), blank(gpu, MIB + 5)
    request = other.irecv(into=into)
    one.send(other.address, 1, values)
    rml.wait_any([request], PATIENCE)
    assert gpu.get(into).tobytes() == values.tobytes()


def test_one_message_of_host_and_device_buffers(gpu, pair):
    one, other = pair
    first, second = noise(MIB, seed=1), noise(300, seed=2)
    one.send(other.address, 1, [b"head", pending(gpu, first), b"-", pending(gpu, second)])
    expected = b"head" + first.tobytes() + b"-" + second.tobytes()
    assert other.recv(timeout=PATIENCE).data == expected


VIEWS = {
    "transposed": lambda array: array.T,
    "a column": lambda array: array[:, 3],
    "a block": lambda array: array[5:-5, 1:-2],
    "a transposed block": lambda array: array[2:9, 3:40].T,
    "every other row": lambda array: array[::2],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strides(gpu, pair, view):
    one, other = pair
    values, expected = noise((700, 601), "i4"), np.ones((700, 601), "i4")
    one.send(other.address, 1, view(pending(gpu, values)))
    assert other.recv(timeout=PATIENCE).data == view(values).tobytes()
    for count in view(values).size // 3, view(values).size:
        into = gpu.put(expected)
        one.send(other.address, 1, values.ravel()[:count])
        other.recv_into(view(into), timeout=PATIENCE)
        view(expected).flat[:count] = values.ravel()[:count]
        assert np.array_equal(gpu.get(into), expected)


@pytest.mark.parametrize("size", [8, LARGE])
def test_put_and_get(gpu, pair, size):
    one, other = pair
    values, into = noise(size), blank(gpu, size)
    with other.expose(size + 3) as region:
        one.put(region.key, pending(gpu, values), 3, timeout=PATIENCE)
        assert one.get(region.key, 3, timeout=PATIENCE) == values.tobytes()
        assert one.get(region.key, 3, into=into, timeout=PATIENCE) is into
    assert gpu.get(into).tobytes() == values.tobytes()


def test_topics(gpu, pair, unique):
    one, other = pair
    with other.subscribe(unique) as subscription:
        for values in noise(50), noise(MIB):
            one.publish(unique, pending(gpu, values))
            assert subscription.recv(PATIENCE).data == values.tobytes()


def test_an_object_comes_to_the_host_unless_it_is_given_a_place(gpu, pair):
    one, other = pair
    weights, mask = noise((600, 500), "i4"), np.array([True, False])
    state = {"weights": pending(gpu, weights).T, "more": [gpu.put(mask), "text"]}
    one.send_obj(other.address, 1, state)
    message = other.recv(timeout=PATIENCE)
    copy = message.obj()
    assert not gpu.holds(copy["weights"])
    assert np.array_equal(copy["weights"], weights.T)
    assert np.asarray(copy["more"][0]).tolist() == [True, False]
    places = {"weights": gpu.put(np.zeros((500, 600), "i4")), "more": [gpu.put(~mask)]}
    assert message.obj(into=places)["weights"] is places["weights"]
    assert np.array_equal(gpu.get(places["weights"]), weights.T)
    assert gpu.get(places["more"][0]).tolist() == [True, False]
    with pytest.raises(ValueError, match=r"into\['weights'\] is .*float32"):
        message.obj(into=places | {"weights": gpu.put(np.zeros((500, 600), "f4"))})


def test_tensors_that_dlpack_would_refuse(torch_gpu, pair):
    one, other = pair
    values = np.arange(6000, dtype="f4").view("c8")
    tensor, into = torch_gpu.put(values).requires_grad_(), torch_gpu.put(values * 0)
    one.send(other.address, 1, tensor.conj())
    assert other.recv(timeout=PATIENCE).data == values.conj().tobytes()
    one.send(other.address, 1, tensor)
    other.recv_into(into.conj(), timeout=PATIENCE)
    assert np.array_equal(torch_gpu.get(into), values.conj())
