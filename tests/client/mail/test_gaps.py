"""The first message after lost mail says how many are missing."""

import contextlib
import pickle

import pytest

import rml
import rml.testing
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, STREAM, fill, payload
from tests.support.faces import in_background
from tests.support.waiting import until


@pytest.fixture(scope="module")
def pair():
    with rml.testing.cluster(2, peer_timeout=1, mailbox_limit="1MiB") as cluster:
        yield cluster


def break_link(pair, sender, meanwhile=lambda: None):
    pair[1].pause()
    try:
        meanwhile()
        with pytest.raises(rml.PeerLost):
            sender.flush(timeout=PATIENCE)
    finally:
        pair[1].resume()
    pair.wait_up()
    until(lambda: sender.ping("b"))


def take(receiver, how):
    if how == "into":
        return receiver.recv_into(bytearray(STREAM), timeout=PATIENCE)
    return receiver.recv(timeout=PATIENCE) if how == "recv" else receiver.irecv().wait(PATIENCE)


@pytest.mark.parametrize(
    ("size", "how"), [(8, "recv"), (8, "into"), (512 * KIB, "recv"), (STREAM, "irecv")]
)
def test_only_the_first_message_after_a_gap_counts_it(pair, unique, size, how):
    with pair[0].connect() as sender, pair[1].connect(unique) as receiver:
        sent = fill(sender, receiver.address)
        break_link(pair, sender)

        def go_on():
            for tag in (sent, sent + 1):
                sender.send(receiver.address, tag, payload(size))

        sending = in_background(go_on)
        before = []
        while (envelope := receiver.probe(timeout=PATIENCE)).tag < sent:
            before.append(receiver.recv())
        assert [(each.tag, each.missed) for each in before] == [(n, 0) for n in range(len(before))]
        assert envelope == (sender.address, sent, size)
        assert envelope.missed == take(receiver, how).missed == sent - len(before) > 0
        assert take(receiver, how).missed == 0
        sending.result(PATIENCE)


def test_the_count_is_exact_whatever_became_of_unconfirmed_mail(pair, unique):
    with pair[0].connect() as sender:
        to, tags = f"b/{unique}", iter(range(100))

        def send_some():
            for _ in range(5):
                sender.send(to, next(tags), b"")

        for _ in range(2):
            send_some()
            break_link(pair, sender, send_some)
        send_some()
    with pair[1].connect(unique) as receiver:
        expected = 0
        while expected < 25:
            message = pickle.loads(pickle.dumps(receiver.recv(timeout=PATIENCE)))
            assert message.tag == expected + message.missed
            expected = message.tag + 1


def test_a_send_that_timed_out_leaves_no_gap(cramped, unique):
    with cramped[0].connect() as sender, cramped[1].connect(unique) as receiver:
        with pytest.raises(rml.Timeout):
            sender.send(receiver.address, 0, bytes(12 * MIB), timeout=0.05)
        sender.send(receiver.address, 1, b"")
        assert receiver.recv(1, timeout=PATIENCE).missed == 0


@pytest.mark.slow
def test_mail_that_ended_with_the_senders_daemon_leaves_a_gap_too():
    with rml.testing.cluster(2, mailbox_limit="1MiB") as nodes, nodes[1].connect() as receiver:
        with contextlib.suppress(rml.DaemonUnavailable), nodes[0].connect("source") as sender:
            fill(sender, receiver.address)
            nodes[0].kill()
        nodes[0].restart()
        nodes.wait_up()
        with nodes[0].connect("source") as sender:
            sender.send(receiver.address, 1000, b"")
            assert receiver.recv(1000, timeout=PATIENCE).missed == 1
