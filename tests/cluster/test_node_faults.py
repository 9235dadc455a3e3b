"""Real daemons that are killed, paused, restarted, overworked and started in any order."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rml
from rml.bootstrap.ports import reserve_port
from tests.support.traffic import (
    PATIENCE,
    Stream,
    both_ways,
    cluster,
    is_intact,
    payload,
    peer,
    until_state,
)
from tests.support.waiting import until

slow = pytest.mark.slow


@pytest.mark.slow
def test_a_killed_seed_is_lost_and_the_cluster_goes_on():
    with cluster(3, peer_timeout=4) as nodes:
        a, b, c = nodes
        with Stream(b, c), Stream(b, a, breakable=True) as doomed, b.connect() as client:
            doomed.flows()
            client.watch("a")
            events = client.events(PATIENCE)
            assert next(events).kind == "up"
            waiting = client.irecv(source="a/anyone")
            a.kill()
            with pytest.raises(rml.PeerLost):
                waiting.wait(PATIENCE)
            assert next(events).kind == "lost"
            assert isinstance(doomed.breaks(), rml.PeerLost)
            until_state(c, "a", "lost")
            a.restart(same_port=False)
            assert next(events).kind == "up"


def test_a_killed_daemon_is_lost_long_before_the_timeout_and_the_cause_is_named():
    def all_is_read():
        counts = [node.status()["control"] for node in nodes]
        return sum(each["bytes_sent"] - each["bytes_received"] for each in counts) == 0

    with cluster(3, peer_timeout=1000 * PATIENCE) as nodes, nodes[1].connect() as client:
        a, b, c = nodes  # only a is connected to c
        waiting = [client.irecv(source="c/anyone"), client.icall("c/anyone")]
        where = c.address
        until(all_is_read)
        c.kill()
        for request in waiting:
            with pytest.raises(rml.PeerLost):
                request.wait(PATIENCE)
        cause = f"node c is lost: its daemon has ended, and nothing listens at {where}"
        until(lambda: cause in a.log() and cause in b.log())
        assert "open that port" not in b.log()


@slow
def test_a_paused_node_is_lost_blames_nobody_and_comes_back():
    with cluster(3, peer_timeout=4) as nodes:
        a, b, c = nodes
        with Stream(a, c), both_ways(a, b, breakable=True) as (out, _):
            b.pause()
            assert isinstance(out.breaks(), rml.PeerLost)
            until_state(c, "b", "lost")
            b.resume()
            nodes.wait_up()
        assert " is lost" not in b.log()
        assert "node c is lost" not in a.log()
        assert [a.log().count(f"node b is {fate}\n") for fate in ("lost", "back")] == [1, 1]


@slow
def test_a_short_pause_costs_no_message():
    with cluster(2) as (a, b), both_ways(a, b):
        b.pause()
        until_state(a, "b", "suspect")
        b.resume()


@slow
@pytest.mark.parametrize("same_port", [True, False])
def test_a_restart_is_noticed_at_once_and_brings_nothing_of_the_former_life(same_port):
    with cluster(2, peer_timeout=10 * PATIENCE) as (a, b):
        before = b.status()["incarnation"]
        with both_ways(a, b, breakable=True), a.connect("old") as client:
            client.send("b/kept", 0, b"held")
            client.flush(timeout=PATIENCE)
            b.pause()
            client.send("b/kept", 1, b"under way")
            b.restart(same_port)
            with pytest.raises(rml.PeerLost) as raised:
                client.flush(timeout=PATIENCE)
            assert (raised.value.address, raised.value.unconfirmed) == ("b/kept", 1)
            client.send("b/kept", 2, b"new")
            with b.connect("kept") as kept:
                assert kept.recv(timeout=PATIENCE).data == b"new"
        assert b.status()["incarnation"] > before


@pytest.mark.slow
def test_nodes_start_in_any_order_differ_in_buffers_and_all_speak_first():
    small = {"receive_buffers": 4, "transmit_slots": 1, "mailbox_limit": "4MiB"}
    large = {"receive_buffer_size": "4MiB", "transmit_quota": "8MiB"}
    with cluster() as nodes, reserve_port("127.0.0.1") as held:
        seed = f"127.0.0.1:{held.getsockname()[1]}"
        for name, buffers in (("b", small), ("c", large)):
            nodes.add(name, wait=False, join=[seed], **buffers)
        for node in nodes:
            until(lambda node=node: "still trying" in node.log())
        nodes.add("a", listen=seed, join=[])
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(node.connect("all")) for node in nodes]
            sizes = [64, 100_000, 2_500_000]

            def speak(client):
                for number, size in enumerate(sizes):
                    for node in nodes:
                        client.isend(f"{node.name}/all", number, payload(number, size))
                got = [client.recv(timeout=PATIENCE) for _ in range(len(sizes) * len(nodes))]
                client.flush(timeout=PATIENCE)
                return got

            for got in stack.enter_context(ThreadPoolExecutor()).map(speak, clients):
                assert all(is_intact(each.tag, each.data) for each in got)
                for client in clients:
                    theirs = [len(each.data) for each in got if each.source == client.address]
                    assert theirs == sizes


@slow
def test_a_busy_node_is_not_taken_for_dead():
    with cluster(3, peer_timeout=3) as nodes:
        a, b, c = nodes
        with both_ways(a, b, pause=0), both_ways(c, b, pause=0), Stream(b, b, pause=0):
            time.sleep(9)
        assert not [node for node in nodes if " is lost" in node.log()]


@slow
def test_nodes_that_share_no_provider_talk_through_one_that_has_both():
    with cluster(1, names=["r"], providers=["tcp", "tcp;ofi_rxm"], peer_timeout=4) as nodes:
        a, b = nodes.add("a", providers=["tcp"]), nodes.add("b", providers=["tcp;ofi_rxm"])
        with both_ways(a, b, breakable=True) as streams:
            assert peer(a, "b")["via"] == peer(b, "a")["via"] == "r"
            assert not any(stream.errors for stream in streams)
            nodes["r"].kill()
            assert isinstance(streams[0].breaks(), rml.PeerLost)
            nodes["r"].restart()


@pytest.fixture
def listed(tmp_path):
    """Settings that list a and b. With a --join, their names are not looked up as hosts."""
    (tmp_path / "hosts").write_text("a\nB slots=2\n")
    return {"hostfile": tmp_path / "hosts", "join": [f"@{tmp_path}/nobody"]}


@slow
def test_mail_for_a_listed_node_waits_until_it_joins(listed):
    with cluster(1, **listed, join_timeout=10 * PATIENCE) as nodes:
        assert peer(nodes[0], "b")["state"] == "expected"
        with nodes[0].connect() as client:
            sent = client.isend("b/late", 0, b"early")
            with pytest.raises(rml.Timeout):
                client.flush(timeout=0.1)
            with nodes.add("b", join=[nodes[0].address]).connect("late") as late:
                sent.wait(PATIENCE)
                assert late.recv(timeout=PATIENCE).data == b"early"


@slow
def test_a_listed_node_that_never_joins_is_lost_at_the_join_timeout(listed):
    with cluster(1, **listed, join_timeout=2) as (a,):
        with pytest.raises(rml.PeerLost, match="node b"), a.connect() as client:
            client.send("b/never", 0, b"", timeout=PATIENCE)
        assert peer(a, "b")["state"] == "lost"
