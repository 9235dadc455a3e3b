"""What the tests of regions share."""

import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import rml.testing

MIB = 1 << 20
HOST = os.environ.get("RML_TEST_HOST", "127.0.0.1")
PATIENCE = 100  # only a guard against hangs


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def expect_failure(requests, kind):
    """The last of a long queue of transfers fails. Those that had a head start may not."""
    with pytest.raises(kind):
        requests[-1].wait(PATIENCE)
    for request in requests:
        with contextlib.suppress(kind):
            request.wait(PATIENCE)


def own_cluster(size, provider, **settings):
    settings = {"trusted_providers": [provider], **settings}
    return rml.testing.cluster(size, providers=[provider], listen=f"{HOST}:0", **settings)


@contextlib.contextmanager
def paused(node):
    node.pause()
    try:
        yield
    finally:
        node.resume()


def peer_status(client, node):
    return next(peer for peer in client.status()["peers"] if peer["node"] == node)


def round_trip(client, owner):
    """Puts and gets from plain and exposed memory. Returns the bytes moved by RMA and in frames."""

    def moved():
        if client.node == owner.node:
            return 0, 0
        peer = peer_status(client, owner.node)
        return peer["rma_bytes"], peer["message_bytes"]

    before, data = moved(), noise(2 * MIB + 5)
    with owner.expose(3 * MIB) as theirs, client.expose(len(data)) as ours:
        client.put(theirs.key, data, offset=3, notify=1, note=b"first")
        assert owner.recv(1, timeout=0).data == b"first"
        assert bytes(theirs.buffer[: len(data) + 4]) == bytes(3) + data + bytes(1)
        client.get(theirs.key, 3, into=ours.buffer)
        assert bytes(ours.buffer) == data
        client.put(theirs.key, ours.buffer)
        assert client.get(theirs.key, size=len(data)) == data
        assert client.fetch_add(theirs.key, 3 * MIB - 8, 7) == 0
        assert client.compare_swap(theirs.key, 3 * MIB - 8, 7, 9) == 7
    return tuple(now - then for now, then in zip(moved(), before, strict=True))


ROUND_TRIP_BYTES = 4 * (2 * MIB + 5)

_OWNER = """
import sys, rml
client = rml.connect(socket=sys.argv[1])
region = client.expose(int(sys.argv[2]))
print(region.key.hex(), flush=True)
sys.stdin.read()
"""


def start_owner(node, size):
    """A process that exposes a region, and the key."""
    command = [sys.executable, "-c", _OWNER, node.socket, str(size)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    return process, bytes.fromhex(process.stdout.readline())


def region_mappings(pid="self"):
    return Path(f"/proc/{pid}/maps").read_text().count("rml:region")


def descriptors(pid="self"):
    return len(os.listdir(f"/proc/{pid}/fd"))
