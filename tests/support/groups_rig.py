"""What the tests of groups share."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.regions_rig import PATIENCE


def together(action, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(action, items))


@contextlib.contextmanager
def attached(nodes):
    clients = [node.connect() for node in nodes]
    try:
        yield clients
    finally:
        for client in clients:
            client.abort()


def form(clients, name):
    """The groups by rank. `clients` is put in the same order."""
    groups = together(lambda client: client.group(name, len(clients), PATIENCE), clients)
    clients.sort(key=lambda client: groups[0].members.index(client.address))
    return sorted(groups, key=lambda group: group.rank)


@contextlib.contextmanager
def members(nodes, name, direct=False):
    """Groups whose ranks are in the order of `nodes`."""

    def join(rank):
        return clients[rank].group(name, len(clients), PATIENCE, rank=rank, direct=direct)

    with attached(nodes) as clients:
        yield together(join, range(len(clients)))


both_ways = pytest.mark.parametrize("direct", [False, True], ids=["mail", "direct"])
