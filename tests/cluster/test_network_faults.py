"""Real daemons on hosts whose network is cut, lossy or behind a firewall."""

import contextlib
import itertools
import time

import pytest

import rml
from tests.support.marks import slow_after
from tests.support.netns import apart, blocked
from tests.support.traffic import BOTH, PATIENCE, Stream, both_ways, cluster, peer, until_state
from tests.support.waiting import until

slow = pytest.mark.slow
each_provider = pytest.mark.parametrize("only", ["tcp", pytest.param(BOTH[1], marks=slow)])


@pytest.mark.parametrize(
    ("only", "encrypt"), slow_after(0, itertools.product(BOTH, [None, False]), 2)
)
def test_resets_loss_and_a_short_partition_cost_no_message(lan, only, encrypt):
    with cluster(providers=[only], peer_timeout=30, encrypt=encrypt) as nodes:
        a, b = lan.start(nodes, "ab")
        with both_ways(a, b) as streams:
            for name in "aba":
                with lan[name].resetting():
                    until(lan[name].caught)
                for stream in streams:
                    stream.flows()
            with lan["a"].losing(5), lan["b"].losing(5):
                until(lambda: lan["a"].caught() + lan["b"].caught() > 30)
                for stream in streams:
                    stream.flows()
            with lan["b"].unplugged():
                time.sleep(1)
        assert peer(a, "b")["replays"] + peer(b, "a")["replays"] > 0


@slow
@pytest.mark.parametrize("only", slow_after(0, BOTH))
def test_a_partition_of_half_the_timeout_costs_no_message(lan, only):
    with cluster(providers=[only], peer_timeout=15, encrypt=False) as nodes:
        a, b = lan.start(nodes, "ab")
        with both_ways(a, b), lan["b"].unplugged():
            time.sleep(8)
            assert peer(a, "b")["state"] == "suspect"


@slow
@pytest.mark.parametrize(
    ("only", "encrypt"), slow_after(0, [("tcp", None), ("tcp", False), (BOTH[1], False)])
)
def test_a_long_partition_is_told_spares_the_rest_and_heals(lan, only, encrypt):
    with cluster(providers=[only], peer_timeout=4, encrypt=encrypt) as nodes:
        a, b, c = lan.start(nodes, "abc")
        with Stream(a, c), both_ways(a, b, breakable=True) as streams:
            with lan["b"].unplugged():
                for stream in streams:
                    error = stream.breaks()
                    assert isinstance(error, rml.PeerLost)
                until_state(c, "b", "lost")
            nodes.wait_up()
        assert "node c is lost" not in a.log()


@slow
def test_a_partition_heals_when_only_one_side_gave_up(lan):
    with cluster(providers=["tcp"]) as nodes:
        (a,), (b,) = lan.start(nodes, "a", peer_timeout=4), lan.start(nodes, "b", peer_timeout=60)
        with both_ways(a, b, breakable=True) as (out, _):
            with lan["b"].unplugged():
                assert isinstance(out.breaks(), rml.PeerLost)
                assert peer(b, "a")["state"] in ("up", "suspect")
            nodes.wait_up()


@slow
def test_traffic_moves_over_when_one_providers_port_is_blocked(lan):
    with cluster(providers=BOTH, peer_timeout=6, encrypt=False) as nodes:
        a, b = lan.start(nodes, "ab")
        with both_ways(a, b) as streams, a.connect() as client:
            pinned = client.conduit(provider="tcp")
            pinned.send("b/pinned", 0, b"before")
            pinned.flush(timeout=PATIENCE)
            assert peer(a, "b")["provider"] == "tcp"
            with blocked(lan, (a, b), ["tcp"]):
                with pytest.raises(rml.DeliveryError, match="over tcp at") as raised:
                    pinned.send("b/pinned", 0, b"after", timeout=PATIENCE)
                    pinned.flush(timeout=PATIENCE)
                assert raised.value.unconfirmed == 1
                for stream in streams:
                    stream.flows()
                assert (peer(a, "b")["state"], peer(a, "b")["provider"]) == ("up", BOTH[1])
                assert client.trace("b", timeout=PATIENCE).provider == BOTH[1]
                assert "the link to node b moves from tcp at" in a.log()


@slow
def test_traffic_moves_back_to_the_better_provider(lan):
    with cluster(providers=BOTH, peer_timeout=6) as nodes:
        a, b = lan.start(nodes, "ab")
        with both_ways(a, b):
            with blocked(lan, (a, b), ["tcp"]):
                until(lambda: peer(a, "b")["provider"] == BOTH[1])
            until(lambda: peer(a, "b")["provider"] == "tcp")


@slow
def test_a_closed_fabric_port_is_named_before_any_mail_and_forgiven(lan):
    with cluster(providers=["tcp"], peer_timeout=4, fabric_ports="7500-7500") as nodes:
        where = f"{lan['a'].address}:7500"
        with lan["a"].filtering("tcp dport 7500 drop"), lan["b"].filtering("tcp dport 7500 drop"):
            lan.start(nodes, "a")
            b = nodes.add("b", False, lan["b"].prefix, listen=lan["b"].address)
            until(lambda: f"no answer over tcp at {where}" in b.log())
            assert where in peer(b, "a")["problem"]
            with pytest.raises(rml.PeerLost, match=where), b.connect() as client:
                client.send("a/x", 0, b"", timeout=PATIENCE)
        nodes.wait_up()
        with both_ways(*nodes):
            assert peer(b, "a")["problem"] is None


@slow
@pytest.mark.parametrize("encrypt", slow_after(0, [False, None]))
def test_nodes_that_cannot_reach_each_other_outlive_their_relay(lan, encrypt):
    with cluster(providers=["tcp"], peer_timeout=8, encrypt=encrypt) as nodes:
        *_, a, b = lan.start(nodes, "rsab")
        with both_ways(a, b) as streams, apart(lan, "a", "b"):
            relay = nodes[until(lambda: peer(a, "b")["via"])]
            for stream in streams:
                stream.flows()
            assert relay.status()["counters"]["frames_relayed"] > 0
            relay.kill()
            for stream in streams:
                stream.flows()
            with a.connect() as client:
                assert {client.trace("b", timeout=PATIENCE).via, relay.name} == {"r", "s"}


@slow
def test_a_relay_is_left_once_the_direct_way_is_open(lan):
    with cluster(providers=["tcp"], peer_timeout=6) as nodes, contextlib.ExitStack() as wall:
        wall.enter_context(apart(lan, "a", "b"))
        _, a, b = lan.start(nodes, "rab")
        with both_ways(a, b):
            assert peer(a, "b")["via"] == "r"
            wall.close()
            until(lambda: peer(a, "b")["via"] is None)


@pytest.mark.parametrize(
    ("how", "encrypt"), slow_after(1, [("drop", None), ("reject with tcp reset", False)])
)
@pytest.mark.slow
def test_a_node_cut_off_from_the_control_network_alone_is_not_lost(lan, how, encrypt):
    with cluster(providers=["tcp"], peer_timeout=4, encrypt=encrypt) as nodes:
        a, b, c = lan.start(nodes, "abc")
        rules = [f"tcp {side}port 7437 {how}" for side in "sd"]
        with lan["b"].filtering(*rules):
            c.pause()
            for node in a, b:
                until_state(node, "c", "lost")  # which takes as long as losing each other would
            c.restart()  # b can hear of that only over the fabric
            with both_ways(b, c):
                pass
        assert not any("node a is lost" in n.log() or "node b is lost" in n.log() for n in nodes)


@slow
@pytest.mark.lengthy
def test_a_firewall_that_rejects_everything_for_a_while_is_not_taken_for_a_death(lan):
    with cluster(providers=["tcp"]) as nodes:
        a, _ = lan.start(nodes, "ab")
        rule = "meta l4proto tcp tcp flags & rst == 0 counter reject with tcp reset"
        with lan["b"].filtering(rule):
            until_state(a, "b", "suspect")
            time.sleep(3)
        nodes.wait_up()
        assert not any(" is lost" in node.log() for node in nodes)


@slow
@pytest.mark.lengthy
def test_a_death_does_not_take_along_a_node_whose_control_port_rejects(lan):
    with cluster(providers=["tcp"]) as nodes:
        a, b, c = lan.start(nodes, "abc")
        with lan["b"].filtering(*(f"tcp {side}port 7437 reject with tcp reset" for side in "sd")):
            c.kill()
            for node in a, b:
                until_state(node, "c", "lost")
        assert "node b is lost" not in a.log() and "node a is lost" not in b.log()


@pytest.mark.parametrize("target", ["a", "*"])
@pytest.mark.slow
def test_both_sides_watchers_hear_of_a_cut_that_only_one_side_sends_into(lan, target):
    with cluster(providers=["tcp"], peer_timeout=2) as nodes:
        a, b = lan.start(nodes, "ab")
        with a.connect() as sender, b.connect() as watcher:
            sender.ping("b")
            watcher.watch(target)
            news = (event.kind for event in watcher.events(PATIENCE) if event.target == "a")
            assert next(news) == "up"
            with blocked(lan, [a, b], ["tcp"]):
                with pytest.raises(rml.PeerLost):
                    sender.ping("b", PATIENCE)
                assert next(news) == "lost"
