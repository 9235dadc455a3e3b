"""Memory that is not in one piece, on every path that sends or fills it."""

import asyncio
import contextlib
from functools import partial

import numpy as np
import pytest

import rml
from rml.limits import KIB, MIB
from tests.support.array_rig import bytes_of_tensor, noise, odd_tensors
from tests.support.channel_rig import WAYS, join
from tests.support.client_rig import PATIENCE, STREAM, payload
from tests.support.faces import in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("nodes")

FRAME = 0xA5


class Target:
    """Rows of 21 bytes, backwards and transposed, within a frame that nothing may touch."""

    def __init__(self, size):
        self.base = np.full((5, size // 21 + 2, 7), FRAME, "u1")
        self.view = self.base[1:4, ::-1].view("V7").transpose(1, 0, 2)

    def holds(self, data):
        rest = bytes([FRAME]) * (self.view.nbytes - len(data))
        return self.view.tobytes() == data + rest and (self.base[::4] == FRAME).all()


def scattered(data):
    """A list of buffers with those bytes."""
    spread = np.zeros((len(data) - 1, 2), "u1")
    spread[:, 1] = np.frombuffer(data, "u1")[1:]
    return [data[:1], spread[:, 1]]


class Mail:
    """The calls of a channel's end, by mail."""

    def __init__(self, client, peer):
        self.client, self.peer = client, peer

    def isend(self, tag, data):
        return self.client.isend(self.peer.address, tag, data)

    def __getattr__(self, name):
        return getattr(self.client, name)


@contextlib.contextmanager
def ends_on(nodes, way):
    place, single_copy = WAYS.get(way, (1, None))
    one, other = nodes[0].connect(), nodes[place].connect()
    try:
        if single_copy is None:
            yield Mail(one, other), Mail(other, one)
        else:
            yield join(one, other, single_copy=single_copy)
    finally:
        one.abort()
        other.abort()


@pytest.fixture(params=["mail", *WAYS])
def ends(request, nodes):
    with ends_on(nodes, request.param) as both:
        yield both


def exchange(sender, receiver, size):
    data = payload(size)
    for early, given in (True, data), (False, data), (True, scattered(data)):
        target = Target(size)
        send = None if early else sender.isend(1, given)
        if send:
            until(lambda send=send: (send.test(), receiver.probe(1))[1])
        receive = receiver.irecv(1, into=target.view)
        send = send or sender.isend(1, given)
        until(lambda send=send, receive=receive: send.test() & receive.test())
        assert receive.wait().size == size and target.holds(data)


def test_a_message_of_any_size_fills_the_start_and_nothing_else(ends):
    for size in 1, 1000, 200 * KIB, 2 * MIB + 5:
        exchange(*ends, size)


@pytest.mark.xdist_group("cramped")
def test_so_does_a_stream(cramped):
    with ends_on(cramped, "mail") as (sender, receiver):
        exchange(sender, receiver, 2 * MIB + 5)


def test_a_failed_receive_touches_nothing(ends):
    sender, receiver = ends
    target = Target(100)
    with pytest.raises(rml.Timeout):
        receiver.recv_into(target.view, timeout=0)
    sender.isend(1, payload(1000)).wait(PATIENCE)
    with pytest.raises(ValueError, match="stays"):
        receiver.recv_into(target.view, timeout=PATIENCE)
    assert target.holds(b"") and receiver.recv().data == payload(1000)


@pytest.mark.xdist_group("cramped")
@pytest.mark.parametrize("way", ["mail", "one copy", "fabric"])
def test_what_a_cancelled_receive_had_moves_on_to_the_next(cramped, way):
    data, first, second = payload(STREAM), Target(STREAM), Target(STREAM)
    with ends_on(cramped, way) as (sender, receiver):
        receive, send = receiver.irecv(into=first.view), sender.isend(1, data)
        until(lambda: send.test() or receive.test() or receive.transferred)
        assert receive.cancel()
        first.base[...] = 0
        receive = receiver.irecv(into=second.view)
        until(lambda: send.test() & receive.test())
        assert second.holds(data) and not first.base.any()


@pytest.mark.parametrize("size", [1000, 200 * KIB])
@pytest.mark.parametrize("way", ["mail", "channel"])
def test_a_receive_that_is_interrupted_once_filled_puts_its_message_back(nodes, way, size):
    data, target = payload(size), Target(size)

    async def main():
        async with rml.asyncio.connect(socket=nodes[0].socket) as client:
            with nodes[0].connect() as peer:
                sender, receiver = Mail(peer, client), client
                if way == "channel":
                    opening = in_background(peer.channel, client.address, PATIENCE)
                    receiver = await client.channel(peer.address, PATIENCE)
                    sender = opening.result(PATIENCE)
                receiving, other = (
                    asyncio.create_task(receiver.recv_into(target.view)),
                    receiver.irecv(2),
                )
                while client._engine.agenda.unfinished < 2:
                    await asyncio.sleep(0)
                send = sender.isend(1, data)
                # The loop gets no turn, so the task does not hear of it.
                until(lambda: send.test() & (not other.test()) & target.holds(data))
                until(lambda: other.test() or client._engine.agenda.unfinished < 2)
                receiving.cancel()
                await asyncio.wait([receiving])
                target.base[...] = 0
                assert (
                    receiving.cancelled() and (await receiver.recv(timeout=PATIENCE)).data == data
                )

    asyncio.run(main())


def test_puts_and_gets(nodes):
    with nodes[0].connect() as client, nodes[1].connect() as owner, owner.expose(3 * MIB) as region:
        for size in 1000, 2 * MIB + 5:
            data, target = payload(size), Target(size)
            client.put(region.key, scattered(data), 3, timeout=PATIENCE)
            assert region.buffer[3 : 3 + size] == data
            assert client.get(region.key, 3, size, target.view, PATIENCE) is target.view
            assert target.holds(data)


def test_a_region_can_be_transposed_onto_itself(nodes):
    with nodes[0].connect() as client, client.expose(8 * MIB) as region:
        square = np.frombuffer(region.buffer, "u8").reshape(1024, 1024)
        square[...] = before = noise(square.shape, "u8")
        client.put(region.key, square.T, timeout=PATIENCE)
        assert (square == before.T).all()
        client.get(region.key, into=square.T, timeout=PATIENCE)
        assert (square == before).all()
        client.send(client.address, 0, square.T, PATIENCE)
        assert client.recv(timeout=PATIENCE).data == before.T.tobytes()


@pytest.mark.xdist_group("torch")
def test_tensors_are_sent_and_filled(ends, torch):
    sender, receiver = ends
    targets = odd_tensors(torch)
    for name, tensor in odd_tensors(torch).items():
        sender.isend(1, bytes(tensor.nbytes)).wait(PATIENCE)
        sender.isend(2, tensor).wait(PATIENCE)
        for expected in bytes(tensor.nbytes), bytes_of_tensor(tensor):
            receiver.recv_into(targets[name], timeout=PATIENCE)
            assert bytes_of_tensor(targets[name]) == expected, name


@pytest.mark.parametrize("size", [10, MIB])
def test_objects_on_every_face(nodes, attach, size):
    one, other = attach(nodes[0]), attach(nodes[1])
    ours, theirs = join(one, other)
    sent = {"rows": noise((size, 3), ">i2")[::-1].T, "step": np.int32(7), "whole": noise(size)}
    for send, receiver in (partial(one.send_obj, other.address), other), (ours.send_obj, theirs):
        sending = in_background(send, 1, sent, PATIENCE)
        message = receiver.recv(timeout=PATIENCE, copy=False)
        into = {"rows": np.zeros((3, size), ">i2", "F"), "whole": np.zeros(size, "u1")}
        sending.result(PATIENCE)
        np.testing.assert_equal(message.obj(), sent)
        assert message.obj(into=into)["step"] == 7
        np.testing.assert_equal(into | {"step": 7}, sent)
