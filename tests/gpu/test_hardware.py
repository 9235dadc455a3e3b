"""What the stand-in cannot show: CUDA's other kinds of memory, its own threads, a failed kernel."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rml.limits import GPU_PIPELINES, MIB
from tests.gpu.libraries import need_gpu
from tests.gpu.test_calls import LARGE, VIEWS, blank, pending
from tests.support.array_rig import noise
from tests.support.client_rig import PATIENCE
from tests.support.launching import finish, python
from tests.support.marks import lengthy

pytestmark = list(lengthy)

WITH_TORCH = """
import sys, torch, rml
one, other = (rml.connect(socket=socket) for socket in sys.argv[1:])
"""
# Larger than the 20 MiB that torch maps at a time.
ALLOCATED = """
values = torch.rand(4000, 4000, device="cuda")
for view in (lambda t: t), (lambda t: t.T), (lambda t: t[::2]), (lambda t: t[:, 7]):
    into = torch.zeros_like(values)
    one.send(other.address, 1, view(values))
    other.recv_into(view(into), timeout=60)
    assert torch.equal(view(into), view(values))
print("same")
"""
FAILED = """
tensor = torch.ones(1 << 20, device="cuda")
one.send(other.address, 1, tensor)
tensor[torch.tensor([1 << 30], device="cuda")] = 0
for call in (lambda: one.send(other.address, 2, tensor)), (lambda: other.recv_into(tensor)):
    try:
        call()
    except RuntimeError as error:
        print("assert" in str(error))
one.send(other.address, 3, b"")
print(*(other.recv(timeout=60).tag for _ in range(2)))
"""


def with_torch(nodes, script, **variables):
    need_gpu("torch")
    command = [*python(WITH_TORCH + script), *(str(node.socket) for node in nodes[:2])]
    return finish(command, env=os.environ | variables)


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_the_other_allocators_of_torch(nodes, allocator):
    ended = with_torch(nodes, ALLOCATED, PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert ended.stdout == "same\n", ended.stderr


def test_a_failed_kernel_costs_neither_the_client_nor_its_mail(nodes):
    ended = with_torch(nodes, FAILED)
    assert ended.stdout.split("\n")[-4:] == ["True", "True", "1 3", ""], ended.stderr


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[::-2, ::-3], *VIEWS.values()])
@pytest.mark.parametrize("allocate", ["alloc", "malloc_managed", "malloc_async"])
def test_the_allocators_of_cupy(real_cupy, pair, allocate, view):
    one, other = pair
    cuda, values = need_gpu("cupy").cuda, noise((300, 201), "i4")
    allocator = cuda.MemoryPool().malloc if allocate == "alloc" else getattr(cuda, allocate)
    with real_cupy.working(), cuda.using_allocator(allocator):
        into = pending(real_cupy, np.ones_like(values))
        one.send(other.address, 1, view(pending(real_cupy, values)))
        other.recv_into(view(into), timeout=PATIENCE)
        expected = np.ones_like(values)
        view(expected)[...] = view(values)
        assert np.array_equal(real_cupy.get(into), expected)


def test_an_array_of_jax(pair, monkeypatch):
    need_gpu("torch")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    one, other = pair
    array = jax.numpy.arange(MIB, device=jax.devices("gpu")[0]) * 2
    one.send(other.address, 1, array)
    assert other.recv(timeout=PATIENCE).data == np.arange(0, 2 * MIB, 2, "i4").tobytes()
    one.send_obj(other.address, 1, {"w": array})
    assert np.array_equal(other.recv(timeout=PATIENCE).obj()["w"], array)
    with pytest.raises(TypeError, match="read-only"):
        other.recv_into(array, timeout=0)


def test_more_threads_than_pipelines(real_torch, nodes):
    def exchange(seed):
        with nodes[0].connect() as one, nodes[1].connect() as other:
            for size in range(LARGE, LARGE + 8):
                values, into = noise(size, seed=seed), blank(real_torch, size)
                one.send(other.address, 1, real_torch.put(values), timeout=PATIENCE)
                other.recv_into(into, timeout=PATIENCE)
                assert np.array_equal(real_torch.get(into), values)

    with ThreadPoolExecutor(3 * GPU_PIPELINES) as pool:
        list(pool.map(exchange, range(3 * GPU_PIPELINES)))
