"""Waiting for all of several requests, for one by `await`, and for a daemon."""

import asyncio
import contextlib
import socket

import pytest
import trio

import rml
import rml.testing
from rml.limits import MIB
from tests.support.client_rig import PATIENCE, payload
from tests.support.faces import CUT_SHORT, FACES, in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("nodes")


def test_results_come_in_order_from_any_clients(face, attach, nodes):
    one, other = attach(nodes[0]), attach(nodes[1])
    buffer = bytearray(12 * MIB)  # so both clients have to work at once
    requests = [other.irecv(2), other.irecv(1, into=buffer)]
    requests += [
        one.isend(other.address, 1, payload(len(buffer))),
        one.isend(other.address, 2, b"x"),
    ]
    message, envelope, *sends, again = face.wait_all([*requests, requests[0]], timeout=PATIENCE)
    assert (message.data, envelope.size, sends, again) == (b"x", len(buffer), [None] * 2, message)
    assert buffer == payload(len(buffer)) and other.probe() is None
    assert face.wait_all(requests, timeout=0)[0] is message


def test_a_time_out_collects_nothing_and_the_requests_go_on(face, attach, nodes, unique):
    client = attach(nodes[0], unique)
    requests = [client.irecv(1), client.irecv(2)]
    client.send(unique, 1, b"first")
    until(requests[0].test)
    with pytest.raises(rml.Timeout, match=r"waited 0\.01 s for a message"):
        face.wait_all(requests, timeout=0.01)
    assert client._engine.agenda.unfinished == 1
    client.send(unique, 2, b"second")
    until(requests[1].test)
    client.close()
    with pytest.raises(rml.Closed):
        face.wait_all(requests)
    heir = attach(nodes[0], unique)
    messages = face.wait_all([heir.irecv(), heir.irecv()], timeout=PATIENCE)
    assert [each.data for each in messages] == [b"first", b"second"]


def test_a_failure_ends_the_wait_wherever_it_stands(face, attach, nodes):
    one, other = attach(nodes[0]), attach(nodes[0])
    answer = one.irecv()
    for sender in one, other:
        with pytest.raises(rml.NoSuchAddress):
            face.wait_all([answer, sender.isend("nowhere/x", 0, b"")])
    waiting = in_background(face.wait_all, [answer])
    until(lambda: one._engine.agenda.unfinished == 2)
    one.close()
    with pytest.raises(rml.Closed):
        waiting.result(PATIENCE)


def test_many_requests(nodes):
    with nodes[0].connect() as one, nodes[1].connect() as other:
        tags = range(5000)
        requests = [other.irecv(tag) for tag in tags]
        requests += [one.isend(other.address, tag, b"") for tag in reversed(tags)]
        assert [each.tag for each in rml.wait_all(iter(requests), PATIENCE)[:5000]] == [*tags]
        for wrong in [requests[0], None], [b""]:
            with pytest.raises(TypeError, match="takes requests"):
                rml.wait_all(wrong)
    assert rml.wait_all([]) == []


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_a_request_is_awaited(nodes, library):
    module = getattr(rml, library)

    async def main():
        async with module.connect(socket=nodes[0].socket) as client:
            request = client.irecv()
            assert await client.isend(client.address, 1, b"data") is None
            assert [await request] == await module.wait_all([request])
            assert (await request).data == b"data"
            assert await rml.wait_all([]) == [] == await module.wait_all([])

    trio.run(main) if library == "trio" else asyncio.run(main())


@pytest.mark.parametrize("face", ["trio", "asyncio"], indirect=True)
def test_a_cancelled_wait_leaves_only_its_requests(face, attach, nodes):
    client = attach(nodes[0])
    request = client.irecv()
    assert face.call(face.cancel_after, 0.01, rml.wait_all, [request.target]) is CUT_SHORT
    assert client._engine.agenda.unfinished == 1
    client.send(client.address, 0, b"late")
    assert face.wait_all([request], timeout=PATIENCE)[0].data == b"late"


@pytest.mark.parametrize("stale", [False, True])
def test_connect_waits_for_a_daemon_only_if_asked_and_only_so_long(face, tmp_path, stale):
    path = str(tmp_path / "s")
    if stale:
        with socket.socket(socket.AF_UNIX) as gone:
            gone.bind(path)
    with pytest.raises(rml.DaemonUnavailable, match=r"^no daemon"):
        face.connect(socket=path, timeout=None)
    with pytest.raises(rml.DaemonUnavailable, match=r"after 0\.02 s, no daemon"):
        face.connect(socket=path, timeout=0.02, wait=True)
    with pytest.raises(rml.DaemonUnavailable, match=r"^no daemon.*too long"):
        face.connect(socket="/" + "x" * 200, timeout=None, wait=True)


def test_connect_waits_for_a_daemon_that_starts_later():
    with rml.testing.cluster(1) as (node,), contextlib.ExitStack() as stack:
        node.kill()
        waiting = []
        for kind in FACES.values():
            stack.callback((face := kind()).stop)
            waiting.append(
                in_background(face.connect, None, node.socket, timeout=PATIENCE, wait=True)
            )
        node.start()
        for each in waiting:
            with each.result(PATIENCE) as client:
                assert client.node == node.name
