"""A put, get or atomic that has failed spoils nothing that comes after it."""

import contextlib
import struct

import pytest

import rml
from rml import limits
from tests.support.faces import CUT_SHORT
from tests.support.marks import slow_after
from tests.support.regions_rig import (
    MIB,
    PATIENCE,
    noise,
    own_cluster,
    paused,
    peer_status,
    region_mappings,
)
from tests.support.traffic import BOTH, cluster, peer, until_state
from tests.support.waiting import until

slow = pytest.mark.slow
word = struct.Struct("=Q").pack


def times_out(call, *arguments, **options):
    with pytest.raises(rml.Timeout):
        call(*arguments, timeout=0.05, **options)


def holds(region, byte):
    return set(bytes(region.buffer)) == {byte}


# Daemons that pause.


@pytest.fixture(scope="module", params=[False, True], ids=["rma", "sealed"])
def two(request):
    with own_cluster(2, "tcp", peer_timeout=120, encrypt=request.param) as nodes:
        yield nodes


@pytest.fixture
def scene(two):
    """A client, its own region, and one on the other node that it has used already."""
    with (
        two[0].connect() as client,
        two[1].connect() as owner,
        client.expose(8 * MIB) as ours,
        owner.expose(8 * MIB) as theirs,
    ):
        client.put(theirs.key, ours.buffer)
        client.get(theirs.key, into=ours.buffer)
        yield client, ours, theirs


def test_a_get_that_timed_out_leaves_its_buffer_alone_and_spares_its_neighbour(two, scene):
    client, ours, theirs = scene
    theirs.buffer[:] = b"\1" * theirs.size
    with paused(two[1]):
        neighbour = client.iget(theirs.key, into=ours.buffer[:100])
        times_out(client.get, theirs.key, into=ours.buffer[100:])
        ours.buffer[100:] = b"\2" * (ours.size - 100)
    neighbour.wait(PATIENCE)
    client.get(theirs.key)
    assert bytes(ours.buffer) == b"\1" * 100 + b"\2" * (ours.size - 100)


def test_a_put_that_timed_out_sends_nothing_that_its_buffer_holds_later(two, scene):
    client, ours, theirs = scene
    ours.buffer[:] = b"\1" * ours.size
    with paused(two[1]):
        times_out(client.put, theirs.key, ours.buffer)
        ours.buffer[:] = b"\2" * ours.size
    client.get(theirs.key)
    assert b"\2" not in bytes(theirs.buffer)


@pytest.mark.parametrize("kind", ["put", "fetch_add"])
def test_flush_waits_for_what_timed_out(two, scene, kind):
    client, _, theirs = scene
    with paused(two[1]):
        times_out(getattr(client, kind), theirs.key, *((word(2),) if kind == "put" else (0, 2)))
        times_out(client.flush)
    client.flush(timeout=PATIENCE)
    assert bytes(theirs.buffer[:8]) == word(2)


@pytest.mark.parametrize("end", ["times out", "is waited for in vain", "aborts"])
def test_an_atomic_does_not_overtake_a_put_that(two, scene, end):
    client, ours, theirs = scene
    last, data = theirs.size - 8, b"\1" * (4 * MIB)
    with two[0].connect() as first:
        second = first if end == "is waited for in vain" else client
        with paused(two[1]):
            if end == "times out":
                times_out(first.put, theirs.key, data, 4 * MIB)
            else:
                times_out(first.iput(theirs.key, data, 4 * MIB).wait)
            if end == "aborts":
                first.abort()
            times_out(second.fetch_add, theirs.key, last, 5)  # held back, and so never sent
        old = second.fetch_add(theirs.key, last, 7, timeout=PATIENCE)
    client.get(theirs.key, into=ours.buffer)
    assert bytes(theirs.buffer[last:]) == word(old + 7)
    assert old in (0, 0x0101010101010101)


def test_a_daemon_that_reads_requests_late_drops_those_that_have_failed(two, scene):
    """It may read its clients in any order, so each takes both parts."""
    one, _, theirs = scene
    with two[0].connect() as other:
        with paused(two[0]):
            times_out(one.put, theirs.key, word(2), 0)
            times_out(other.put, theirs.key, word(2), 8)
            later = [other.iput(theirs.key, word(3), 0), one.iput(theirs.key, word(3), 8)]
        for put in later:
            put.wait(PATIENCE)
    assert one.get(theirs.key, size=16) == 2 * word(3)


def test_no_failed_put_goes_untold(nodes):
    with nodes[1].connect() as owner, owner.expose(8) as region:
        pass
    client, puts = nodes[0].connect(), []
    for _ in range(limits.TRANSFERS + 3):
        puts.append(client.iput(region.key, b"late"))
        if len(puts) % 256 in (0, 3):
            until(lambda: all(put.test() for put in puts))
    for put in puts[: limits.TRANSFERS + 1]:
        with pytest.raises(rml.AccessDenied):
            put.wait()
    with pytest.raises(rml.AccessDenied, match="2 more puts to node b failed"):
        client.flush()
    client.close()


@pytest.mark.parametrize("way", [pytest.param(way, marks=slow) for way in BOTH])
def test_shutting_a_lost_writer_out_costs_the_others_no_put(way):
    with (
        own_cluster(3, way, peer_timeout=3, encrypt=False) as (a, b, c),
        b.connect() as owner,
        c.connect() as bystander,
        owner.expose(8 * MIB) as region,
    ):
        lost = a.connect()
        lost.put(region.key, b"x")
        a.kill()
        lost.abort()
        rounds = after = 0
        while after < 5:
            data = bytes([(rounds := rounds + 1) % 256]) * region.size
            bystander.put(region.key, data, timeout=PATIENCE)
            assert bytes(region.buffer) == data == bystander.get(region.key, timeout=PATIENCE)
            after += owner.status()["providers"][0]["counters"]["reopens"] > 0


# Networks that hold packets back.


def stalled(lan, source, target, after=0):
    """Drops what the tcp provider sends from one node to another, `after` so many bytes."""
    theirs, ours = (
        node.status()["providers"][0]["address"].rpartition(":")[2] for node in (source, target)
    )
    rule = f"ip saddr {lan[source.name].address} tcp {{}} quota over {after} bytes drop"
    return lan[target.name].filtering(rule.format(f"sport {theirs}"), rule.format(f"dport {ours}"))


def drain(lan, client, node):
    """Returns when what the sockets held has arrived, and has been read."""

    def unsent():
        rows = lan[client.node].run("cat", "/proc/net/tcp").splitlines()[1:]
        return any(int(row.split()[4].partition(":")[0], 16) for row in rows)

    def answers():
        with contextlib.suppress(rml.DeliveryError):
            return client.trace(node, "tcp", timeout=PATIENCE)

    until(lambda: not unsent())
    until(answers)


@pytest.mark.slow
def test_a_sealed_writer_gets_no_mapping_of_its_own(lan):
    """It would pin the region once more, and its loss would reset everybody's connections."""
    with cluster(providers=["tcp"]) as nodes:
        (a,) = lan.start(nodes, "a")
        (b,) = lan.start(nodes, "b", trusted_providers=["tcp"])
        with a.connect() as client, b.connect() as owner, owner.expose(8) as region:
            before = region_mappings(b.pid)
            client.put(region.key, word(1))
            assert (bytes(region.buffer), region_mappings(b.pid)) == (word(1), before)


@pytest.mark.parametrize(
    ("face", "encrypt"),
    slow_after(1, [("blocking", None), ("blocking", False), ("trio", None), ("asyncio", False)]),
    indirect=["face"],
)
def test_a_later_put_of_the_same_client_stands(lan, attach, face, encrypt):
    with cluster(providers=BOTH, peer_timeout=4, encrypt=encrypt) as nodes:
        a, b = lan.start(nodes, "ab")
        with b.connect() as owner, owner.expose(8) as region, a.connect() as observer:
            client = attach(a)
            client.put(region.key, word(1))
            with stalled(lan, a, b):
                assert face.cut_short(0.2, client.put, region.key, word(2)) is CUT_SHORT
                client.put(region.key, word(3), timeout=PATIENCE)
                assert bytes(region.buffer) == word(3)
            drain(lan, observer, "b")
            assert bytes(region.buffer) == word(3)


@pytest.mark.parametrize("encrypt", [False, pytest.param(True, marks=slow)])
@pytest.mark.slow
def test_puts_that_timed_out_in_a_socket_overwrite_nothing(lan, encrypt):
    with cluster(providers=BOTH, peer_timeout=4, encrypt=encrypt) as nodes:
        a, b, c = lan.start(nodes, "abc")
        with (
            a.connect() as client,
            a.connect() as neighbour,
            b.connect() as owner,
            c.connect() as third,
            owner.expose(32) as region,
        ):
            key, dying = region.key, a.connect()
            client.put(key, 4 * word(1))
            assert bool(peer_status(client, "b")["rma_bytes"]) != encrypt
            with stalled(lan, a, b):
                times_out(client.put, key, 3 * word(2))
                times_out(dying.iput(key, word(2), 24).wait)
                dying.abort()
                later = [neighbour.iput(key, word(3), 24), client.iput(key, word(3))]
                neighbour.compare_swap(key, 8, 2, 3, timeout=PATIENCE)
                neighbour.compare_swap(key, 8, 1, 3, timeout=PATIENCE)
                client.flush(timeout=PATIENCE)
                third.put(key, word(3), 16)
                for put in later:
                    put.wait(PATIENCE)
                assert (bytes(region.buffer), peer(a, "b")["provider"]) == (4 * word(3), BOTH[1])
            drain(lan, client, "b")
            assert bytes(region.buffer) == 4 * word(3)


@slow
@pytest.mark.parametrize("encrypt", [False, True])
@pytest.mark.parametrize("timeout", [0.3, PATIENCE], ids=["times out", "is waited for"])
def test_a_put_that_is_cut_in_half_does_not_go_on_later(lan, timeout, encrypt):
    """A provider finishes a write that it has begun, although its key has been withdrawn."""
    with cluster(providers=BOTH, peer_timeout=4, encrypt=encrypt) as nodes:
        a, b = lan.start(nodes, "ab")
        with a.connect() as client, b.connect() as owner, owner.expose(MIB) as region:
            client.put(region.key, b"\1" * MIB)
            with stalled(lan, a, b, after=MIB // 2):
                with contextlib.suppress(rml.Timeout):
                    client.put(region.key, b"\2" * MIB, timeout=timeout)
                assert region.buffer[0] == 2
                assert timeout < PATIENCE or holds(region, 2)
                client.flush(timeout=PATIENCE)
                region.buffer[:] = b"\3" * MIB
            drain(lan, client, "b")
            assert holds(region, 3)


@slow
def test_a_get_into_plain_memory_moves_to_another_provider(lan):
    with cluster(providers=BOTH, peer_timeout=4, encrypt=False) as nodes:
        a, b = lan.start(nodes, "ab")
        with a.connect() as client, b.connect() as owner, owner.expose(8 * MIB) as theirs:
            client.get(theirs.key)
            theirs.buffer[:] = data = noise(theirs.size)
            with stalled(lan, b, a, after=MIB // 2):
                assert client.get(theirs.key, timeout=PATIENCE) == data
                assert peer(a, "b")["provider"] == BOTH[1]


@slow
def test_a_get_that_is_cut_in_half_is_repeated_and_does_not_go_on_later(lan):
    with cluster(providers=BOTH, peer_timeout=4, encrypt=False) as nodes:
        a, b = lan.start(nodes, "ab")
        with (
            a.connect() as client,
            b.connect() as owner,
            client.expose(MIB) as ours,
            owner.expose(MIB) as theirs,
        ):
            client.get(theirs.key, into=ours.buffer)
            with stalled(lan, b, a, after=MIB // 2):
                theirs.buffer[:] = b"\2" * MIB
                client.get(theirs.key, into=ours.buffer, timeout=PATIENCE)
                assert holds(ours, 2)
                ours.buffer[:] = b"\3" * MIB
            drain(lan, owner, "a")
            assert holds(ours, 3)


@slow
@pytest.mark.parametrize(
    ("owners_patience", "encrypt"),
    slow_after(0, [(4, False), (60, True), (4, True), (60, False)], 2),
)
def test_flush_says_that_it_cannot_be_sure_until_a_lost_node_is_back(lan, owners_patience, encrypt):
    with cluster(providers=["tcp"], encrypt=encrypt) as nodes:
        (a,) = lan.start(nodes, "a", peer_timeout=4)
        (b,) = lan.start(nodes, "b", peer_timeout=owners_patience)
        with a.connect() as client, b.connect() as owner, owner.expose(MIB) as region:
            client.put(region.key, b"\1" * MIB)
            with stalled(lan, a, b, after=MIB // 2):
                with pytest.raises(rml.PeerLost):
                    client.put(region.key, b"\2" * MIB, timeout=PATIENCE)
                for address in None, owner.address, owner.address:
                    with pytest.raises(rml.PeerLost):
                        client.flush(address, timeout=PATIENCE)
                client.flush(timeout=PATIENCE)  # it has been told
            until_state(a, "b", "up")
            client.flush(owner.address, timeout=PATIENCE)
            region.buffer[:] = b"\3" * MIB
            drain(lan, client, "b")
            assert holds(region, 3)
            client.put(region.key, b"\4" * MIB)
            assert holds(region, 4)
