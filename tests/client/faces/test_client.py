"""The calls of the blocking, trio and asyncio clients, while all goes well."""

import itertools
import pickle

import numpy as np
import pytest

import rml
from rml.limits import KIB, MIB
from tests.support.client_rig import PATIENCE, drain, mailbox_of, payload
from tests.support.faces import in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("nodes")


@pytest.fixture
def x(attach, nodes):
    return attach(nodes[0])


@pytest.fixture
def y(attach, nodes):
    return attach(nodes[1])


def deliver(sender, to, *tags, size=1):
    for tag in tags:
        sender.send(to, tag, payload(size, tag))
    sender.flush(to, timeout=PATIENCE)


def tags(client):
    return [message.tag for message in drain(client)]


def test_addresses(attach, nodes, x, unique):
    lower, upper = attach(nodes[0], unique), attach(nodes[0], unique.upper())
    longest = attach(nodes[0], unique.ljust(255, ":"), keep=False)
    assert lower.address == f"a/{unique}"
    for tag, to in enumerate([unique, f"a/{unique}", f"A/{unique}", unique.upper()]):
        deliver(x, to, tag)
    deliver(longest, longest.address, 2**64 - 1)
    assert (tags(lower), tags(upper), tags(longest)) == ([0, 1, 2], [3], [2**64 - 1])


def test_the_socket_comes_from_the_environment(face, nodes, monkeypatch):
    monkeypatch.setenv("RML_SOCKET", nodes[2].socket)
    with face.connect() as client:
        assert client.address.startswith("c/")


def test_a_receive_takes_the_oldest_match(attach, nodes, x, y, unique):
    near, far = attach(nodes[0], unique), attach(nodes[2], unique)
    for tag, sender in enumerate([y, near, far] * 3):
        deliver(sender, x.address, tag)
    assert x.recv(source=f"C/{unique}").tag == 2
    assert x.recv(source=unique).tag == 1
    assert x.recv(source=f"*/{unique}").tag == 4
    assert x.recv(source="c/*").tag == 5
    assert x.recv(tag=np.uint8(6), source="b/*").tag == 6
    assert x.probe(tag=0, source="a/*") is None
    assert x.recv(source="*/*").tag == 0
    assert x.recv(source="*").tag == 3
    assert tags(x) == [7, 8]


def test_a_message_goes_to_the_earliest_posted_receive(x, y):
    posted = [x.irecv(tag=2), x.irecv(), x.irecv(source=y.address), x.irecv(tag=1)]
    for number, tag in enumerate([1, 1, 2, 1, 1]):
        y.send_obj(x.address, tag, number)
    assert x.recv(timeout=PATIENCE).obj() == 4
    assert [request.wait(0).obj() for request in posted] == [2, 0, 1, 3]


@pytest.mark.parametrize("size", [100, MIB + 1])
def test_probe_and_a_small_buffer_leave_the_message(x, y, size):
    assert x.probe() is None
    deliver(y, x.address, 7, size=size)
    found = x.probe()
    assert (found.source, found.tag, found.size) == (y.address, 7, size)
    with pytest.raises(ValueError, match=str(size)):
        x.recv_into(bytearray(size - 1))
    buffer = bytearray(size + 2)
    assert x.recv_into(buffer, 7, y.address) == found
    assert buffer == payload(size, 7) + b"\0\0"
    assert x.probe() is None


def test_messages_goes_on_after_a_time_out(x, y):
    stream = x.messages(tag=1, source="b/*", timeout=0)
    with pytest.raises(TimeoutError):
        next(stream)
    deliver(y, x.address, 1, 2, 1)
    assert [message.tag for message in itertools.islice(stream, 2)] == [1, 1]
    assert tags(x) == [2]


def test_objects_are_messagepack(x):
    obj = {"list": [1, 2.5, None, True], 3: b"bytes", (4, 5): "text"}
    x.send_obj(x.address, 0, obj)
    assert x.recv().obj() == obj
    x.send(x.address, 0, pickle.dumps(obj))
    with pytest.raises(ValueError, match="MessagePack"):
        x.recv().obj()


def test_requests(face, x, y):
    buffer = bytearray(3 * MIB)
    receive, idle = x.irecv(1, into=buffer), x.irecv(2)
    assert not receive.test()
    with pytest.raises(rml.Timeout):
        receive.wait(0.01)
    with pytest.raises(rml.Timeout):
        face.wait_any([receive, idle], timeout=0)
    send = y.isend(x.address, 1, payload(3 * MIB))
    assert face.wait_any([idle, send], timeout=PATIENCE) is send
    assert face.wait_any([idle, receive], timeout=PATIENCE) is receive
    assert (send.test(), send.wait(), send.cancel()) == (True, None, False)
    assert (receive.wait().size, buffer == payload(3 * MIB)) == (3 * MIB, True)
    assert idle.cancel()
    assert idle.test()
    with pytest.raises(rml.Cancelled):
        idle.wait()
    deliver(y, x.address, 2)
    assert tags(x) == [2]


def test_wait_any_gives_the_one_that_was_done_first(face, x, y):
    requests = [x.irecv(tag) for tag in range(3)]
    deliver(y, x.address, 2, 0)
    assert face.wait_any(requests, timeout=PATIENCE) is requests[2]


def test_flush_covers_requests_and_conduits(x, y):
    conduit = x.conduit(provider=x.providers()[-1])
    sends = [x.isend(y.address, 0, payload(5 * MIB)), conduit.isend(y.address, 1, b"")]
    x.flush(timeout=PATIENCE)
    assert all(send.test() for send in sends)
    assert sorted(tags(y)) == [0, 1]


def test_questions_about_the_cluster(x):
    assert [(node.name, node.state) for node in x.nodes()] == [(name, "up") for name in "abc"]
    assert [each.name for each in x.providers()] == [e["provider"] for e in x.status()["providers"]]
    assert x.status("B")["node"] == "b"
    assert 0 <= x.ping("a") < PATIENCE
    assert 0 < x.ping("b") < PATIENCE


@pytest.mark.parametrize("size", [1, 100 * KIB, MIB])
def test_a_first_call_that_does_not_wait_finds_waiting_mail(attach, nodes, y, unique, size):
    deliver(y, f"a/{unique}", *range(4), size=size)
    for tag in range(4):
        with attach(nodes[0], unique) as client:
            assert client.recv(source=y.address if tag % 2 else None, timeout=0).tag == tag


def test_a_first_send_need_not_wait(x, y):
    x.send(y.address, 0, b"now", timeout=0)
    assert y.recv(timeout=PATIENCE).data == b"now"


def test_a_match_behind_more_mail_than_the_ring_holds(x, y):
    deliver(y, x.address, *range(40), size=100 * KIB)
    assert x.recv(39, timeout=PATIENCE).tag == 39
    assert tags(x) == list(range(39))


@pytest.mark.parametrize("end", ["close", "abort"])
def test_what_was_not_received_goes_to_the_next_client(attach, nodes, y, unique, end):
    first = attach(nodes[0], unique)
    for tag in range(8):
        deliver(y, first.address, tag, size=MIB if tag % 3 == 0 else 10)
    assert [first.recv(tag).tag for tag in (5, 0, 3)] == [5, 0, 3]
    assert first.probe(7)
    getattr(first, end)()
    left = drain(attach(nodes[0], unique))
    assert [message.tag for message in left] == [1, 2, 4, 6, 7]
    assert all(message.data == payload(len(message.data), message.tag) for message in left)


def test_a_name_has_one_client_at_a_time(attach, nodes, unique):
    first = attach(nodes[0], unique)
    with pytest.raises(rml.NameInUse, match=unique):
        attach(nodes[0], unique)
    deliver(first, unique, 1)
    assert tags(first) == [1]


def test_a_mailbox_that_is_not_kept_ends_with_its_client(attach, nodes, x, unique):
    for tag in range(10):
        with attach(nodes[0], unique, keep=False) as client:
            assert tags(client) == [tag - 1] * (tag > 0)
            deliver(x, unique, 99)
        deliver(x, unique, tag)


def test_a_generated_name_ends_for_good(attach, nodes, x, y):
    names = set()
    for sender in (x, y) * 3:
        with attach(nodes[0]) as client:
            deliver(sender, client.address, 0)
        names.add(client.name)
        with pytest.raises(rml.NoSuchAddress) as caught:
            deliver(sender, client.address, 1)
        assert caught.value.address == client.address
        sender.flush()
    assert len(names) == 6
    assert mailbox_of(nodes[0], client.name) is None
    with pytest.raises(ValueError, match="daemon"):
        attach(nodes[0], client.name)


@pytest.mark.parametrize("whose", ["nobody's", "another's", "its own"])
def test_purge(attach, nodes, x, y, unique, whose):
    owner = None if whose == "nobody's" else attach(nodes[0], unique)
    purger = owner if whose == "its own" else x
    deliver(y, f"a/{unique}", 1, 2, 3)
    deliver(x, unique, 1, 2, 3, size=MIB)
    assert owner is None or owner.probe(3, x.address)
    assert purger.purge(unique, tag=2) == 2
    assert purger.purge(unique, tag=1, source="b/*") == 1
    owner = owner or attach(nodes[0], unique)
    assert [(m.source, m.tag) for m in (owner.recv(), owner.recv())] == [
        (y.address, 3),
        (x.address, 1),
    ]
    assert (purger.purge(unique), purger.purge(unique), owner.probe()) == (1, 0, None)


def test_purges_cost_posted_receives_no_other_mail(x, y):
    def flood():
        for number in range(450):
            y.send_obj(x.address, 1, number)
            y.send(x.address, 2, b"junk")

    flooding, got = in_background(flood), []
    while len(got) < 450:
        posted = [x.irecv(1) for _ in range(15)]
        x.purge(x.name, tag=2)
        got += [request.wait(PATIENCE).obj() for request in posted]
    flooding.result(PATIENCE)
    assert got == list(range(450))


@pytest.mark.parametrize(("end", "kind"), [("close", "left"), ("abort", "lost")])
def test_a_watch_tells_the_state_and_then_each_change(attach, nodes, x, unique, end, kind):
    target, events = f"b/{unique}", x.events(timeout=PATIENCE)
    x.watch(f"B/{unique}")
    assert next(events) == (target, "absent")
    for _ in range(2):
        watched = attach(nodes[1], unique)
        assert next(events) == (target, "up")
        getattr(watched, end)()
        event = x.ievent().wait(PATIENCE)
        assert (event.target, event.kind) == (target, kind)
    x.unwatch(target)
    deliver(attach(nodes[1], unique), x.address, 0)
    assert not x.ievent().test()


def test_watching_nodes(x):
    events = x.events(timeout=PATIENCE)
    x.watch("*")
    assert sorted(itertools.islice(events, 3)) == [(name, "up") for name in "abc"]
    x.watch("Nowhere")
    assert next(events) == ("nowhere", "absent")


@pytest.mark.parametrize("node", [0, 1])
def test_an_event_never_overtakes_the_last_message(attach, nodes, x, node):
    watched, events = attach(nodes[node]), x.events(timeout=PATIENCE)
    x.watch(watched.address)
    assert next(events).kind == "up"
    for tag in range(30):
        watched.send(x.address, tag, payload(MIB if tag == 29 else 100 * KIB))
    watched.abort()
    assert next(events).kind == "lost"
    assert [x.recv(source=watched.address, timeout=0).tag for _ in range(30)] == list(range(30))
    with pytest.raises(rml.PeerLost) as caught:
        x.recv(source=watched.address)
    assert caught.value.address == watched.address


def test_a_waiting_receive_learns_that_its_watched_source_has_gone(x, y):
    x.watch(y.address)
    named, wildcard = x.irecv(source=y.address), x.irecv(source="b/*")
    y.close()
    with pytest.raises(rml.PeerLost):
        named.wait(PATIENCE)
    assert not wildcard.test()


def test_an_unknown_node_is_told_at_once_and_once(x):
    for size in (1, MIB):
        with pytest.raises(rml.NoSuchAddress, match="nowhere") as caught:
            x.send("Nowhere/x", 0, payload(size), timeout=PATIENCE)
        assert (caught.value.address, caught.value.unconfirmed) == ("nowhere/x", 0)
    with pytest.raises(rml.NoSuchAddress):
        x.isend("nowhere/x", 0, b"").wait(PATIENCE)
    with pytest.raises(rml.NoSuchAddress):
        x.ping("nowhere")
    x.close()


def test_close_names_every_failure_that_was_not_told(x):
    sends = [x.isend(to, 0, b"") for to in ("nowhere/x", "elsewhere/y")]
    until(sends[1].test)
    with pytest.raises(rml.NoSuchAddress, match="nowhere/x") as caught:
        x.close()
    assert "elsewhere/y" in caught.value.__notes__[0]
    assert x.closed


OWN = object()  # stands for the name of the client
WRONG_CALLS = {
    ValueError: [
        *(("send", to, 0, b"") for to in ("", "/", "b/", "/x", "a/b/c", "b/*", "é", "x\n")),
        ("send", "x" * 256, 0, b""),
        *(("send", OWN, tag, b"") for tag in (-1, 2**64)),
        *(("send", OWN, 0, b"", timeout) for timeout in (-1, float("nan"))),
        ("send_obj", OWN, 0, 2**64),
        ("isend", "a b", 0, b""),
        ("recv", -1),
        *(("recv", None, source) for source in ("", "b*/x", "a/b/c")),
        ("recv", None, None, -1),
        ("recv_into", np.lib.stride_tricks.as_strided(np.zeros(8), (2, 4), (8, 8))),
        ("messages", 2**64),
        ("probe", None, "b/"),
        ("flush", "b/*"),
        ("purge", "b/x"),
        ("ping", "b/x"),
        ("watch", "b/*"),
        ("conduit", None, None, None, "pigeon"),
        ("close", -1),
    ],
    TypeError: [
        *(("send", to, 0, b"") for to in (None, b"x", 1)),
        *(("send", OWN, tag, b"") for tag in (None, 1.0, "1", True)),
        *(("send", OWN, 0, data) for data in ("text", None, 5, [b"", "text"], np.array([None]))),
        ("send", OWN, 0, b"", "soon"),
        ("send_obj", OWN, 0, object()),
        ("recv", "1"),
        ("recv", None, 1),
        ("recv_into", b"read-only"),
        ("irecv", None, None, "text"),
        ("watch", None),
    ],
}


def test_wrong_arguments_raise_before_anything_is_sent(face, attach, nodes, unique):
    client = attach(nodes[0], unique)
    deliver(client, unique, 1)  # so that the fast paths are open
    for kind, calls in WRONG_CALLS.items():
        for name, *given in calls:
            with pytest.raises(kind) as caught:
                getattr(client, name)(*(unique if a is OWN else a for a in given))
            assert "\n" not in str(caught.value), (name, given)
    for name, kind in [("a/b", ValueError), ("", ValueError), (7, TypeError)]:
        with pytest.raises(kind):
            attach(nodes[0], name)
    with pytest.raises(ValueError, match="at least one"):
        face.wait_any([])
    client.flush()
    assert tags(client) == [1]


def test_the_family_of_errors():
    assert issubclass(rml.Timeout, TimeoutError)
    for kind in (rml.PeerLost, rml.NoSuchAddress):
        assert issubclass(kind, rml.DeliveryError)
    for kind in (rml.DeliveryError, rml.DaemonUnavailable):
        assert issubclass(kind, ConnectionError)
    for kind in (rml.Timeout, rml.DeliveryError, rml.Closed, rml.NameInUse, rml.AccessDenied):
        assert issubclass(kind, rml.Error)
    copy = pickle.loads(pickle.dumps(rml.PeerLost("gone", "b/x", 3)))
    assert (str(copy), copy.address, copy.unconfirmed) == ("gone", "b/x", 3)
