import sys

import pytest

from rml.formats.arrays.cuda.driver import forget
from tests.gpu import libraries
from tests.gpu.driver import Driver
from tests.support.marks import lengthy


@pytest.fixture
def driver(monkeypatch):
    """The stand-in, in the place of NVIDIA's bindings."""
    made = Driver()
    monkeypatch.setitem(sys.modules, "cuda.bindings.cydriver", made.as_bindings())
    forget()
    yield made
    forget()
    assert made.faults == []
    assert not any(made.contexts.values()), "a thread's current device has changed"
    made.pinned.clear()


@pytest.fixture
def stand_in(driver, monkeypatch):
    library = libraries.StandIn(driver)
    library.pose_as_cupy(monkeypatch)
    return library


@pytest.fixture
def torch_stand_in(request, monkeypatch):
    pytest.importorskip("torch")  # first, as one for CUDA loads the real bindings
    from tests.gpu.torch_stand_in import TorchStandIn

    return TorchStandIn(request.getfixturevalue("driver"), monkeypatch)


@pytest.fixture
def real_torch():
    return libraries.Torch()


@pytest.fixture
def real_cupy():
    return libraries.CuPy()


TORCHES = [
    pytest.param("torch_stand_in", marks=pytest.mark.slow),
    pytest.param("real_torch", marks=lengthy),
]


@pytest.fixture(params=["stand_in", *TORCHES, pytest.param("real_cupy", marks=lengthy)])
def gpu(request):
    """Each library in turn."""
    library = request.getfixturevalue(request.param)
    with library.working():
        yield library


@pytest.fixture(params=TORCHES)
def torch_gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def pair(nodes):
    """A client on each of two nodes."""
    one, other = nodes[0].connect(), nodes[1].connect()
    yield one, other
    one.abort()
    other.abort()
