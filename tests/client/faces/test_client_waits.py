"""The blocking, trio and asyncio clients when calls wait: for room, for streams, for the end."""

import random

import pytest

import rml
from rml.limits import KIB, MIB, STREAM_WINDOW
from tests.support.client_rig import (
    PATIENCE,
    SMALL_MAILBOX,
    STREAM,
    drain,
    fill,
    mailbox_of,
    payload,
)
from tests.support.faces import CUT_SHORT, Blocking, in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("cramped")

SIZES = [0, 50, 50, 50, 20 * KIB, 200 * KIB]


@pytest.fixture
def x(attach, cramped):
    return attach(cramped[0])


@pytest.fixture
def y(attach, cramped):
    return attach(cramped[1])


def numbered(number):
    return payload(SIZES[number % len(SIZES)], number)


def test_receives_that_are_cut_short_lose_nothing(face, x, y):
    def send():
        for number in range(150):
            y.send(x.address, number, numbered(number))
            if number % 3 == 0:
                y.flush()

    sending, chance, got = in_background(send), random.Random(1), []
    assert face.cut_short(0.001, x.recv, 150) is CUT_SHORT
    while len(got) < 150:
        message = face.cut_short(chance.choice([0, 1e-5, 2e-4, 1e-3]), x.recv)
        request = x.irecv()
        got += [] if message is CUT_SHORT else [message]
        got += [] if request.cancel() else [request.wait(0)]
    sending.result(PATIENCE)
    assert [message.tag for message in got] == list(range(150))
    assert all(message.data == numbered(message.tag) for message in got)
    assert x.probe() is None


def test_sends_that_are_cut_short_deliver_all_or_nothing(face, x, y):
    sizes, chance = [10, 100 * KIB, 900 * KIB, 900 * KIB, STREAM], random.Random(2)
    accepted, got = [], []

    def receive():
        while (message := y.recv(timeout=PATIENCE)).tag != 999:
            got.append((message.tag, message.data == payload(sizes[message.tag % 5], message.tag)))

    for tag in range(40):
        if tag == 15:
            receiving = in_background(receive)
        data = payload(sizes[tag % 5], tag)
        seconds = chance.choice([0, 1e-4, 1e-3, 5e-3])
        if face.cut_short(seconds, x.send, y.address, tag, data) is not CUT_SHORT:
            accepted.append(tag)
    x.send(y.address, 999, b"", timeout=PATIENCE)
    receiving.result(PATIENCE)
    arrived = [tag for tag, _ in got]
    assert all(intact for _, intact in got)
    assert arrived == sorted(set(arrived))
    assert set(accepted) <= set(arrived)
    assert arrived == accepted or not isinstance(face, Blocking)  # a time-out delivers nothing
    assert len(arrived) < 40


def test_threads_or_tasks_share_a_client(x, y):
    def echo():
        for _ in range(6 * 20):
            message = y.recv(timeout=PATIENCE)
            y.send(message.source, message.tag, message.data)

    def converse(tag):
        for number in range(20):
            x.send(y.address, tag, numbered(number + tag))
            assert x.recv(tag, timeout=PATIENCE).data == numbered(number + tag)

    for done in [in_background(echo), *(in_background(converse, tag) for tag in range(6))]:
        done.result(PATIENCE)


def test_competing_receivers_get_each_message_once(face, x, y):
    def receive():
        tags = []
        while (message := face.cut_short(0.003, x.recv)) is CUT_SHORT or message.data:
            tags += [] if message is CUT_SHORT else [message.tag]
        return tags

    receivers = [in_background(receive) for _ in range(4)]
    for tag in range(204):
        y.send(x.address, tag, b"more" if tag < 200 else b"")
    assert sorted(tag for each in receivers for tag in each.result(PATIENCE)) == list(range(200))


def test_cancel_wakes_whoever_waits_for_the_request(x):
    request = x.irecv()
    waiting = in_background(request.wait)
    x.nodes()
    assert request.cancel()
    assert isinstance(waiting.exception(PATIENCE), rml.Cancelled)


def test_a_full_mailbox_delays_nobody_else(attach, cramped, x, y):
    count, other = fill(x, y.address), attach(cramped[1])
    with pytest.raises(rml.Timeout):
        x.flush(y.address, timeout=0.01)
    x.send(other.address, 0, payload(500 * KIB), timeout=PATIENCE)
    x.flush(other.address, timeout=PATIENCE)
    assert other.recv(timeout=0).data == payload(500 * KIB)
    assert [y.recv(timeout=PATIENCE).tag for _ in range(count)] == list(range(count))
    x.flush(timeout=PATIENCE)
    assert y.probe() is None


def test_close_runs_out_of_time_and_the_mail_still_travels(attach, cramped, y, unique):
    x = attach(cramped[0], unique)
    count = fill(x, y.address)
    never = [x.isend(y.address, 998, payload(120 * KIB)), x.isend(y.address, 999, b"")]
    with pytest.raises(rml.DeliveryError) as caught:
        x.close(timeout=0.05)
    assert isinstance(caught.value, rml.Timeout)
    assert caught.value.address == y.address
    assert count - SMALL_MAILBOX // (100 * KIB) <= caught.value.unconfirmed <= count + 2
    again = attach(cramped[0], unique)
    last = again.isend(y.address, 1000, b"")
    flushing = in_background(again.flush)
    got = [y.recv(timeout=PATIENCE).tag]
    while got[-1] != 1000:
        got.append(y.recv(timeout=PATIENCE).tag)
    assert got[:-1] == [*range(count), 998, 999][: max(len(got) - 1, count)]
    assert all(each.test() for each in (*never, last))
    flushing.result(PATIENCE)


def test_a_block_left_by_an_exception_does_not_wait(x, y):
    with pytest.raises(KeyError), x:
        count = fill(x, y.address)
        raise KeyError
    assert [y.recv(timeout=PATIENCE).tag for _ in range(count)] == list(range(count))


@pytest.mark.parametrize("end", ["close", "abort"])
def test_calls_that_wait_get_closed(x, y, end):
    request = x.irecv(1)
    calls = [
        in_background(x.recv, 0),
        in_background(request.wait),
        in_background(next, x.events()),
        in_background(x.send, y.address, 0, payload(STREAM)),
    ]
    assert y.probe(timeout=PATIENCE).size == STREAM
    getattr(x, end)()
    assert [type(call.exception(PATIENCE)) for call in calls] == [rml.Closed] * len(calls)
    for call in (x.recv, x.irecv, x.flush, x.nodes, lambda: x.send(y.address, 0, b"")):
        with pytest.raises(rml.Closed):
            call()
    x.close()
    x.abort()
    until(lambda: y.probe() is None)


def test_a_close_amid_receives_neither_loses_nor_repeats(attach, cramped, y, unique):
    def receive(client):
        with pytest.raises(rml.Closed):
            while True:
                got.append(client.recv().tag)

    got = []
    for first in range(0, 200, 20):
        client = attach(cramped[0], unique)
        receiving = in_background(receive, client)
        for tag in range(first, first + 20):
            y.send(client.address, tag, b"")
        client.close()
        receiving.result(PATIENCE)
    y.flush()
    assert got + [each.tag for each in drain(attach(cramped[0], unique))] == list(range(200))


@pytest.mark.parametrize("size", [SMALL_MAILBOX - 1, SMALL_MAILBOX])
def test_a_message_of_the_mailbox_s_size_needs_no_receive(attach, cramped, x, unique, size):
    x.send(f"b/{unique}", 0, payload(size), timeout=PATIENCE)
    x.close()
    assert mailbox_of(cramped[1], unique)["messages"] == 1
    assert attach(cramped[1], unique).recv(timeout=0).data == payload(size)


def test_the_limit_of_a_message(x):
    with pytest.raises(ValueError, match="message_limit"):
        x.send(x.address, 0, [bytes(x.message_limit), b"!"])
    assert x.probe() is None


@pytest.mark.parametrize("node", [0, 1])
def test_a_message_larger_than_the_mailbox_waits_for_its_receive(attach, cramped, x, node):
    y = attach(cramped[node])
    sends = [x.isend(y.address, tag, payload(STREAM if tag % 2 else 5, tag)) for tag in range(5)]
    flushing = in_background(x.flush)
    assert y.recv(timeout=PATIENCE).tag == 0
    assert y.probe(timeout=PATIENCE) == (x.address, 1, STREAM)
    assert not sends[1].test()
    with pytest.raises(ValueError, match=str(STREAM)):
        y.recv_into(bytearray(MIB))
    buffer = bytearray(STREAM)
    assert y.recv_into(buffer, timeout=PATIENCE).tag == 1
    rest = [y.recv(timeout=PATIENCE).data for _ in range(3)]
    assert [buffer == payload(STREAM, 1), rest[1] == payload(STREAM, 3)] == [True, True]
    assert (rest[0], rest[2]) == (payload(5, 2), payload(5, 4))
    flushing.result(PATIENCE)


@pytest.mark.parametrize("size", [SMALL_MAILBOX + 1, STREAM])
def test_a_stream_to_oneself(x, size):
    receive = x.irecv()
    x.send(x.address, 0, payload(size), timeout=PATIENCE)
    assert [receive.wait(PATIENCE).data == payload(size)] == [True]


def test_polling_does_not_discard_a_stream(x, y):
    sending = in_background(x.send, y.address, 0, payload(STREAM))
    y.probe(timeout=PATIENCE)

    def poll():
        try:
            return y.recv(timeout=0)
        except rml.Timeout:
            assert not (sending.done() and sending.exception())
            return None

    assert [until(poll).data == payload(STREAM)] == [True]


def test_a_call_that_does_not_wait_takes_one_window_of_a_stream_at_most(cramped):
    with cramped[0].connect() as sender, cramped[1].connect() as receiver:
        receive, before = receiver.irecv(), 0
        sending = in_background(sender.send, receiver.address, 0, bytes(4 * STREAM), PATIENCE)

        def step():
            nonlocal before
            done = receive.test()
            assert receive.transferred - before <= STREAM_WINDOW
            before = receive.transferred
            return done

        until(step)
        sending.result(PATIENCE)


def half_sent(sender, to, receive):
    """A send that has moved a part of a stream, and stands still as its client is not called."""
    send = sender.isend(to, 1, bytes(4 * STREAM))
    until(lambda: send.test() or receive.test() or receive.transferred)
    return send


def test_a_receive_outlives_a_stream_that_its_sender_cancels(cramped, y):
    with cramped[0].connect() as sender:
        receive = y.irecv()
        assert half_sent(sender, y.address, receive).cancel()
        sender.send(y.address, 2, b"next", timeout=PATIENCE)
        assert receive.wait(PATIENCE).data == b"next"


def test_a_stream_that_has_not_moved_outlives_its_receives(face, cramped, y):
    with cramped[0].connect() as sender:
        send = sender.isend(y.address, 1, payload(STREAM))  # its client stands still
        assert y.probe(timeout=PATIENCE).size == STREAM
        assert y.irecv().cancel()
        assert face.cut_short(0.01, y.recv) is CUT_SHORT
        receiving = in_background(y.recv)
        send.wait(PATIENCE)
        assert [receiving.result(PATIENCE).data == payload(STREAM)] == [True]


def test_a_stream_to_a_generated_name_that_ends_is_no_such_address(x, y):
    sending = in_background(x.send, y.address, 0, payload(STREAM))
    y.probe(timeout=PATIENCE)
    y.close()
    assert isinstance(sending.exception(PATIENCE), rml.NoSuchAddress)
