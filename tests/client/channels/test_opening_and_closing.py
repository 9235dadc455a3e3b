"""How a channel begins and ends while nothing goes wrong."""

import pytest

import rml
import rml.testing
from rml import limits
from tests.support.channel_rig import join
from tests.support.client_rig import PATIENCE
from tests.support.faces import in_background
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("nodes")

ASKED_FOR = limits.CHANNEL_UNASKED + 1


def test_opening_waits_for_the_peer_and_can_be_given_up(nodes, unique):
    with nodes[0].connect() as one:
        for node in nodes[:2]:
            with pytest.raises(rml.Timeout, match="to open its end"):
                one.channel(f"{node.name}/{unique}", timeout=0.01)
            ours = in_background(one.channel, f"{node.name}/{unique}", PATIENCE)
            with node.connect(unique, keep=False) as other, other.channel(one.address) as theirs:
                theirs.send(1, b"met")
                assert ours.result(PATIENCE).recv(timeout=PATIENCE).data == b"met"


def test_a_peer_that_gives_up_opening_is_waited_for_again(nodes, way, clients):
    one, other = clients
    first = rml.client.faces.blocking.Channel(other, one.address)
    first._begin(True)
    ours = in_background(one.channel, other.address, PATIENCE)
    there = nodes[way[0]]
    until(lambda: any(each["state"] == "open" for each in there.status()["channels"]))
    first.abort()
    with other.channel(one.address, PATIENCE) as theirs:
        theirs.send(1, b"met")
        assert ours.result(PATIENCE).recv(timeout=PATIENCE).data == b"met"


def test_a_ring_opens_its_channels_in_any_order(nodes, attach):
    ring = [attach(nodes[place]) for place in (0, 0, 1)]
    lists = [[ring[index - 1].address, ring[index - 2].address] for index in range(3)]
    opening = [in_background(ring[index].channels, lists[index], PATIENCE) for index in range(3)]
    assert [[each.peer for each in done.result(PATIENCE)] for done in opening] == lists
    with pytest.raises(TypeError, match="a list of addresses"):
        ring[0].channels(ring[1].address)


def test_a_dropped_channel_ends_and_leaves_the_status(nodes, clients):
    def listed():
        return [each for each in nodes[0].status()["channels"] if each["client"] == clients[0].name]

    ours, theirs = join(*clients)
    entry = {"client": clients[0].name, "peer": ours.peer, "provider": ours.provider}
    card = None if ours.provider == "memory" else ours.provider
    assert listed() == [{**entry, "card": card, "state": "open", "sealed": False}]
    del ours
    with pytest.raises(rml.PeerLost, match="has aborted the channel"):
        theirs.recv(timeout=PATIENCE)
    assert listed() == []


def test_what_arrived_and_was_never_received_is_no_failure(ends):
    ours, theirs = ends
    ours.send(1, b"unread")
    until(ours._end.line.wire.arrived)
    theirs.close()
    with pytest.raises(rml.PeerLost):
        ours.recv(timeout=PATIENCE)
    ours.flush(PATIENCE)


@pytest.mark.parametrize("failing", ["channel", "mail"])
def test_a_client_s_close_serves_every_channel_although_something_has_failed(nodes, failing):
    with nodes[0].connect() as gone, nodes[1].connect() as healthy:
        client = nodes[0].connect()
        (doomed, quitter), (ours, theirs) = join(client, gone), join(client, healthy)
        if failing == "channel":
            doomed.isend(0, bytes(ASKED_FOR))
            quitter.abort()
            until(lambda: client.probe() is None and doomed._end.over)
        else:
            client.isend("nowhere/x", 0, b"astray")
            until(lambda: client.probe() is None and client._engine.sender.failures)
        ours.isend(0, bytes(ASKED_FOR))
        closing = in_background(client.close)
        until(lambda: client.closed)
        assert len(theirs.recv(timeout=PATIENCE).data) == ASKED_FOR
        with pytest.raises(rml.DeliveryError) as caught:
            closing.result(PATIENCE)
        assert caught.value.address == (gone.address if failing == "channel" else "nowhere/x")


def test_close_tells_of_what_the_peer_never_got(clients, ends):
    ours, theirs = ends
    ours.isend(1, bytes(ASKED_FOR))
    with pytest.raises(rml.CloseTimeout) as caught:
        ours.close(timeout=0.01)
    assert (caught.value.unconfirmed, caught.value.address) == (1, theirs._client.address)
    with pytest.raises(rml.PeerLost):
        theirs.recv(timeout=PATIENCE)
    for closer in range(2):
        ours, theirs = join(*clients)
        ours.isend(1, bytes(ASKED_FOR))
        theirs.close()
        with pytest.raises(rml.PeerLost, match="has closed"):
            (ours, clients[0])[closer].close()


def test_a_client_s_channels_are_limited(nodes):
    with nodes[0].connect() as client:
        opening = client._engine.open_channel
        for number in range(limits.CHANNELS):
            client._waiter.within(opening, 10_000 + number, "b", f"nobody-{number}", True)
        with pytest.raises(rml.Error, match=f"may have {limits.CHANNELS} channels"):
            client.channel("b/one-more")
    until(lambda: not nodes[0].status()["channel_count"])
