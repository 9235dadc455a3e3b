"""Whoever lacks the key gets nowhere, and does not disturb those who have it."""

import contextlib
import random
import socket
import ssl
import struct
from functools import partial

import pytest

from rml import limits
from rml.bootstrap.ports import reserve_port
from rml.daemon.config import keyfile
from rml.daemon.config.interface import parse_host_port
from rml.providers import transmit
from tests.support.fabric_rig import Rig
from tests.support.forging import aim, forged, send_frames
from tests.support.marks import slow_after
from tests.support.traffic import BOTH, PATIENCE, both_ways, cluster, fabric_port
from tests.support.waiting import until

JUNK = [
    b"GET / HTTP/1.1\r\n\r\n",
    b"\x03",
    bytes(4096),
    b"\xff" * 4096,
    b"\x16\x03\x01\x40\x00 a TLS record that never ends",
    *(random.Random(size).randbytes(size) for size in (7, 32, 64, 300, 70_000)),
]

pytestmark = pytest.mark.xdist_group("strangers")


@pytest.fixture(scope="module")
def pair():
    with cluster(1, providers=BOTH) as nodes, reserve_port("127.0.0.1") as held:
        nodes.metrics = held.getsockname()
        nodes.add(metrics=nodes.metrics)
        yield nodes


@pytest.mark.parametrize("port", slow_after(3, ["control", "metrics", "tcp", "tcp;ofi_rxm"]))
def test_junk_silent_and_half_open_connections_leave_traffic_flowing(pair, port):
    a, b = pair[:2]
    fixed = {"control": parse_host_port(b.address, 0), "metrics": pair.metrics}
    address = fixed.get(port) or fabric_port(b, port)
    with both_ways(a, b) as streams, contextlib.ExitStack() as left_open:
        for junk in [b""] * 10 + JUNK:
            for ending in ("none", "half", "reset"):
                connection = left_open.enter_context(socket.create_connection(address, PATIENCE))
                with contextlib.suppress(OSError):
                    connection.sendall(junk)
                    if ending == "half":
                        connection.shutdown(socket.SHUT_WR)
                if ending == "reset":
                    connection.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )
                    connection.close()
        for stream in streams:
            stream.flows()
        if port not in fixed:
            send_frames(b, port, [bytes(64)])  # it still takes new connections


@pytest.mark.parametrize("provider", slow_after(1, ["tcp", "tcp;ofi_rxm"]))
def test_frames_without_the_secret_are_counted_and_dropped(pair, provider):
    a, b = pair[:2]
    noise = random.Random(0).randbytes
    frames = [forged(noise(24), kind) for kind in range(6)]
    frames += [noise(size) for size in (8, 48, 56, 1024, limits.MAX_FRAME)]
    with both_ways(a, b):
        send_frames(b, provider, frames)


@pytest.mark.slow
def test_oversized_messages_harm_no_provider_that_opens_by_default(monkeypatch):
    """From libfabric 2.0 on, rxm writes them past the end of its buffer."""
    size = 8 * limits.MIB
    monkeypatch.setattr(transmit, "MAX_FRAME", size)
    with cluster(2) as (a, b), both_ways(a, b):
        for index, opened in enumerate(b.status()["providers"]):
            for count in 1, 2, 3:
                with Rig(opened["provider"]) as rig:
                    endpoint, destination = aim(rig, b)
                    rig.until(partial(endpoint.send, 0, destination, bytes(size)))
                    rig.until(partial(has_errors, b, index, count))


def has_errors(node, index, count):
    return node.status()["providers"][index]["counters"]["errors"] >= count


def test_rxm_opens_where_it_is_safe_or_trusted():
    with cluster(1) as nodes:
        plain, trusting = nodes[0].status(), nodes.add(trusted_providers=BOTH).status()
    safe = plain["libfabric"].startswith("1.")
    assert [each["provider"] for each in plain["providers"]] == (BOTH if safe else ["tcp"])
    assert [each["provider"] for each in trusting["providers"]] == BOTH


def test_the_control_port_says_nothing_without_the_key(pair):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection(parse_host_port(pair[0].address, 0), PATIENCE)
    with (
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
        context.wrap_socket(plain) as tls,
    ):
        tls.recv(1)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["key", "encrypt", "name"])
def test_a_daemon_that_does_not_belong_is_told_why_and_exits(pair, fault, tmp_path):
    a, b = pair[:2]
    keyfile.generate(tmp_path / "key")
    name, settings, reason = {
        "key": ("c", {"key_file": tmp_path / "key"}, "a different key file"),
        "encrypt": ("c", {"encrypt": False}, "--no-encrypt (encrypt = false) and node a without"),
        "name": ("b", {}, f"name b is in use by the daemon at {b.address}"),
    }[fault]
    with both_ways(a, b):
        outsider = pair.add(name, wait=False, **settings)
        assert outsider.process.wait(PATIENCE) == 1
    last = outsider.log().splitlines()[-1]
    assert last.startswith("rmld: ") and reason in last
    if fault != "name":
        until(lambda: reason in a.log())
    assert [(each["node"], each["state"]) for each in a.status()["peers"]] == [("b", "up")]
