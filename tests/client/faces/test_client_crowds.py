"""Many threads, requests, failures and peers on one client."""

import threading

import pytest

import rml
from rml import limits
from rml.limits import MIB
from tests.support.client_rig import PATIENCE, fill, payload
from tests.support.faces import in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("cramped")


def test_a_message_wakes_no_thread_but_its_own_and_the_one_on_the_socket(cramped):
    with cramped[0].connect() as client, cramped[1].connect() as sender:
        waiting = [in_background(client.recv, tag, None, PATIENCE) for tag in range(100)]
        until(lambda: client._engine.agenda.unfinished == len(waiting))
        for tag, thread in enumerate(waiting):
            sender.send(client.address, tag, b"")
            assert thread.result(PATIENCE).tag == tag
        assert client._waiter.wakings < 6 * len(waiting)


def test_a_thread_that_polls_leaves_the_sleepers_served(cramped):
    with cramped[0].connect() as client, cramped[0].connect() as sender:
        for tag in range(1, 50):
            sleeper = in_background(client.recv, tag, None, PATIENCE)
            client.send(client.address, 0, b"")
            client.recv(0, timeout=PATIENCE)
            sender.send(client.address, tag, b"")
            assert sleeper.result(PATIENCE).tag == tag


def test_threads_that_copy_large_messages_share_a_client(cramped):
    def converse(tag):
        start.wait(PATIENCE)
        for number in range(30):
            client.send(client.address, tag, payload(MIB // 5, number))
            assert [client.recv(tag, timeout=PATIENCE).data == payload(MIB // 5, number)] == [True]

    start = threading.Barrier(4)
    with cramped[0].connect() as client:
        for done in [in_background(converse, tag) for tag in range(4)]:
            done.result(PATIENCE)


def test_close_ends_tens_of_thousands_of_open_sends(cramped):
    with cramped[1].connect() as receiver:
        sender = cramped[0].connect()
        fill(sender, receiver.address)
        sends = [sender.isend(receiver.address, 0, payload(MIB // 10)) for _ in range(2)]
        sends += [sender.isend(receiver.address, 0, b"") for _ in range(25_000)]
        with pytest.raises(rml.CloseTimeout) as caught:
            sender.close(timeout=0.05)
        assert caught.value.unconfirmed >= len(sends)
        assert all(send.failed for send in sends[2:])


def test_failures_of_mail_to_ended_names_are_told_together_beyond_a_limit(cramped, monkeypatch):
    monkeypatch.setattr(limits, "FAILURES", 3)
    with cramped[0].connect() as server:
        for _ in range(8):
            with cramped[1].connect() as caller:
                pass
            server.isend(caller.address, 0, b"answer")
            until(lambda: server.nodes() and not server._engine.sender.routes)
        counts = []
        for _ in range(4):
            with pytest.raises(rml.NoSuchAddress) as caught:
                server.flush()
            counts.append(caught.value.unconfirmed)
        assert counts == [1, 1, 1, 5]
        server.flush()


def test_a_confirmed_receive_stays_in_the_mailbox_until_it_is_waited_for(cramped, attach, unique):
    first, buffer = attach(cramped[0], unique), bytearray(4)
    first.send(first.address, 0, b"mail")
    request = first.irecv(into=buffer, confirm=True)
    until(request.test)
    assert buffer == b"mail" and not request.failed
    first.close()
    assert attach(cramped[0], unique).recv(timeout=0).data == b"mail"


@pytest.mark.parametrize("size", [5, 3 * MIB])
def test_a_send_whose_inspection_fails_delivers_nothing(cramped, attach, size):
    def inspect(piece):
        seen.extend(piece)
        if len(seen) == size:
            raise KeyError

    client, seen = attach(cramped[0]), bytearray()
    receive = client.irecv()
    with pytest.raises(KeyError):
        client.isend(client.address, 1, payload(size), inspect=inspect).wait(PATIENCE)
    client.send(client.address, 2, b"")
    assert [receive.wait(PATIENCE).tag, seen == payload(size)] == [2, True]
