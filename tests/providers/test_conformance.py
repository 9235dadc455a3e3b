"""Messages arrive whole, once and in order, on every provider that opens."""

import array
import contextlib

import numpy as np
import pytest

import rml
import rml.testing
from rml import limits
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, payload
from tests.support.faces import in_background

SEAMS = [
    8,
    limits.SMALL_FRAME,
    limits.PAGE,
    limits.OPENING_WINDOW,
    64 * KIB,
    limits.EAGER_LIMIT,
    limits.FRAME_PAYLOAD,
    2 * limits.FRAME_PAYLOAD,
    limits.PIECE,
    limits.PIECE + 64 * KIB,
    limits.LINK_WINDOW,
]
SIZES = [0, 1, *(seam + step for seam in SEAMS for step in (-1, 0, 1))]

QUICK_PROVIDERS = ["tcp", "tcp;ofi_rxm", "shm"]


@pytest.fixture
def pair(fabric):
    with fabric[0].connect() as sender, fabric[1].connect() as receiver:
        yield sender, receiver


@contextlib.contextmanager
def ends(cluster, where):
    with cluster[0].connect() as sender, cluster[where == "another node"].connect() as other:
        yield sender, sender if where == "oneself" else other


def check_sizes(sender, receiver, sizes):
    for size in sizes:
        data = payload(size, size)
        sent = in_background(sender.send, receiver.address, size, data, timeout=PATIENCE)
        message = receiver.recv(timeout=PATIENCE)
        sent.result(PATIENCE)
        assert (message.source, message.tag) == (sender.address, size)
        assert type(message.data) is bytes
        intact = message.data == data  # not in the assertion, whose report would take for ever
        assert intact, f"{size} bytes"


def test_sizes_around_every_seam(pair):
    check_sizes(*pair, SIZES)


def test_sizes_at_which_a_frame_stops_being_small(pair):
    check_sizes(*pair, range(limits.SMALL_FRAME - 160, limits.SMALL_FRAME, 7))


@pytest.mark.parametrize("where", ["another node", "this node", "oneself"])
@pytest.mark.xdist_group("nodes")
def test_sizes_up_to_64_mib_on_the_default_provider(nodes, where):
    with ends(nodes, where) as (sender, receiver):
        check_sizes(sender, receiver, [*SIZES, limits.ROUTE_WINDOW + 1, 64 * MIB])


def test_large_and_small_messages_keep_their_order(pair):
    sender, receiver = pair
    sizes = [0, 300 * KIB, 5, limits.EAGER_LIMIT, MIB + 1, 64, 64, limits.EAGER_LIMIT + 1] * 3
    for number, size in enumerate(sizes):
        sender.send(receiver.address, number, payload(size, number))
    for number, size in enumerate(sizes):
        message = receiver.recv(timeout=PATIENCE)
        assert (message.tag, message.data == payload(size, number)) == (number, True)
    assert receiver.probe() is None


def test_a_burst_of_small_messages_keeps_its_order(pair):
    sender, receiver = pair
    for number in range(20_000):
        sender.send(receiver.address, number, b"%d" % number)
    got = [receiver.recv(timeout=PATIENCE) for _ in range(20_000)]
    assert [(each.tag, each.data) for each in got] == [(n, b"%d" % n) for n in range(20_000)]


def test_interleaved_senders_from_every_node(fabric):
    sizes = [700 * KIB, 10, MIB + 300 * KIB, 0, 100 * KIB]

    def send(node, to, seed):
        with node.connect() as sender:
            for number, size in enumerate(sizes):
                sender.send(to, number, payload(size, seed + number))
            return sender.address

    with fabric[0].connect() as receiver:
        places = enumerate([*fabric, *fabric[1:]])
        sends = [in_background(send, node, receiver.address, 100 * n) for n, node in places]
        got = [receiver.recv(timeout=PATIENCE) for _ in range(len(sends) * len(sizes))]
    for n, done in enumerate(sends):
        own = [each for each in got if each.source == done.result(PATIENCE)]
        assert [each.tag for each in own] == list(range(len(sizes)))
        assert all(each.data == payload(sizes[each.tag], 100 * n + each.tag) for each in own)


def test_both_ways_at_once(pair):
    def exchange(me, other):
        for number in range(4):
            me.send(other.address, number, payload(MIB + number, number))
        return all(me.recv(timeout=PATIENCE).data == payload(MIB + n, n) for n in range(4))

    one, other = pair
    theirs = in_background(exchange, other, one)
    assert exchange(one, other)
    assert theirs.result(PATIENCE)


@pytest.mark.parametrize("part", [3, MIB - 3])
def test_a_list_of_buffers_is_one_message(pair, part):
    sender, receiver = pair
    parts = [payload(part), b"", bytearray(b"xy"), array.array("I", [1, 2]), memoryview(b"z" * 9)]
    sender.send(receiver.address, 0, parts)
    sender.send(receiver.address, 0, [])
    assert receiver.recv(timeout=PATIENCE).data == b"".join(parts)
    assert receiver.recv(timeout=PATIENCE).data == b""


@pytest.mark.parametrize("rows", [2, 300])
def test_numpy_arrays(pair, rows):
    sender, receiver = pair
    grid = np.arange(rows * 100, dtype=np.float64).reshape(rows, 100)
    fields = np.ones(rows, dtype=[("On", "i4"), ("off", ">f8")])
    for sent in (grid, grid[1:], grid[:0], grid * 1j, fields, np.array(2.5)):
        sender.send(receiver.address, 0, sent)
        into = np.zeros(sent.shape, sent.dtype)
        assert receiver.recv_into(into, timeout=PATIENCE) == (sender.address, 0, sent.nbytes)
        assert np.array_equal(into, sent)


@pytest.mark.parametrize("size", [100, 2 * MIB])
def test_the_buffer_is_free_once_send_returns(pair, size):
    sender, receiver = pair
    buffer = bytearray(payload(size))
    sender.send(receiver.address, 0, buffer)
    buffer[:] = bytes(size)
    buffer.clear()
    assert receiver.recv(timeout=PATIENCE).data == payload(size)


def test_flush_returns_when_the_mail_is_on_its_node(pair):
    sender, receiver = pair
    for number, size in enumerate([0, 100, MIB + 1] * 2):
        sender.send(receiver.address, number, payload(size))
        sender.flush(receiver.address if number % 2 else None, timeout=PATIENCE)
        assert receiver.recv(timeout=0).tag == number


def test_a_conduit_and_ping_use_the_provider(pair, provider):
    sender, receiver = pair
    assert sender.providers() == [provider]
    conduit = sender.conduit(provider=provider)
    for size in (1, MIB):
        conduit.send(receiver.address, size, payload(size))
    conduit.flush(timeout=PATIENCE)
    assert [receiver.recv(timeout=0).data for _ in range(2)] == [payload(1), payload(MIB)]
    assert 0 < conduit.ping("b", timeout=PATIENCE) < PATIENCE
    assert 0 < sender.ping("C", timeout=PATIENCE) < PATIENCE
    assert sender.trace("b", timeout=PATIENCE).provider == provider


def test_conduits_choose_among_the_open_providers():
    with (
        rml.testing.cluster(2, providers=["tcp", "tcp;ofi_rxm"]) as nodes,
        ends(nodes, "another node") as (sender, receiver),
    ):
        best, *others = opened = sender.providers()
        assert sender.trace("b").provider == best
        assert sender.conduit(exclude=[best]).providers == tuple(others)
        assert sender.conduit(exclude="efa,cxi").providers == tuple(opened)
        for misspelt in {"exclude": ["tpc"]}, {"include": [best, "tpc"]}:
            with pytest.raises(ValueError, match="unknown provider 'tpc': node a has"):
                sender.conduit(**misspelt)
        assert sender.conduit(include=iter(opened)).providers == tuple(opened)
        assert best in sender.conduit(transport=best.transport).providers
        for tag, name in enumerate(opened):
            assert sender.trace("b", name).provider == name
            for number in range(50):
                sender.conduit(provider=name).send_obj(receiver.address, tag, number)
        for tag in range(len(opened)):
            assert [receiver.recv(tag, timeout=PATIENCE).obj() for _ in range(50)] == [*range(50)]
        with pytest.raises(ValueError, match=best):
            sender.conduit(provider="no-such-provider")
        with pytest.raises(rml.NoSuchAddress):
            sender.conduit(provider=best).send("nowhere/x", 0, b"")
