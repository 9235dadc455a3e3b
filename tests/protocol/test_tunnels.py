"""Streams of bytes over a link, on simulated nodes."""

import pytest

from rml import limits
from tests.simulation.fabric import Weather
from tests.simulation.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    rig.accepted = {name: [] for name in rig.hosts}
    for name, host in rig.hosts.items():
        host.node.tunnels.accept = rig.accepted[name].append
    return rig


def dig(rig, node, peer):
    opened = []
    rig.hosts[node].run(lambda: opened.append(rig.hosts[node].node.tunnels.open(peer)))
    return opened[0]


def test_tunnels_opened_from_both_sides_keep_apart_and_leave_nothing(rig):
    rig.weather = Weather(loss=0.1, duplication=0.2, delay=0.5)
    from_a, from_b = dig(rig, "a", "b"), dig(rig, "b", "a")
    rig.until(lambda: not from_a.busy and not from_b.busy)
    (at_a,), (at_b,) = rig.accepted.values()
    ways = [("a", from_a, "b", at_b), ("b", from_b, "a", at_a), ("b", at_b, "a", from_a)]
    for number, (here, near, there, far) in enumerate(ways):
        rig.hosts[here].run(near.send, bytes([number]))
        rig.until(lambda far=far: far.arrived)
        assert far.arrived == bytes([number]) and near.busy
        rig.hosts[there].run(far.taken)
        rig.until(lambda near=near: not near.busy)
    rig.hosts["a"].run(from_a.close)
    rig.hosts["a"].run(at_a.close)
    rig.until(lambda: from_b.ended and at_b.ended)
    rig.until(lambda: not any(host.conversations_in_use() for host in rig.hosts.values()))


def test_a_tunnel_ends_with_its_peer(rig):
    rig.hosts["b"].daemon.kill()
    tunnel = dig(rig, "a", "b")
    rig.until(lambda: tunnel.ended)
    assert not rig.hosts["a"].conversations_in_use()


def test_a_peer_cannot_open_any_number(rig):
    for _ in range(limits.TUNNELS):
        rig.hosts["a"].run(dig(rig, "a", "b").end)  # only this side forgets it
    one_more = dig(rig, "a", "b")
    rig.until(lambda: one_more.ended)
    assert len(rig.accepted["b"]) == limits.TUNNELS
