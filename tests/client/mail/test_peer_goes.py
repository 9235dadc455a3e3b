"""A receive that names a client which has gone is an error, watched or not."""

import pytest

import rml
import rml.testing
from rml import limits
from rml.limits import KIB
from tests.support.client_rig import PATIENCE, mailbox_of, program
from tests.support.faces import in_background
from tests.support.waiting import until

WORKER = """
    client = rml.connect(sys.argv[1])
    for tag in range(int(sys.argv[3])):
        client.send(sys.argv[2], tag, bytes(int(sys.argv[4])))
    print("ready")
    input()
"""


@pytest.fixture(params=[0, 1], ids=["here", "there"])
def place(nodes, request):
    return nodes[request.param]


def die(node, name, to="nobody", messages=0, size=0):
    with program(node, WORKER, name, to, messages, size) as worker:
        worker.stdout.readline()
    until(lambda: not (mailbox_of(node, name) or {}).get("attached"))


def test_a_death_ends_the_wait(nodes, place, attach, unique):
    receiver, source = attach(nodes[0]), f"{place.name}/{unique}"
    with program(place, WORKER, unique, receiver.address, 0, 0) as worker:
        worker.stdout.readline()
        waiting = in_background(receiver.recv, source=source, timeout=PATIENCE)
        assert receiver.probe(source=source) is None
    with pytest.raises(rml.PeerLost) as lost:
        waiting.result(PATIENCE)
    assert lost.value.address == source


def test_an_earlier_death_is_raised_after_the_mail_and_then_every_time(
    nodes, place, attach, unique
):
    receiver, source = attach(nodes[0]), f"{place.name}/{unique}"
    die(place, unique, receiver.address, 3)
    assert [receiver.recv(source=source, timeout=PATIENCE).tag for _ in range(3)] == [0, 1, 2]
    for _ in range(3):
        with pytest.raises(rml.PeerLost):
            receiver.recv(source=source, timeout=PATIENCE)


def test_a_loop_that_never_waits_hears_of_it_too(nodes, place, attach, unique):
    receiver = attach(nodes[0])
    die(place, unique)
    with pytest.raises(rml.PeerLost):
        until(lambda: receiver.probe(source=f"{place.name}/{unique}"))


def test_a_death_during_an_irecv_counts_although_a_successor_has_come(nodes, unique):
    with nodes[0].connect() as receiver:
        with program(nodes[0], WORKER, unique, "nobody", 0, 0) as worker:
            worker.stdout.readline()
            request = receiver.irecv(source=unique)
            assert receiver.probe(source=unique) is None
        with nodes[0].connect(unique), pytest.raises(rml.PeerLost):
            request.wait(PATIENCE)


def test_a_successor_is_waited_for(nodes, place, attach, unique):
    receiver, source = attach(nodes[0]), f"{place.name}/{unique}"
    die(place, unique)
    with pytest.raises(rml.PeerLost):
        receiver.recv(source=source, timeout=PATIENCE)
    successor = attach(place, unique)
    request = receiver.irecv(source=source)
    assert receiver.probe(source=source, timeout=0.1) is None
    successor.send(receiver.address, 7, b"")
    assert request.wait(PATIENCE).tag == 7


def test_a_death_that_waited_behind_mail_spares_the_successor(nodes, place, unique):
    with nodes[0].connect() as receiver:
        source, count = f"{place.name}/{unique}", 30  # more than the mail ring shows at once
        assert receiver.probe(source=source) is None
        die(place, unique, receiver.address, count, 100 * KIB)
        with place.connect(unique):
            until(lambda: mailbox_of(nodes[0], receiver.name)["messages"] == count)
            with place.connect() as other:
                other.ping("a")  # behind the news of the successor
            for tag in range(count):
                assert receiver.recv(source=source, timeout=PATIENCE).tag == tag
            assert receiver.probe(source=source, timeout=0.2) is None


def test_a_name_that_was_closed_or_never_held_is_waited_for(nodes, place, attach, unique):
    receiver, source = attach(nodes[0]), f"{place.name}/{unique}"
    request = receiver.irecv(source=source)
    assert receiver.probe(source=source, timeout=0.1) is None
    attach(place, unique).close()
    assert attach(nodes[0]).probe(source=source, timeout=0.1) is None
    attach(place, unique).send(receiver.address, 7, b"")
    assert request.wait(PATIENCE).tag == 7


def test_for_a_generated_name_close_counts_too(nodes, place, attach):
    receiver, other = attach(nodes[0]), attach(place)
    request = receiver.irecv(source=other.address)
    other.close()
    with pytest.raises(rml.PeerLost):
        request.wait(PATIENCE)
    with pytest.raises(rml.PeerLost):
        attach(nodes[0]).recv(source=other.address, timeout=PATIENCE)


def test_sources_beyond_the_limit_leave_those_that_are_awaited(nodes, unique, monkeypatch):
    monkeypatch.setattr(limits, "SOURCES", 8)
    with nodes[0].connect() as receiver, nodes[1].connect(unique) as other:
        request = receiver.irecv(source=other.address)
        for number in range(50):
            assert receiver.probe(source=f"b/{unique}-{number}") is None
        assert len(receiver._engine.sources.watches.serials) <= 10
        other.abort()
        with pytest.raises(rml.PeerLost):
            request.wait(PATIENCE)


def kinds(client, count):
    events = client.events(timeout=PATIENCE)
    return [next(events).kind for _ in range(count)]


@pytest.mark.parametrize("target", ["{}", "{}/watcher"])
@pytest.mark.slow
def test_a_node_that_stood_still_hears_that_it_was_given_up(target):
    with (
        rml.testing.cluster(2, peer_timeout=1) as (a, b),
        a.connect("watcher") as on_a,
        b.connect("watcher") as on_b,
    ):
        on_a.watch(target.format("b"))
        on_b.watch(target.format("a"))
        assert kinds(on_a, 1) == kinds(on_b, 1) == ["up"]
        reply = on_b.irecv(source="a/watcher")
        b.pause()
        assert kinds(on_a, 1) == ["lost"]
        b.resume()
        assert kinds(on_a, 1) == ["up"]
        assert kinds(on_b, 2) == ["lost", "up"]
        with pytest.raises(rml.PeerLost):
            reply.wait(PATIENCE)
