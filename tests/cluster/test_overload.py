"""Memory stays within its bounds under overload, and what can flow still does."""

import contextlib
import resource
from pathlib import Path

import psutil
import pytest

import rml
import rml.testing
from rml import limits
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, fill, mailbox_of, payload
from tests.support.faces import in_background
from tests.support.marks import slow_after
from tests.support.traffic import bugs_logged
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("overload")

MAILBOX, DAEMON = 4 * MIB, 16 * MIB
BUFFERS = 32 * MIB  # of the fabric and the links, which traffic touches for the first time
RINGS = limits.OUTBOUND_RING + limits.MAIL_RING + limits.NOTICE_RING + limits.TAKEN_RING


@pytest.fixture(scope="module")
def pair():
    with rml.testing.cluster(2, mailbox_limit=MAILBOX, daemon_limit=DAEMON) as cluster:
        yield cluster


@pytest.fixture
def attach():
    with contextlib.ExitStack() as stack:

        def connect(node, name=None):
            client = node.connect(name, timeout=PATIENCE)
            stack.callback(client.abort)
            return client

        yield connect


def resident(node):
    """What the kernel counts, shared memory included."""
    return psutil.Process(node.pid).memory_info().rss


@pytest.mark.parametrize("size", slow_after(1, [100 * KIB, 0, MIB]))
def test_a_reader_that_never_reads(pair, attach, size):
    sender, reader = attach(pair[0]), attach(pair[1])
    before = [resident(node) for node in pair]
    count = fill(sender, reader.address, size, (MAILBOX + limits.ROUTE_WINDOW) // (size + 15))
    box = mailbox_of(pair[1], reader.name)
    assert box["bytes"] <= MAILBOX
    assert resident(pair[0]) - before[0] < limits.ROUTE_WINDOW + RINGS + BUFFERS
    assert resident(pair[1]) - before[1] < MAILBOX + RINGS + BUFFERS
    assert all(reader.recv(timeout=PATIENCE).tag == tag for tag in range(count))


def test_unmatched_mail_that_blocks_later_mail_is_named_a_stall(pair, attach):
    sender, reader = attach(pair[0]), attach(pair[1])
    fillers = range(fill(sender, reader.address))
    wanted, late = reader.irecv(tag=5000), sender.isend(reader.address, 5000, bytes(100 * KIB))
    until(lambda: mailbox_of(pair[1], reader.name)["stalled"])
    until(lambda: f"mailbox {reader.name} is stalled" in pair[1].log())
    assert not wanted.test()

    def passes_once_the_rest_is_purged():
        for tag in fillers:  # by tag, or the purge might take the wanted message too
            reader.purge(reader.name, tag)
        return late.test() and wanted.test()

    until(passes_once_the_rest_is_purged)


def test_200_senders_into_one_mailbox(pair, attach):
    reader = attach(pair[1])
    before = [resident(node) for node in pair]
    senders = [attach(pair[number % 10 == 0]) for number in range(200)]
    sizes = [10, 100 * KIB, 10, 140 * KIB]
    for tag, size in enumerate(sizes):
        data = payload(size, tag)
        for sender in senders:
            sender.isend(reader.address, tag, data)
    flushes = [in_background(sender.flush) for sender in senders]
    until(lambda: mailbox_of(pair[1], reader.name)["waiting_senders"] >= 100)
    assert mailbox_of(pair[1], reader.name)["bytes"] <= MAILBOX
    assert resident(pair[1]) - before[1] < MAILBOX + 21 * RINGS + BUFFERS
    assert resident(pair[0]) - before[0] < limits.OUTBOUND_POOL + 180 * 256 * KIB + BUFFERS
    tags = {sender.address: [] for sender in senders}
    for _ in range(200 * len(sizes)):
        message = reader.recv(timeout=PATIENCE)
        assert message.data == payload(sizes[message.tag], message.tag)
        tags[message.source].append(message.tag)
    assert all(each == [0, 1, 2, 3] for each in tags.values())
    for flush in flushes:
        flush.result(PATIENCE)


def reach_the_daemon_s_bound(pair, attach):
    hoarder, hoards = attach(pair[0]), [attach(pair[1]) for _ in range(5)]
    for hoard in hoards:
        for _ in range(45):
            hoarder.isend(hoard.address, 0, bytes(100 * KIB))

    def bound_reached():
        hoarder.probe()
        return pair[1].status()["memory"]["mail"] > DAEMON - 300 * KIB

    until(bound_reached)


def test_a_mailbox_that_is_read_flows_with_the_daemon_s_bound_reached(pair, attach):
    reach_the_daemon_s_bound(pair, attach)
    sender, reader = attach(pair[0]), attach(pair[1])
    sizes = [10, 100 * KIB, 400 * KIB, 3 * MIB, 2 * MAILBOX] * 2
    sends = [sender.isend(reader.address, n, payload(size, n)) for n, size in enumerate(sizes)]
    flushing = in_background(sender.flush)
    for number, size in enumerate(sizes):
        assert [reader.recv(timeout=PATIENCE).data == payload(size, number)] == [True]
    flushing.result(PATIENCE)
    assert all(send.test() for send in sends)


def test_a_wait_in_a_collective_lets_no_mail_past_the_daemon_s_bound(pair, attach, unique):
    def waits_or_is_stored():
        box = mailbox_of(pair[1], reader.name)
        return (box["waiting_senders"] or box["messages"]) and box

    reach_the_daemon_s_bound(pair, attach)
    sender, reader = attach(pair[0]), attach(pair[1])
    joining = in_background(sender.group, unique, 2, PATIENCE)
    group = reader.group(unique, 2, PATIENCE)
    with pytest.raises(rml.Timeout):
        group.broadcast(None, joining.result(PATIENCE).rank, timeout=0)  # it goes on waiting
    sending = in_background(sender.send, reader.address, 0, bytes(3 * MIB), PATIENCE)
    assert until(waits_or_is_stored)["messages"] == 0
    assert len(reader.recv(timeout=PATIENCE).data) == 3 * MIB
    sending.result(PATIENCE)


def test_a_small_message_is_not_stuck_behind_another_client_s_large_one(pair, attach):
    bulky, brief, reader = attach(pair[0]), attach(pair[0]), attach(pair[1])
    large = reader.irecv(1, into=bytearray(64 * MIB))
    sending = in_background(bulky.send, reader.address, 1, bytes(64 * MIB))
    until(lambda: large.test() or large.transferred)
    brief.send(reader.address, 2, b"small")
    brief.flush(timeout=PATIENCE)
    assert reader.recv(2, timeout=0).data == b"small"
    assert not large.test()
    assert large.wait(PATIENCE).size == 64 * MIB
    sending.result(PATIENCE)


@pytest.mark.slow
def test_more_destinations_than_a_client_has_routes(nodes, attach, unique):
    sender, count = attach(nodes[0]), limits.ROUTES + 200
    names = [f"{unique}.{number}" for number in range(count)]
    for round_ in range(2):
        sends = [sender.isend(f"b/{name}", round_, name.encode()) for name in names]
    sender.flush(timeout=PATIENCE)
    assert all(send.test() for send in sends)
    for name in (names[0], names[limits.ROUTES], names[-1]):
        with nodes[1].connect(name) as reader:
            got = [reader.recv(timeout=0) for _ in range(2)]
            assert [(m.tag, m.data) for m in got] == [(0, name.encode()), (1, name.encode())]
    with nodes[1].connect() as sweeper:
        assert sum(map(sweeper.purge, names)) == 2 * (count - 3)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 40 * KIB])
def test_mail_to_a_great_many_names_that_nobody_attaches(attach, size):
    with rml.testing.cluster(2, mailbox_limit=MAILBOX, daemon_limit=DAEMON) as (a, b):
        before, sender = [resident(a), resident(b)], attach(a)
        data, count = bytes(size), 0
        while True:
            assert count < 100_000, "the sender never had to wait"
            try:
                sender.send(f"b/nobody-{count}", 0, data, timeout=1)
                count += 1
            except rml.Timeout:
                if b.status()["memory"]["unattended"] > DAEMON // 4:
                    break
        memory = b.status()["memory"]
        assert memory["unattended"] <= memory["unattended_limit"] == DAEMON // 2
        assert resident(a) - before[0] < limits.OUTBOUND_POOL + RINGS + BUFFERS
        assert resident(b) - before[1] < DAEMON // 2 + BUFFERS
        other, reader = attach(a), attach(b)
        for each in (10, MIB):
            other.send(reader.address, 0, payload(each), timeout=PATIENCE)
            assert reader.recv(timeout=PATIENCE).data == payload(each)
        for number in (0, count - 1):
            assert attach(b, f"nobody-{number}").recv(timeout=PATIENCE).data == data
        a.kill()  # it would spend its time to drain in vain


@pytest.mark.slow
def test_shortages_are_refusals_from_which_the_daemon_recovers(attach):
    def refused_after_some(complaint):
        with contextlib.ExitStack() as clients:
            with pytest.raises(rml.DaemonUnavailable, match=complaint):
                for _ in range(30):
                    clients.enter_context(node.connect())
            for _ in range(3):
                with pytest.raises(rml.DaemonUnavailable, match=complaint):
                    node.connect()
            bystander.send(bystander.address, 0, payload(MIB))
            assert bystander.recv(timeout=PATIENCE).data == payload(MIB)
        node.connect().close()
        until(
            lambda: len({each.path for each in process.memory_maps() if "rml:" in each.path}) == 1
        )

    @contextlib.contextmanager
    def limited(what, most):
        former = resource.prlimit(node.pid, what)
        resource.prlimit(node.pid, what, (most, former[1]))
        yield
        resource.prlimit(node.pid, what, former)

    with rml.testing.cluster(1, max_clients=20) as (node,):
        bystander, process = attach(node), psutil.Process(node.pid)
        refused_after_some("max_clients")
        highest = max(int(entry.name) for entry in Path(f"/proc/{node.pid}/fd").iterdir())
        with limited(resource.RLIMIT_NOFILE, highest + 5):
            refused_after_some("ulimit -n")
        with limited(resource.RLIMIT_AS, process.memory_info().vms + 20 * MIB):
            refused_after_some("ulimit -v")
        assert not bugs_logged(node)


def test_a_stream_that_no_receive_matches_is_named_as_a_stall(pair, attach, unique):
    sender, receiver = attach(pair[0]), attach(pair[1], unique)
    stream = sender.isend(receiver.address, 7, bytes(2 * MAILBOX))
    until(lambda: stream.test() or mailbox_of(pair[1], unique)["stalled"])
    assert mailbox_of(pair[1], unique)["waiting_senders"] == 1
    until(lambda: f"{unique} is stalled: no receive matches a message of 8 MiB" in pair[1].log())
    receive = receiver.irecv(tag=7)
    until(lambda: stream.test() & receive.test())
    assert not mailbox_of(pair[1], unique)["stalled"]


@pytest.mark.slow
def test_a_small_message_limit_holds_on_a_route_that_is_open():
    with rml.testing.cluster(1, message_limit="1KiB") as (node,), node.connect() as client:
        client.send("box", 0, bytes(KIB))
        with pytest.raises(ValueError, match="over the limit of 1024"):
            client.send("box", 0, bytes(KIB + 1))


@pytest.mark.slow
def test_a_stream_whose_receive_was_cancelled_in_time_is_named_as_a_stall(pair, attach, unique):
    sender, receiver = attach(pair[0]), attach(pair[1], unique)
    sender.isend(receiver.address, 7, bytes(2 * MAILBOX))
    receiver.probe(timeout=PATIENCE)
    assert receiver.irecv().cancel()
    until(lambda: mailbox_of(pair[1], unique)["stalled"])
    until(lambda: f"{unique} is stalled: no receive matches" in pair[1].log())
