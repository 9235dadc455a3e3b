import pytest

from tests.support.channel_rig import WAYS, join


@pytest.fixture(params=WAYS)
def way(request):
    return WAYS[request.param]


@pytest.fixture
def clients(nodes, way):
    """Two blocking ones."""
    one, other = nodes[0].connect(), nodes[way[0]].connect()
    yield one, other
    one.abort()
    other.abort()


@pytest.fixture
def ends(clients, way):
    return join(*clients, single_copy=way[1])
