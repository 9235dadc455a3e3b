"""No sender that is idle, stopped or slow, and no mail that nobody takes, holds up other mail."""

import contextlib
import signal

import pytest

import rml
import rml.testing
from rml.limits import KIB, MIB, STREAMS
from tests.support.client_rig import PATIENCE, STREAM, fill, mailbox_of, payload, program
from tests.support.faces import in_background
from tests.support.waiting import until

LIMITS = {"mailbox_limit": "32MiB", "daemon_limit": "128MiB"}


@pytest.fixture(scope="module")
def pair():
    with rml.testing.cluster(2, **LIMITS) as cluster:
        yield cluster


def holds_all_room(node):
    return node.status()["memory"]["mail"] >= 32 * MIB


@pytest.mark.parametrize("side", [0, 1], ids=["there", "here"])
@pytest.mark.parametrize("idlers", [1, 3])
def test_an_idle_isend_holds_up_nobody(pair, side, idlers):
    data = payload(32 * MIB)
    with pair[1].connect() as receiver, pair[side].connect() as bystander:
        senders = [pair[side].connect() for _ in range(idlers)]
        sends = [sender.isend(receiver.address, 1, data) for sender in senders]
        until(lambda: holds_all_room(pair[1]))
        bystander.send(receiver.address, 2, b"x")
        bystander.flush(timeout=PATIENCE)  # although no receive waits
        assert receiver.recv(timeout=0).data == b"x"
        sending = in_background(bystander.send, receiver.address, 3, data)
        assert [receiver.recv(timeout=PATIENCE).data == data] == [True]
        sending.result(PATIENCE)
        for sender, send in zip(senders, sends, strict=True):
            sending = in_background(send.wait)
            assert [receiver.recv(timeout=PATIENCE).data == data] == [True]
            sending.result(PATIENCE)
            sender.close()
    assert pair[1].status()["memory"]["aside"] == 0


SLOW = """
    client = rml.connect()
    request = client.isend(sys.argv[1], 1, b"s" * int(sys.argv[2]))
    while not request.test():
        if request.transferred:
            print(request.transferred)
            time.sleep(0.05 if os.path.exists(sys.argv[3]) else 1)
    client.close()
"""


@pytest.mark.parametrize("how", ["slow", "stopped"])
@pytest.mark.parametrize("size", [32 * MIB, 96 * MIB], ids=["stored", "stream"])
def test_a_slow_or_stopped_sender_holds_up_no_receive(pair, tmp_path, size, how):
    with (
        pair[1].connect() as receiver,
        pair[0].connect() as bystander,
        program(pair[0], SLOW, receiver.address, size, tmp_path / "hurry") as slow,
    ):
        buffer = bytearray(size)
        request = receiver.irecv(into=buffer)
        reading = in_background(slow.stdout.readline)
        until(lambda: request.test() or reading.done())
        if how == "stopped":
            slow.send_signal(signal.SIGSTOP)
        for tag in range(2, 12):
            bystander.send(receiver.address, tag, b"x")
        assert request.wait(PATIENCE).tag == 2
        assert [receiver.recv(timeout=PATIENCE).tag for _ in range(9)] == list(range(3, 12))
        (tmp_path / "hurry").touch()
        slow.send_signal(signal.SIGCONT)
        assert receiver.recv_into(buffer, timeout=PATIENCE).size == buffer.count(b"s") == size
        assert slow.wait(PATIENCE) == 0


def swap(one, other, size):
    def exchange(me, peer):
        me.send(peer.address, 0, payload(size), timeout=PATIENCE)
        return me.recv(0, timeout=PATIENCE).data == payload(size)

    there = in_background(exchange, one, other)
    return exchange(other, one) and there.result(PATIENCE)


@pytest.mark.parametrize("dead", [4, 8])
@pytest.mark.slow
def test_mail_for_the_dead_is_kept_and_holds_up_no_swap(dead):
    data = payload(31 * MIB)
    with rml.testing.cluster(1, **LIMITS) as (node,), node.connect() as one:
        for number in range(dead):
            worker = node.connect(f"worker{number}")
            one.send(worker.address, number, data, timeout=PATIENCE)
            one.flush(timeout=PATIENCE)
            worker.abort()
        with node.connect() as other:
            for client in (one, other):  # neither mailbox is empty
                client.send(client.address, 1, bytes(MIB), timeout=PATIENCE)
            assert swap(one, other, 8 * MIB)
        if dead == 4:
            one.send("not-yet-started", 0, data, timeout=PATIENCE)
            one.flush(timeout=PATIENCE)
        for number in range(dead):
            with node.connect(f"worker{number}") as successor:
                assert [successor.recv(number, timeout=0).data == data] == [True]


@contextlib.contextmanager
def jammed(cramped, attach):
    """A full mailbox, and the sender whose further mail waits."""
    receiver = attach(cramped[1])
    with contextlib.closing(cramped[0].connect()) as filler:
        count = fill(filler, receiver.address)
        yield receiver, filler
        assert [receiver.recv(timeout=PATIENCE).tag for _ in range(count)] == list(range(count))


@pytest.mark.parametrize("same_sender", [False, True])
def test_a_receive_gets_its_message_from_a_full_mailbox_whatever_its_size(
    cramped, attach, same_sender
):
    with jammed(cramped, attach) as (receiver, filler), cramped[0].connect() as other:
        sender = filler if same_sender else other
        for tag, size in enumerate([0, 100 * KIB, 200 * KIB, MIB, STREAM, 1], 1000):
            sending = in_background(sender.send, receiver.address, tag, payload(size))
            assert [receiver.recv(tag, timeout=PATIENCE).data == payload(size)] == [True]
            sending.result(PATIENCE)


def test_a_loop_that_never_waits_gets_it_too(cramped, attach):
    with jammed(cramped, attach) as (receiver, _), cramped[0].connect() as other:
        other.send(receiver.address, 1000, bytes(110 * KIB))
        until(lambda: receiver.probe(source=other.address))
        assert receiver.recv(1000, timeout=0).source == other.address


def test_much_mail_passes_a_full_mailbox(cramped, attach):
    with jammed(cramped, attach) as (receiver, _), cramped[0].connect() as other:
        mail = [payload(10 * KIB, number) for number in range(500)]
        sending = in_background(lambda: [other.send(receiver.address, 1000, m) for m in mail])
        assert [[receiver.recv(1000, timeout=PATIENCE).data for _ in mail] == mail] == [True]
        sending.result(PATIENCE)


@pytest.mark.parametrize("before", [[20, 20], [32, 31], [48]], ids=str)
def test_isends_can_be_received_last_first(pair, before):
    sizes = [*(size * MIB for size in before), 1]
    with pair[0].connect() as sender, pair[1].connect() as receiver:
        for tag, size in enumerate(sizes):
            sender.isend(receiver.address, tag, payload(size))
        sending = in_background(sender.flush)
        for tag, size in reversed(list(enumerate(sizes))):
            assert [receiver.recv(tag, timeout=PATIENCE).data == payload(size)] == [True]
        sending.result(PATIENCE)


def test_a_death_is_heard_through_a_full_mailbox(cramped, attach):
    with jammed(cramped, attach) as (receiver, filler):
        filler.abort()
        with pytest.raises(rml.PeerLost):
            receiver.recv(1000, filler.address, timeout=PATIENCE)


def test_a_receive_for_what_nobody_sends_lets_nothing_in(cramped, attach):
    with jammed(cramped, attach) as (receiver, _):
        assert receiver.probe(1000, timeout=0.6) is None
        assert mailbox_of(cramped[1], receiver.name)["bytes"] <= MIB


def test_a_receive_that_leaves_an_idle_stream_keeps_its_turn(cramped):
    with cramped[0].connect() as idle, cramped[0].connect() as other, cramped[1].connect() as sink:
        first = sink.irecv()
        stream = idle.isend(sink.address, 1, bytes(STREAM))
        until(lambda: first.test() or sink._engine.receiver.mail.restless.count)
        second = sink.irecv()
        other.send(sink.address, 2, b"")
        assert first.wait(PATIENCE).tag == 2
        sending = in_background(stream.wait)
        assert second.wait(PATIENCE).tag == 1
        sending.result(PATIENCE)


def test_idle_streams_give_up_their_turns(cramped):
    data = payload(2 * MIB)
    with cramped[0].connect() as other, cramped[1].connect() as sink:
        idlers = [cramped[0].connect() for _ in range(STREAMS + 1)]
        sends = [idle.isend(sink.address, 1, data) for idle in idlers]
        requests = [sink.irecv(1, idle.address) for idle in idlers]
        until(lambda: sink.probe(3) or len(sink._engine.receiver.mail.streams) == len(idlers))
        sending = in_background(other.send, sink.address, 2, data)
        assert [sink.recv(2, timeout=PATIENCE).data == data] == [True]
        sending.result(PATIENCE)
        until(lambda: all([each.test() for each in sends + requests]))  # noqa: C419 - all must move
        assert all(request.wait().data == data for request in requests)
        for idle in idlers:
            idle.close()


@pytest.mark.slow
def test_small_mail_passes_more_stopped_senders_than_can_be_put_aside():
    data = payload(32 * MIB)
    with rml.testing.cluster(1, **LIMITS) as (node,), node.connect() as sink:
        idlers = [node.connect() for _ in range(5)]
        for idle in idlers:
            send = idle.isend(sink.address, 1, data)
            until(lambda: sink.probe(1) or send.test() or send.transferred > 20 * MIB)  # noqa: B023
        with node.connect() as bystander:
            bystander.send(sink.address, 2, b"x")
            bystander.flush(timeout=PATIENCE)
            sending = in_background(bystander.send, sink.address, 3, data)
            assert [sink.recv(3, timeout=PATIENCE).data == data] == [True]
            sending.result(PATIENCE)
        for idle in idlers:
            idle.abort()
