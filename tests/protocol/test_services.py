"""Calls and the directory under seeded faults, and what the directory costs."""

import os

import pytest

from rml import errors, limits
from rml.protocol.links.listings import Key
from tests.simulation import services
from tests.simulation.calls import Calls
from tests.simulation.exchange import Exchange
from tests.support.marks import lengthy, slow_after

SEEDS = slow_after(1, range(int(os.environ.get("RML_SEEDS", 150)) // 4), in_ci=None)


@pytest.mark.parametrize("seed", SEEDS)
def test_calls(seed):
    assert any(errand.outcome == "answer" for errand in Calls(seed).play().errands)


@pytest.mark.parametrize("seed", SEEDS)
def test_offers(seed):
    assert services.Offers(seed).play().market.checked


@pytest.mark.parametrize("seed", SEEDS)
def test_overlapping_faults(seed):
    assert services.storm(seed)


@pytest.mark.parametrize("nodes", [256, pytest.param(4096, marks=lengthy)])
def test_the_cost_to_a_daemon_does_not_grow(nodes):
    assert services.cost(nodes) == services.cost(64)


def test_an_offer_reaches_a_node_that_only_its_neighbour_has_lost():
    world = Exchange(0, "abc", kind=services.Lister)
    root, cut_off, origin = (world.hosts[name] for name in "abc")
    root.state = lambda node: "lost" if node == "b" else "up"  # as when their link has given up
    cut_off.state = lambda node: "lost" if node == "a" else "up"
    seen = []

    def done():
        seen.append(dict(cut_off.node.directory.listed(0).get("s", {})))

    for info in b"first", b"second":
        origin.run(origin.node.services.offer, "x", "s", info, done)
        world.run_for(world.peer_timeout)
    assert seen == [{"c/x": b"first"}, {"c/x": b"second"}]


def test_an_empty_directory_says_nothing():
    world = Exchange(0, "abcdefg", kind=services.Lister)
    world.kill("a")
    world.restart("c")
    world.run_for(2 * world.peer_timeout)
    assert world.steps == 0


def test_the_limits_refuse_and_recover(monkeypatch):
    monkeypatch.setattr(limits, "LISTINGS", 3)
    monkeypatch.setattr(limits, "DIRECTORY", 4 * limits.LISTING_OVERHEAD)
    world = Exchange(0, "ab", kind=services.Lister)
    a, b = world.hosts.values()

    def put(host, name, info=b""):
        host.run(host.node.directory.put, Key(0, name, "x"), info)
        world.run_for(0.1)

    for name in "123":
        put(a, name)
    with pytest.raises(errors.Error, match="node a has its limit of 3"):
        put(a, "4")
    put(b, "4")
    for name, info in ("5", b""), ("4", b"more"):
        with pytest.raises(errors.Error, match="the cluster's offers"):
            put(b, name, info)
    a.run(a.node.directory.remove, Key(0, "1", "x"))
    world.run_for(0.1)
    put(b, "5")
    assert sorted(a.node.directory.listed(0)) == list("2345")


def test_a_silent_node_holds_up_no_change():
    world = Exchange(0, "abc", kind=services.Lister)
    a, b, c = world.hosts.values()
    c.running = False
    for number in range(2 * limits.WAVES):
        b.run(b.node.directory.put, Key(0, str(number), "x"), b"")
        world.run_for(0.001)
    world.run_for(2 * limits.WAVE_PAUSE)
    assert len(a.node.directory.listed(0)) == 2 * limits.WAVES
