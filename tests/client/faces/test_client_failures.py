"""What each kind of client is told when a node, or its own daemon, goes away."""

import asyncio
import contextlib

import pytest

import rml
import rml.asyncio
import rml.testing
from rml.limits import KIB
from tests.support.client_rig import PATIENCE, STREAM, payload
from tests.support.faces import FACES, in_background
from tests.support.waiting import until


@pytest.fixture(scope="module")
def faces():
    """All three at once, as each test costs a daemon."""
    every = [kind() for kind in FACES.values()]
    yield every
    for face in every:
        face.stop()


@contextlib.contextmanager
def clients_of(faces, node):
    clients = [face.connect(socket=node.socket) for face in faces]
    try:
        yield clients
    finally:
        for client in clients:
            client.abort()


@pytest.mark.slow
def test_a_lost_node_is_told_once_with_the_count_of_what_is_unconfirmed(faces):
    with rml.testing.cluster(2, peer_timeout=3) as (a, b), clients_of(faces, a) as clients:
        for client in clients:
            client.watch("b")
            for name in ("sent", "flushed", "closed", "confirmed"):
                client.send(f"b/{name}", 0, b"stored")
            client.flush()
        b.kill()
        waiting = [(client.irecv(source="b/*"), client.irecv()) for client in clients]
        for client in clients:
            for name in ("sent", "flushed", "flushed", "closed", "closed", "closed"):
                client.send(f"b/{name}", 0, payload(KIB))
        for client, (named, wildcard) in zip(clients, waiting, strict=True):
            with pytest.raises(rml.PeerLost):
                named.wait(PATIENCE)
            events = client.events(timeout=PATIENCE)
            assert [next(events), next(events)] == [("b", "up"), ("b", "lost")]
            assert ("b", "lost") in client.nodes()
            assert not wildcard.test()
            assert told(client.send, "b/sent", 0, b"") == ("b/sent", 1)
            assert told(client.send, "b/sent", 0, b"") == ("b/sent", 0)
            assert told(client.flush, "b/flushed") == ("b/flushed", 2)
            assert told(client.recv, None, "b/x") == ("b/x", 0)
            assert told(client.ping, "b") == ("b", 0)
            client.flush(client.address)
        b.restart()
        for client in clients:
            client.send("b/sent", 0, b"again")
            client.flush("b/sent", timeout=PATIENCE)
            assert next(client.events(timeout=PATIENCE)) == ("b", "up")
            assert told(client.close) == ("b/closed", 3)
        with b.connect("sent") as receiver:
            assert [receiver.recv(timeout=0).data for _ in clients] == [b"again"] * 3
            assert receiver.probe() is None


def told(call, *arguments):
    with pytest.raises(rml.PeerLost) as caught:
        call(*arguments, timeout=PATIENCE)
    return caught.value.address, caught.value.unconfirmed


@pytest.mark.parametrize("end", ["kill", pytest.param("stop", marks=pytest.mark.slow)])
def test_calls_raise_when_the_daemon_is_gone(faces, end):
    with (
        rml.testing.cluster(1) as (a,),
        clients_of(faces, a) as waiting,
        clients_of(faces, a) as idle,
    ):
        for client in idle:
            client.send(client.address, 0, b"")
            client.flush()
        calls = [in_background(client.recv) for client in waiting]
        calls += [in_background(client.irecv().wait) for client in waiting]
        getattr(a, end)()
        assert {type(call.exception(PATIENCE)) for call in calls} == {rml.DaemonUnavailable}
        for face, client in zip(faces, idle, strict=True):
            for name, *given in [("nodes",), ("send", "x", 0, b""), ("recv",), ("flush",)]:
                with pytest.raises(rml.DaemonUnavailable, match=a.socket):
                    getattr(client, name)(*given)
            client.close()
            with pytest.raises(rml.DaemonUnavailable, match="start rmld"):
                face.connect(socket=a.socket)


def test_time_outs_hold_while_the_daemon_is_stopped(faces):
    def try_everything(face, client):
        for call in (client.recv, client.nodes):
            with pytest.raises(rml.Timeout):
                call(timeout=0)
        client.send("later", 0, b"accepted", timeout=0)
        with pytest.raises(rml.DaemonUnavailable, match="did not answer"):
            face.connect(socket=a.socket, timeout=0)
        with pytest.raises(rml.DeliveryError) as caught:
            client.close(timeout=0)
        assert (caught.value.address, caught.value.unconfirmed) == ("a/later", 1)

    with rml.testing.cluster(1) as (a,), clients_of(faces, a) as clients:
        a.pause()
        for done in list(map(in_background, [try_everything] * 3, faces, clients)):
            done.result(PATIENCE)
        a.resume()
        with a.connect("later") as later:
            assert [later.recv(timeout=PATIENCE).data for _ in clients] == [b"accepted"] * 3
        until(lambda: a.status()["clients"] == 1)


def test_a_flush_that_is_cancelled_as_it_fails_leaves_the_failure_to_be_told():
    async def main():
        async with rml.asyncio.connect(socket=a.socket) as client:
            with b.connect() as ended:
                pass
            b.pause()
            try:
                await client.send(ended.address, 0, b"")
                flush = asyncio.create_task(client.flush())
                for _ in range(5):  # until it waits
                    await asyncio.sleep(0)
            finally:
                b.resume()
            # Without a turn for the loop: the flush fails, but its task does not hear of it.
            later = client.isend(ended.address, 0, bytes(STREAM))
            until(later.test)
            flush.cancel()
            with pytest.raises(asyncio.CancelledError):
                await flush
            with pytest.raises(rml.NoSuchAddress) as caught:
                await client.flush()
            assert caught.value.unconfirmed == 1

    with rml.testing.cluster(2, mailbox_limit="1MiB") as (a, b):
        asyncio.run(main())


def test_two_flushes_that_wait_together_tell_a_failure_once(faces):
    with rml.testing.cluster(2) as (a, b), clients_of(faces, a) as clients:
        with b.connect() as ended:
            pass
        b.pause()
        for client in clients:
            client.send(ended.address, 0, b"")
        flushes = [[in_background(client.flush) for _ in range(2)] for client in clients]
        b.resume()
        for pair in flushes:
            assert sum(flush.exception(PATIENCE) is not None for flush in pair) == 1


@pytest.mark.slow
def test_calls_in_flight_name_the_node_that_is_lost():
    with rml.testing.cluster(2, peer_timeout=2) as (a, b), a.connect() as client:
        client.ping("b")
        b.pause()
        assert told(client.ping, "b") == ("b", 0)


@pytest.mark.slow
def test_a_conduit_s_failure_is_told_by_the_next_send_on_any():
    with rml.testing.cluster(2) as (a, b), a.connect() as client:
        client.send("b/x", 0, b"")
        client.flush()
        b.pause()
        client.conduit(provider="tcp").send("b/x", 1, b"")
        b.restart()
        client.ping("b")
        assert told(client.send, "b/x", 2, b"") == ("b/x", 1)
        client.send("b/x", 3, b"")
        with b.connect("x") as receiver:
            assert receiver.recv(timeout=PATIENCE).tag == 3


def test_a_connect_that_timed_out_leaves_the_mail_although_it_would_not_keep_it():
    with rml.testing.cluster(1) as (a,):
        with a.connect() as sender:
            sender.send("box", 0, b"waits")
        a.pause()
        with pytest.raises(rml.DaemonUnavailable):
            a.connect("box", keep=False, timeout=0)
        a.resume()
        a.status()
        with a.connect("box") as receiver:
            assert receiver.recv(timeout=0).data == b"waits"
