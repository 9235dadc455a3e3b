"""What no caller has had stays in its mailbox, in its place."""

import random
import time

import pytest

import rml
import rml.testing
from rml.limits import JAM_TIME, KIB, MIB, STREAMS
from tests.support.client_rig import PATIENCE, STREAM, drain, payload, program
from tests.support.faces import in_background
from tests.support.waiting import until


def contents(messages):
    return [(each.tag, hash(each.data)) for each in messages]


@pytest.mark.parametrize("end", ["close", "abort"])
@pytest.mark.parametrize("size", [3, 512 * KIB])
def test_an_uncollected_irecv_leaves_its_message_in_its_place(nodes, attach, unique, size, end):
    receiver = attach(nodes[1], unique)
    request = receiver.irecv(tag=1)
    with nodes[0].connect() as sender:
        for tag in range(3):
            sender.send(receiver.address, tag, payload(size, tag))
    until(request.test)
    getattr(receiver, end)()
    with pytest.raises(rml.Closed):
        request.wait()
    expected = [(tag, hash(payload(size, tag))) for tag in range(3)]
    assert contents(drain(attach(nodes[1], unique))) == expected


def test_what_was_collected_does_not_come_again(nodes, attach, unique):
    receiver, buffer = attach(nodes[0], unique), bytearray(4)
    waited, filled, unseen = receiver.irecv(), receiver.irecv(into=buffer), bytearray(4)
    forgotten = receiver.irecv(into=unseen)
    for tag in range(4):
        receiver.send(unique, tag, b"data")
    assert receiver.recv(timeout=PATIENCE).tag == 3
    assert waited.wait().tag == 0 and filled.test() and buffer == b"data"
    receiver.close()
    with pytest.raises(rml.Closed):
        forgotten.wait()
    assert [each.tag for each in drain(attach(nodes[0], unique))] == [2]


def test_a_mailbox_that_ends_with_its_client_leaves_the_message_to_the_request(nodes, attach):
    client = attach(nodes[0])
    request = client.irecv()
    client.send(client.address, 1, b"mine")
    until(request.test)
    client.close()
    assert request.wait().data == b"mine"


HOARDER = """
    client = rml.connect(sys.argv[1])
    requests = [client.irecv() for _ in range(int(sys.argv[2]))]
    rml.wait_any(requests[-1:])
    print("has all")
    input()
"""


def test_a_killed_client_leaves_what_it_had_not_collected(nodes, unique):
    with nodes[0].connect() as sender, program(nodes[0], HOARDER, unique, 1) as hoarder:
        sender.send(unique, 7, b"")
        hoarder.stdout.readline()
    with nodes[0].connect(unique) as successor:
        assert [each.tag for each in drain(successor)] == [7]


@pytest.mark.parametrize("killed", [False, True])
def test_requests_that_hold_more_than_the_mailbox_are_handed_back_or_logged(killed):
    with rml.testing.cluster(1, mailbox_limit="1MiB") as (node,), node.connect() as sender:
        with program(node, HOARDER, "box", 1) as hoarder:
            sender.send("box", 7, payload(STREAM), timeout=PATIENCE)
            hoarder.stdout.readline()
            if not killed:
                hoarder.communicate("\n", PATIENCE)
        with node.connect("box") as successor:
            assert contents(drain(successor)) == [(7, hash(payload(STREAM)))] * (not killed)
        assert node.status()["counters"]["messages_dropped"] == killed
        assert node.status()["memory"]["returned"] == 0


@pytest.mark.parametrize("seed", range(3))
def test_mail_that_is_handed_back_keeps_its_order(cramped, unique, seed):
    chance = random.Random(seed)
    sizes = [0, 5, 5, 5, 5, 5, 5, 100 * KIB, 700 * KIB, 3 * MIB]
    mail = [(1, payload(chance.choice(sizes), n)) for n in range(60)]
    for _ in range(30):  # these stay in the mailbox, among those that the requests take
        mail.insert(chance.randrange(len(mail)), (2, chance.randbytes(8)))

    def send():
        with cramped[0].connect() as sender:
            for tag, data in mail:
                sender.send(f"b/{unique}", tag, data, timeout=PATIENCE)

    sending = in_background(send)
    for _ in range(2):
        with cramped[1].connect(unique) as receiver:
            buffers = [chance.choice([None, bytearray(3 * MIB)]) for _ in range(59)]
            for buffer in buffers:
                receiver.irecv(1, into=buffer)
            rml.wait_any([receiver.irecv(1)], PATIENCE)
            sending.result(PATIENCE)
            until(lambda: not receiver.probe(3) and not receiver._engine.agenda.unfinished)
    with cramped[1].connect(unique) as successor:
        assert contents(drain(successor)) == [(tag, hash(data)) for tag, data in mail]


@pytest.mark.parametrize("into", [False, True])
@pytest.mark.parametrize("then", ["receive again", "close", "close at once"])
def test_a_stream_outlives_a_receive_that_had_a_part_of_it(cramped, attach, unique, into, then):
    receiver, data = attach(cramped[1], unique), payload(4 * STREAM)
    with cramped[0].connect() as sender:
        buffer = bytearray(len(data)) if into else None
        receive, send = receiver.irecv(into=buffer), sender.isend(receiver.address, 1, data)
        until(lambda: send.test() or receive.test() or receive.transferred)
        if then != "close at once":
            assert receive.cancel()
            if into:
                buffer.clear()
        if then != "receive again":
            receiver.close()
            receiver = attach(cramped[1], unique)
        sending = in_background(lambda: (send.wait(), sender.send(receiver.address, 2, b"next")))
        whole = bytearray(len(data))
        assert receiver.recv_into(whole, timeout=PATIENCE) == (sender.address, 1, len(data))
        assert [whole == data] == [True]
        assert receiver.recv(timeout=PATIENCE).data == b"next"
        sending.result(PATIENCE)


def test_a_timeout_leaves_a_stream_that_stands_still(cramped, face, attach):
    receiver, data = attach(cramped[1]), payload(4 * STREAM)
    with cramped[0].connect() as sender:
        receive, send = receiver.irecv(), sender.isend(receiver.address, 1, data)
        until(lambda: send.test() or receive.test() or receive.transferred)
        assert receive.cancel()
        face.cut_short(0.05, receiver.recv)
        sending = in_background(send.wait)
        assert [receiver.recv(timeout=PATIENCE).data == data] == [True]
        sending.result(PATIENCE)


def test_uncollected_requests_keep_no_sender_waiting(cramped, attach):
    receiver = attach(cramped[1])
    requests = [receiver.irecv() for _ in range(200)]
    with cramped[0].connect() as sender:
        sending = in_background(
            lambda: [sender.send(receiver.address, 0, bytes(100 * KIB)) for _ in requests]
        )
        assert all(len(each.wait(PATIENCE).data) == 100 * KIB for each in reversed(requests))
        sending.result(PATIENCE)


def test_closing_while_senders_begin_to_wait_loses_nothing(cramped, unique):
    with cramped[0].connect() as sender:
        for round_ in range(20):
            with cramped[0].connect(unique) as receiver:
                request = receiver.irecv()
                sender.send(unique, round_, bytes(700 * KIB))
                until(request.test)
                cramped[0].pause()  # so that it learns of the next sender and the goodbye at once
                second = sender.isend(unique, 100, bytes(700 * KIB))
                cramped[0].resume()
            sending = in_background(second.wait)
            with cramped[0].connect(unique) as successor:
                assert [successor.recv(timeout=PATIENCE).tag for _ in "12"] == [round_, 100]
            sending.result(PATIENCE)


def test_more_handed_back_than_can_move_at_once_keeps_its_order(cramped, unique):
    count, data = 2 * STREAMS, bytes(200 * KIB)
    with cramped[0].connect() as sender:
        with cramped[0].connect(unique) as receiver:
            requests = [receiver.irecv() for _ in range(count)]
            sending = in_background(lambda: [sender.send(unique, n, data) for n in range(count)])
            until(requests[-1].test)
        sending.result(PATIENCE)
    with cramped[0].connect(unique) as successor:
        requests = [successor.irecv() for _ in range(STREAMS + 8)]
        time.sleep(2 * JAM_TIME)  # computing, for longer than makes a stream slow
        tags = [request.wait(PATIENCE).tag for request in requests]
        assert tags + [each.tag for each in drain(successor)] == list(range(count))


def test_buffers_whose_requests_were_dropped_count_once_a_later_one_is_collected(nodes, unique):
    with nodes[0].connect(unique) as receiver:
        buffers = [bytearray(1) for _ in range(4)]
        last = [receiver.irecv(into=buffer) for buffer in buffers][2]
        for tag in range(3):
            receiver.send(unique, tag, b"x")
        last.wait(PATIENCE)
        receiver.send(unique, 3, b"x")
        until(lambda: receiver.probe() or buffers == [b"x"] * 4)
    with nodes[0].connect(unique) as successor:
        assert [each.tag for each in drain(successor)] == [3]
