"""Regions where RMA will not do, and the rules that hold whatever the provider."""

import gc
import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import rml
import rml.testing
from rml import limits
from tests.support.regions_rig import (
    HOST,
    MIB,
    PATIENCE,
    ROUND_TRIP_BYTES,
    descriptors,
    noise,
    own_cluster,
    peer_status,
    region_mappings,
    round_trip,
)
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("regions")


@pytest.fixture(scope="module")
def chain():
    """b and c share no provider, so a relays."""
    with rml.testing.cluster(1, providers=["tcp", "tcp;ofi_rxm"], mailbox_limit="1MiB") as cluster:
        cluster.add(providers=["tcp"], wait=False)
        cluster.add(providers=["tcp;ofi_rxm"])
        yield cluster


@pytest.fixture
def pair(chain):
    with chain[0].connect() as client, chain[1].connect() as owner:
        yield client, owner


@pytest.fixture
def verbs(provider):
    if not provider.startswith("verbs"):
        pytest.skip("only verbs has guessable keys and pins memory")
    return provider


def test_a_relayed_path_uses_messages(chain):
    with chain[1].connect() as client, chain[2].connect() as owner:
        assert round_trip(client, owner) == (0, ROUND_TRIP_BYTES)
        assert peer_status(client, "c")["via"] == "a"


def test_encryption_uses_messages():
    with rml.testing.cluster(2, encrypt=True) as (a, b), a.connect() as x, b.connect() as y:
        assert round_trip(x, y) == (0, ROUND_TRIP_BYTES)


def test_one_node_uses_no_fabric(chain):
    with chain[0].connect() as client, chain[0].connect() as owner:
        before = peer_status(client, "b")["bytes_sent"]
        round_trip(client, owner)
        round_trip(client, client)
        assert peer_status(client, "b")["bytes_sent"] - before < MIB


def test_verbs_uses_messages_unless_trusted(verbs):
    untrusted = own_cluster(2, verbs, trusted_providers=[])
    with untrusted as (a, b), a.connect() as x, b.connect() as y:
        assert round_trip(x, y) == (0, ROUND_TRIP_BYTES)


def test_verbs_names_the_memlock_limit(verbs):
    prefix = ["prlimit", f"--memlock={64 * MIB}"]
    if os.geteuid() == 0:  # whom the limit would not bind
        prefix += ["setpriv", "--bounding-set=-ipc_lock"]
    with own_cluster(0, verbs) as cluster:
        node = cluster.add(prefix=prefix, listen=f"{HOST}:0")
        with node.connect() as client:
            with pytest.raises(rml.Error, match="memlock limit is 65536 KiB"):
                client.expose(128 * MIB)
            client.expose(MIB).close()


def test_notes_arrive_when_the_mailbox_is_full(pair):
    client, owner = pair
    with pytest.raises(rml.Timeout):
        for _ in range(1000):
            client.send(owner.address, 0, bytes(60_000), timeout=0.2)
    with owner.expose(4) as region:
        client.put(region.key, b"data", notify=1, note=b"id", timeout=PATIENCE)
        assert owner.recv(1, timeout=PATIENCE).data == b"id"
    client.abort()


class OnTheGpu:
    @property
    def __cuda_array_interface__(self):
        return {"shape": (8,), "typestr": "|u1", "data": (4096, False), "version": 3}


def test_wrong_arguments_touch_nothing(pair):
    client, owner = pair
    with owner.expose(16) as region:
        key, repeated = region.key, np.lib.stride_tricks.as_strided(np.ones(1), (2,), (0,))
        for kind, text, call in (
            (ValueError, "outside", lambda: client.put(key, b"xy", 15)),
            (ValueError, "offset", lambda: client.put(key, b"x", -1)),
            (ValueError, "outside", lambda: client.get(key, 17)),
            (ValueError, "outside", lambda: client.get(key, into=bytearray(17))),
            (ValueError, "holds", lambda: client.get(key, size=9, into=bytearray(8))),
            (ValueError, "outside", lambda: client.fetch_add(key, 16, 1)),
            (ValueError, "multiple of 8", lambda: client.fetch_add(key, 4, 1)),
            (ValueError, "value", lambda: client.fetch_add(key, 0, 2**64)),
            (ValueError, "overlap", lambda: client.get(key, into=repeated)),
            (TypeError, "GPU", lambda: client.put(key, OnTheGpu())),
            (TypeError, "GPU", lambda: client.get(key, into=OnTheGpu())),
            (TypeError, "read-only", lambda: client.get(key, into=b"x")),
            (TypeError, "buffer", lambda: client.put(key.hex(), b"x")),
            (ValueError, "notify", lambda: client.put(key, b"x", note=b"n")),
            (ValueError, "note", lambda: client.put(key, b"x", 0, 1, bytes(limits.NOTE_SIZE + 1))),
            (ValueError, "size", lambda: client.expose(0)),
            (ValueError, "access", lambda: client.expose(8, "x")),
        ):
            with pytest.raises(kind, match=text):
                call()
        assert client.get(key) == bytes(16)


def test_memory_and_descriptors_come_back(chain, pair):
    client, owner = pair
    round_trip(client, owner)
    gc.collect()
    pids = ["self", chain[0].pid, chain[1].pid]
    ours, held = region_mappings(), [descriptors(pid) for pid in pids]
    for _ in range(50):
        with owner.expose(MIB) as region:
            client.put(region.key, b"x", notify=1)
    del region
    gc.collect()
    assert region_mappings() <= ours
    until(lambda: not region_mappings(chain[0].pid) + region_mappings(chain[1].pid))
    until(lambda: all(descriptors(pid) <= n for pid, n in zip(pids, held, strict=True)))


@pytest.mark.parametrize(("source", "target"), [(0, 4096), (4096, 0)])
def test_a_transfer_that_overlaps_itself_moves_what_was_there_before(nodes, source, target):
    data = noise(6 * MIB)
    with nodes[0].connect() as client, client.expose(7 * MIB) as region:
        origin, goal = (region.buffer[at : at + len(data)] for at in (source, target))
        origin[:] = data
        client.put(region.key, origin, target)
        assert bytes(goal) == data
        origin[:] = data
        assert bytes(client.get(region.key, source, into=goal)) == data


def test_close_names_every_put_that_failed(nodes):
    with nodes[1].connect() as owner, owner.expose(8) as region:
        pass
    client = nodes[0].connect()
    for _ in range(2):
        client.iput(region.key, b"late")
    with pytest.raises(rml.AccessDenied) as caught:
        client.close()
    assert len(caught.value.__notes__) == 1


@pytest.mark.slow
def test_an_expose_that_timed_out_leaves_no_region():
    with rml.testing.cluster(1) as (node,), node.connect() as client:
        node.pause()
        with pytest.raises(rml.Timeout):
            client.expose(MIB, timeout=0)
        node.resume()
        assert client.status()["regions"] == {"count": 0, "bytes": 0}


def memory_taken_by(action):
    """The growth of this process's heap, at its peak, and of its shared memory."""

    def shared():
        return int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    before = shared()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1], shared() - before
    finally:
        tracemalloc.stop()


def test_the_client_copies_nothing_to_or_from_a_region(pair):
    client, owner = pair
    size, plain = 8 * MIB, noise(8 * MIB)
    with client.expose(size) as local, owner.expose(size) as remote:
        local.buffer[:] = plain
        assert max(memory_taken_by(lambda: client.put(remote.key, local.buffer))) < MIB
        assert max(memory_taken_by(lambda: client.get(remote.key, into=local.buffer))) < MIB
        assert memory_taken_by(lambda: client.put(remote.key, plain))[1] >= MIB
        assert local.buffer == remote.buffer


def test_recv_into_makes_no_second_copy(pair):
    """The message is larger than the mailbox, so it streams."""
    sender, receiver = pair
    data, into = noise(32 * MIB), bytearray(32 * MIB)

    def move(*buffer):
        requests = [sender.isend(receiver.address, 0, data), receiver.irecv(0, None, *buffer)]
        while requests:
            requests.remove(rml.wait_any(requests, PATIENCE))

    heap, shared = memory_taken_by(lambda: move(into))
    assert heap < MIB and shared < len(data) // 2
    assert into == data
    assert memory_taken_by(move)[0] >= len(data)
