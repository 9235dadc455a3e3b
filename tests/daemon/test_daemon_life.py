"""How rmld starts, fails to start, and stops."""

import json
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest

import rml
from tests.support.client_rig import drain
from tests.support.marks import slow_after
from tests.support.signalling import GAPS, flood
from tests.support.traffic import PATIENCE, cluster, is_intact, payload, peer, until_state
from tests.support.waiting import until

slow = pytest.mark.slow

pytestmark = pytest.mark.xdist_group("daemon_life")


@pytest.fixture(scope="module")
def nodes():
    with cluster(1, providers=["tcp"]) as made:
        yield made


def mistakes(running, folder, port):
    (folder / "open-key").write_bytes(Path(running.socket).with_name("key.pem").read_bytes())
    (folder / "open-key").chmod(0o644)
    (folder / "hosts").write_text("node[9-1\n")
    return {
        "socket in use": ({"socket": running.socket}, "in use by a running daemon"),
        "port in use": ({"listen": running.address}, "the port is in use"),
        "open key": ({"key_file": folder / "open-key"}, "chmod 600"),
        "no key": ({"key_file": folder / "none"}, "rml-cli keygen"),
        "no socket": ({"socket": folder / "hosts"}, "is no socket"),
        "provider": ({"providers": ["tpc"]}, "unknown provider 'tpc'"),
        "metrics port": ({"metrics": running.address}, "give --metrics another port"),
        "fabric port": ({"fabric_ports": f"{port}-{port}"}, "--fabric-ports"),
        "address file": ({"address_file": folder / "no" / "file"}, "--address-file"),
        "host list": ({"hostfile": folder / "hosts"}, "line 1"),
        "group": ({"socket_group": "no-such-group"}, "--socket-group"),
    }


@pytest.mark.parametrize(
    "mistake",
    [
        *("socket in use", "port in use", "open key"),
        *(
            pytest.param(each, marks=slow)
            for each in (
                *("no key", "no socket", "provider", "metrics port", "fabric port"),
                *("address file", "host list", "group"),
            )
        ),
    ],
)
def test_a_mistake_at_start_up_is_one_line(nodes, mistake, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings, remedy = mistakes(nodes[0], tmp_path, taken.getsockname()[1])[mistake]
        failed = nodes.add(wait=False, log_level="error", **settings)
        assert failed.process.wait(PATIENCE) == 1
    (line,) = failed.log().splitlines()
    assert line.startswith("rmld: ") and remedy in line
    assert nodes[0].status()["peers"] == []


def handles_sigterm(node):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{node.pid}/status").read_text())
    return int(caught[1], 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.parametrize(
    "delay", [0, *(pytest.param(step / 20, marks=slow) for step in range(1, 14))]
)
def test_signals_during_start_up_end_it_cleanly(delay):
    with cluster() as nodes:
        node = nodes.add(wait=False)
        until(lambda: handles_sigterm(node))
        time.sleep(delay)
        assert flood(node.process, 1e-4) == 0
        assert not os.path.exists(node.socket)


@pytest.mark.parametrize("gap", slow_after(0, GAPS, 2))
def test_a_flood_of_signals_ends_it_cleanly(gap):
    with cluster(3) as nodes:
        for node in nodes:
            assert flood(node.process, gap) == 0
            assert "stopping on SIG" in node.log()
            assert not os.path.exists(node.socket)


def test_sigterm_delivers_what_was_accepted_and_logs_what_nobody_received():
    with cluster(2, peer_timeout=PATIENCE, drain_timeout=PATIENCE) as (a, b):
        client = a.connect()
        client.send("b/sink", 99, payload(99, 64))
        client.send("unread", 0, b"")
        client.flush(timeout=PATIENCE)
        b.pause()
        for number in range(50):
            client.send("b/sink", number, payload(number, 64), timeout=PATIENCE)
        a.process.terminate()
        with pytest.raises(rml.DaemonUnavailable):
            client.recv(timeout=PATIENCE)
        client.abort()
        assert a.running
        b.resume()
        assert a.process.wait(PATIENCE) == 0
        assert not os.path.exists(a.socket)
        assert "nobody received (messages: 1, mailboxes: 1): unread (1)" in a.log()
        until_state(b, "a", "left")
        with b.connect("sink") as sink:
            got = [sink.recv(timeout=PATIENCE) for _ in range(51)]
        assert [each.tag for each in got] == [99, *range(50)]
        assert all(is_intact(each.tag, each.data) for each in got)


@slow
def test_sigterm_delivers_large_messages_too():
    with cluster(2, drain_timeout=PATIENCE) as (a, b):
        client = a.connect()
        for number in range(30):
            client.send("b/sink", number, payload(number, 2_500_000), timeout=PATIENCE)
        assert a.stop() == 0
        client.abort()
        with b.connect("sink") as sink:
            for number in range(30):
                assert sink.recv(timeout=PATIENCE).data == payload(number, 2_500_000)


@slow
def test_the_drain_has_a_deadline_and_says_what_it_gave_up():
    with cluster(2, peer_timeout=10 * PATIENCE, drain_timeout=0.2) as (a, b):
        b.pause()
        client = a.connect()
        client.send("b/sink", 0, b"stuck", timeout=PATIENCE)
        assert a.stop() == 0
        client.abort()
        assert re.search(r"b/sink.*stopped before", a.log())
        b.resume()


@slow
def test_mail_for_a_node_that_has_left_fails_at_once():
    with cluster(2, peer_timeout=10 * PATIENCE) as (a, b), a.connect() as client:
        client.send("b/x", 0, b"")
        client.flush(timeout=PATIENCE)
        assert b.stop() == 0
        with pytest.raises(rml.PeerLost, match="has left"):
            client.send("b/x", 0, b"", timeout=PATIENCE)
            client.flush(timeout=PATIENCE)
        assert peer(a, "b")["state"] == "left"


@slow
def test_a_json_log_ends_in_json(nodes, tmp_path):
    failed = nodes.add(wait=False, log_format="json", key_file=tmp_path / "none")
    assert failed.process.wait(PATIENCE) == 1
    record = json.loads(failed.log())
    assert record["level"] == "error" and "rml-cli keygen" in record["message"]


@pytest.mark.parametrize("size", slow_after(1, [64, 200_000]))
def test_sigterm_amid_sends_loses_none_that_returned(size):
    with cluster(2, drain_timeout=PATIENCE) as (a, b), b.connect("sink") as sink:
        client, sent = a.connect(), 0
        with pytest.raises(rml.DaemonUnavailable):
            while True:
                client.send("b/sink", sent, payload(sent, size), timeout=PATIENCE)
                sent += 1
                if sent == 100:
                    a.process.terminate()
                if sent % 50 == 0:
                    drain(sink)
        assert a.process.wait(PATIENCE) == 0
        assert sink.status()["counters"]["messages_delivered"] in (sent, sent + 1)


def test_the_address_file_may_be_a_link_or_a_pipe(tmp_path):
    (tmp_path / "link").symlink_to("target")
    os.mkfifo(tmp_path / "pipe")
    with cluster() as nodes, open(tmp_path / "pipe", "r+b", buffering=0) as pipe:
        a = nodes.add(wait=False, address_file=tmp_path / "link")
        b = nodes.add(address_file=tmp_path / "pipe")
        assert pipe.readline().decode() == f"{b.address}\n"
        assert until((tmp_path / "target").exists)
        assert (tmp_path / "target").read_text() == f"{a.address}\n"


def test_a_daemon_loads_none_of_the_client(nodes):
    mapped = Path(f"/proc/{nodes[0].pid}/maps").read_text()
    assert "/rml/protocol/" in mapped and "/rml/client/" not in mapped
