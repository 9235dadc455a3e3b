"""Transfers whose daemons pause or die, and a message far larger than any daemon's memory."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import rml
import rml.testing
from rml import limits
from tests.support.regions_rig import (
    MIB,
    PATIENCE,
    expect_failure,
    own_cluster,
    paused,
    region_mappings,
    round_trip,
)
from tests.support.waiting import until


@contextlib.contextmanager
def two_regions(size):
    """A client on a and an owner on b, each with a region. b may pause without being lost."""
    with (
        own_cluster(2, "tcp", peer_timeout=120) as (a, b),
        a.connect() as client,
        b.connect() as owner,
        owner.expose(size) as region,
        client.expose(size) as ours,
    ):
        yield b, client, owner, region, ours


@pytest.mark.slow
def test_puts_to_a_paused_node_hold_up_neither_mail_nor_puts_to_others():
    with two_regions(4 * MIB) as (b, client, _, region, ours):
        data = b"\1" * (4 * MIB)
        with paused(b):
            puts = [client.iput(region.key, data) for _ in range(limits.STAGING_AREA // len(data))]
            client.send(client.address, 0, data, timeout=PATIENCE)
            client.put(ours.key, data, timeout=PATIENCE)
        for put in puts:
            put.wait(PATIENCE)
        assert client.recv().data == bytes(ours.buffer) == bytes(region.buffer) == data


@pytest.mark.slow
def test_transfers_to_a_paused_node():
    with two_regions(32 * MIB) as (b, client, owner, region, ours):
        key, tail = region.key, region.size - 4
        client.put(key, b"x")

        # What is left of a put that timed out never overwrites a later one.
        ours.buffer[:] = b"\1" * ours.size
        for source, offset in (ours.buffer, tail), (bytes(ours.buffer), 4 * MIB - 4):
            with paused(b), pytest.raises(rml.Timeout):
                client.put(key, source, notify=1, timeout=0.05)
            client.put(key, b"late", offset)
            client.get(key)  # long enough for all of the first to land, if it still went on
            assert bytes(region.buffer[offset : offset + 4]) == b"late"
            assert bytes(region.buffer[16 * MIB : 17 * MIB]) == bytes(MIB)
            assert owner.probe() is None

        # Nor does a get that timed out overwrite what a later one has read.
        with paused(b), pytest.raises(rml.Timeout):
            client.get(key, into=ours.buffer, timeout=0.05)
        client.get(key, tail, into=ours.buffer[7 * MIB : 7 * MIB + 4])
        client.get(key)
        assert bytes(ours.buffer[7 * MIB : 7 * MIB + 4]) == b"late"
        assert bytes(ours.buffer[16 * MIB : 17 * MIB]) == b"\1" * MIB

        with paused(b):
            for index in range(limits.TRANSFERS):
                client.iput(key, b"\2", index)
            with pytest.raises(rml.Error, match=f"{limits.TRANSFERS} puts and gets are in flight"):
                client.iput(key, b"\3")
            with pytest.raises(rml.Timeout):
                client.flush(timeout=0)
        client.flush()
        assert bytes(region.buffer[: limits.TRANSFERS]) == b"\2" * limits.TRANSFERS


@pytest.mark.slow
@pytest.mark.parametrize("way", ["tcp", "tcp;ofi_rxm"])
def test_a_daemon_dies_in_mid_transfer(way):
    with own_cluster(3, way, peer_timeout=3) as (a, b, c), a.connect() as x, c.connect() as z:
        y = b.connect()
        ours, theirs = x.expose(32 * MIB), y.expose(32 * MIB)
        outward = [x.iput(theirs.key, ours.buffer) for _ in range(64)]
        outward += [x.iget(theirs.key, into=ours.buffer) for _ in range(64)]
        inward = [y.iput(ours.key, theirs.buffer) for _ in range(128)]
        x.put(theirs.key, b"x")
        y.put(ours.key, b"y")
        b.kill()
        expect_failure(inward, rml.DaemonUnavailable)
        expect_failure(outward, rml.DeliveryError)
        ours.close(PATIENCE)
        theirs.close(PATIENCE)
        y.abort()
        with pytest.raises(rml.PeerLost):
            x.fetch_add(theirs.key, 0, 1, timeout=PATIENCE)
        until(lambda: not region_mappings(a.pid))
        round_trip(x, z)
        b.restart()
        with pytest.raises(rml.AccessDenied):
            x.put(theirs.key, b"of a former life")


def private_bytes(pid):
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return 1024 * int(fields["RssAnon"].split()[0])


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.lengthy
def test_five_gibibytes_pass_through_small_daemons():
    block = np.random.default_rng(0).bytes(64 * MIB + 8)  # so that no two pieces are alike
    parts = [block] * 80
    into = np.empty(len(block) * len(parts), np.uint8)
    with (
        rml.testing.cluster(2) as (a, b),
        a.connect() as sender,
        b.connect() as receiver,
        ThreadPoolExecutor(2) as pool,
    ):
        sent = pool.submit(sender.send, receiver.address, 0, parts)
        received = pool.submit(receiver.recv_into, into)
        peaks = {a: 0, b: 0}

        def over():
            peaks.update({node: max(peak, private_bytes(node.pid)) for node, peak in peaks.items()})
            return received.done() or (sent.done() and sent.result())

        while not over():
            wait([received], timeout=0.01)
        assert received.result().size == len(into) > 5 << 30
    print("peak private bytes:", peaks)
    assert max(peaks.values()) < 400e6
    assert all(row.tobytes() == block for row in into.reshape(len(parts), -1))
