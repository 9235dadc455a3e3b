"""Puts, gets and atomics, on every provider."""

import asyncio
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trio

import rml
import rml.asyncio
import rml.trio
from rml import limits
from rml.formats.region_key import RegionKey
from tests.support.regions_rig import (
    MIB,
    PATIENCE,
    ROUND_TRIP_BYTES,
    expect_failure,
    noise,
    peer_status,
    region_mappings,
    round_trip,
    start_owner,
)
from tests.support.waiting import until

QUICK_PROVIDERS = ["tcp", "tcp;ofi_rxm"]


@pytest.fixture
def client(fabric):
    with fabric[0].connect() as client:
        yield client


@pytest.fixture
def owner(fabric):
    with fabric[1].connect() as owner:
        yield owner


def test_bytes_go_by_rma_and_status_says_so(client, owner):
    assert round_trip(client, owner) == (ROUND_TRIP_BYTES, 0)


def test_sizes_around_a_piece(client, owner):
    with owner.expose(MIB + 2) as region:
        for size in 0, 1, 4097, MIB, MIB + 1:
            data = noise(size, size)
            client.put(region.key, data, offset=1)
            assert bytes(region.buffer[1 : size + 1]) == data
            assert client.get(region.key, 1, size) == data
        assert client.get(region.key, MIB + 2) == b""


def test_numpy_wraps_a_region_without_a_copy(client, owner):
    with owner.expose(800) as region:
        array = np.frombuffer(region.buffer).reshape(10, 10)
        client.put(region.key, np.arange(100.0))
        assert array[3, 4] == 34
        array[9] = -1
        into = np.zeros(10)
        assert client.get(region.key, 720, into=into) is into
        assert (into == -1).all()
    assert array[3, 4] == 34  # the memory outlives its key


def test_notes_follow_their_data_and_keep_their_order(client, owner):
    sizes = [3 * MIB, 1, 0, MIB, 2 * MIB + 1, 0, 100]
    starts = [sum(sizes[:index]) for index in range(len(sizes))]
    with owner.expose(sum(sizes)) as region:
        for index, size in enumerate(sizes):
            client.iput(region.key, bytes([index + 1]) * size, starts[index], 5, bytes([index]))
        with ThreadPoolExecutor(1) as pool:
            flushed = pool.submit(client.flush)
            for index, (start, size) in enumerate(zip(starts, sizes, strict=True)):
                note = owner.recv(timeout=PATIENCE)
                assert bytes(region.buffer[start : start + size]) == bytes([index + 1]) * size
                assert (note.source, note.tag, note.data) == (client.address, 5, bytes([index]))
            flushed.result()


def test_flush_covers_many_puts(client, owner):
    many = 2 * limits.TRANSFER_STEPS
    with owner.expose(8 * many) as region:
        words = [struct.pack("Q", index + 1) for index in range(many)]
        puts = [client.iput(region.key, word, 8 * index) for index, word in enumerate(words)]
        client.flush()
        assert bytes(region.buffer) == b"".join(words)
        assert all(put.test() for put in puts)


def test_wait_any_mixes_transfers_with_mail(client, owner):
    with owner.expose(8) as region:
        region.buffer[4:] = b"left"
        receive = client.irecv(1)
        pending = [receive, client.iput(region.key, b"puts"), client.iget(region.key, 4)]
        pending.append(client.isend(owner.address, 2, b"sent"))
        results = []
        while len(pending) > 1:
            pending.remove(done := rml.wait_any(pending, PATIENCE))
            results.append(done.wait())
        assert pending == [receive]
        assert b"left" in results
        assert bytes(region.buffer) == b"putsleft"
        assert owner.recv(2, timeout=PATIENCE).data == b"sent"


def test_atomics_from_every_node(fabric, owner):
    def work(node):
        with node.connect() as client:
            tickets = [client.fetch_add(region.key, 0, 1) for _ in range(20)]
            seen = won = 0
            while won < 5:
                found = client.compare_swap(region.key, 8, seen, seen + 1)
                won, seen = won + (found == seen), found + (found == seen)
            return tickets

    with owner.expose(16) as region, ThreadPoolExecutor(3) as pool:
        tickets = [ticket for taken in pool.map(work, fabric) for ticket in taken]
        assert sorted(tickets) == list(range(60))
        assert struct.unpack("QQ", region.buffer) == (60, 15)
        assert owner.fetch_add(region.key, 0, -61) == 60
        assert owner.fetch_add(region.key, 0, 0) == 2**64 - 1


def test_bad_keys_touch_nothing_and_disturb_no_traffic(client, owner):
    with owner.expose(64) as withdrawn:
        client.put(withdrawn.key, b"x")
    with owner.expose(64, "r") as region, owner.expose(64) as good:
        fields = RegionKey.decode(region.key)._replace(access="rw")
        forgeries = [
            fields,
            fields._replace(secret=bytes(16)),
            fields._replace(owner="nowhere/x"),
            fields._replace(owner="not an address"),
            fields._replace(owner=client.address),
            RegionKey.decode(good.key)._replace(size=MIB),
        ]
        keys = [b"", noise(60), good.key[:-1], withdrawn.key, *(f.encode() for f in forgeries)]
        client.put(good.key, b"g")
        reopens = client.status()["providers"][0]["counters"]["reopens"]
        for index, key in enumerate(keys):
            client.send(owner.address, index, b"mail")
            alongside = client.iput(good.key, b"g", index)
            with pytest.raises(rml.AccessDenied):
                client.put(key, b"bad", notify=99)
            with pytest.raises(rml.AccessDenied):
                client.get(key, size=1)
            with pytest.raises(rml.AccessDenied):
                client.fetch_add(key, 0, 1)
            alongside.wait()
        assert [owner.recv(timeout=PATIENCE).tag for _ in keys] == list(range(len(keys)))
        assert owner.probe() is None
        assert bytes(region.buffer) == bytes(64)
        assert bytes(good.buffer).rstrip(b"\0") == b"g" * len(keys)
        assert client.status()["providers"][0]["counters"]["reopens"] == reopens
        assert peer_status(client, owner.node)["problem"] is None


def test_access_is_as_granted(client, owner):
    with owner.expose(8, "r") as readable, owner.expose(8, "w") as writable:
        readable.buffer[:] = b"readable"
        client.put(writable.key, client.get(readable.key))
        assert bytes(writable.buffer) == b"readable"
        for refused in (
            lambda: client.put(readable.key, b"x"),
            lambda: client.get(writable.key),
            lambda: client.fetch_add(readable.key, 0, 1),
            lambda: client.compare_swap(writable.key, 0, 0, 1),
        ):
            with pytest.raises(rml.AccessDenied, match="allows"):
                refused()


def test_a_failed_iput_is_told_by_flush_once(client, owner):
    with owner.expose(8) as region:
        pass
    client.iput(region.key, b"late")
    with pytest.raises(rml.AccessDenied):
        client.flush()
    client.flush()


def keep_putting(client, key, data):
    """Gibibytes of puts, which the daemon has begun."""
    client.put(key, b"x")
    puts = [client.iput(key, data) for _ in range(256)]
    client.ping("b")
    return puts


def test_closing_a_region_fails_transfers_and_ends_all_writing(client, owner):
    with client.expose(16 * MIB) as source:
        source.buffer[:] = b"\1" * source.size
        with owner.expose(source.size) as region:
            puts = keep_putting(client, region.key, source.buffer)
            until(lambda: region.buffer[0] == 1)
        region.buffer[:] = bytes(region.size)
        expect_failure(puts, rml.AccessDenied)
        assert bytes(region.buffer) == bytes(region.size)


def test_killing_the_owner_fails_transfers_and_frees_the_region(fabric, client, owner):
    process, key = start_owner(fabric[1], 16 * MIB)
    with process, client.expose(16 * MIB) as source:
        puts = keep_putting(client, key, source.buffer)
        process.kill()
        expect_failure(puts, rml.AccessDenied)
    until(lambda: not region_mappings(fabric[0].pid) + region_mappings(fabric[1].pid))
    assert owner.status()["regions"] == {"count": 0, "bytes": 0}
    assert round_trip(client, owner) == (ROUND_TRIP_BYTES, 0)


@pytest.mark.parametrize("face", [rml.trio, rml.asyncio], ids=["trio", "asyncio"])
def test_async_clients(fabric, face):
    async def main():
        async with (
            face.connect(socket=fabric[0].socket) as client,
            face.connect(socket=fabric[1].socket) as owner,
        ):
            async with owner.expose(2 * MIB + 8) as region:
                data = noise(2 * MIB)
                put = client.iput(region.key, data, 8, notify=1, note=b"id")
                assert (await owner.recv(1)).data == b"id"
                assert bytes(region.buffer[8:]) == data
                assert await face.wait_any([client.irecv(), put]) is put
                assert await client.get(region.key, 8) == data
                assert await client.fetch_add(region.key, 0, 2) == 0
                assert await client.compare_swap(region.key, 0, 2, 3) == 2
            with pytest.raises(rml.AccessDenied):
                await client.put(region.key, b"late")

    trio.run(main) if face is rml.trio else asyncio.run(main())
