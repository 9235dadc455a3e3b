"""Messages between two members of a group."""

import pickle

import numpy as np
import pytest

import rml
from rml import limits
from tests.support.faces import CUT_SHORT, in_background
from tests.support.groups_rig import attached, both_ways, members, together
from tests.support.regions_rig import MIB, PATIENCE, noise

pytestmark = [pytest.mark.xdist_group("by_rank"), both_ways]


@pytest.fixture
def groups(nodes, unique, direct):
    with members([nodes[0], nodes[1], nodes[0]], unique, direct) as groups:
        yield groups


def test_ranks_and_tags_match_as_addresses_and_tags_do(groups):
    me, far, near = groups
    first, second = me.irecv(tag=9), me.irecv(rank=1, tag=9)
    for sender in far, near, me:
        for tag in 2**64 - 1, 0:
            sender.send(b"%d" % sender.rank, rank=0, tag=tag, timeout=PATIENCE)
    for data in b"first", b"second":
        far.send(data, rank=0, tag=9)
    assert (second.wait(PATIENCE).data, first.wait(PATIENCE).data) == (b"second", b"first")
    message = pickle.loads(pickle.dumps(me.recv(rank=2, tag=0, timeout=PATIENCE)))
    assert (message.rank, message.source, message.tag, message.data) == (2, me.members[2], 0, b"2")
    buffer = bytearray(2)
    envelope = me.recv_into(buffer, rank=1, timeout=PATIENCE)
    assert (envelope, envelope.rank, buffer) == ((me.members[1], 2**64 - 1, 1), 1, b"1\0")
    rest = [me.recv(timeout=PATIENCE) for _ in range(4)]
    assert sorted(each.rank for each in rest) == [0, 0, 1, 2]
    assert [each.tag for each in rest if each.rank == 0] == [2**64 - 1, 0]
    with pytest.raises(rml.Timeout):
        me.recv(timeout=0)


def test_they_are_apart_from_all_else(nodes, unique, direct):
    with attached([nodes[0]] * 2) as clients:

        def form(client):
            return client.group(unique, 2, PATIENCE, rank=clients.index(client), direct=direct)

        opening = in_background(clients[0].channel, clients[1].address, PATIENCE)
        ones, others = together(form, clients), together(form, clients)
        channels = clients[1].channel(clients[0].address, PATIENCE), opening.result()
        bystanders = [each.irecv() for each in (clients[1], channels[0], others[1], ones[1].local)]
        ones[0].send_obj({"weights": np.arange(3)}, rank=1)
        together(lambda group: group.barrier(PATIENCE), ones)
        assert ones[1].recv(timeout=PATIENCE).obj()["weights"].tolist() == [0, 1, 2]
        assert not any(request.test() for request in bystanders)
        ones[0].local.send(b"local", rank=1)
        assert bystanders[-1].wait(PATIENCE).data == b"local"
        clients[0].send(clients[1].address, 0, b"")
        assert bystanders[0].wait(PATIENCE).rank is None


@pytest.mark.parametrize("size", [0, 3 * MIB, limits.GROUP_LANE + MIB])
def test_sendrecv_round_a_ring_at_any_size(groups, size):
    def work(group):
        into, before = np.empty(size, "B"), (group.rank - 1) % 3
        ours, following = np.full(size, group.rank, "B"), (group.rank + 1) % 3
        envelope = group.sendrecv(ours, to=following, into=into, source=before, timeout=PATIENCE)
        assert (envelope.rank, envelope.size) == (before, size) and (into == before).all()
        if not group.rank:
            assert group.sendrecv(ours, to=0, timeout=PATIENCE).data == bytes(size)

    together(work, groups)


def test_nobody_is_the_edge_of_a_grid(groups):
    def shift(group):
        rank = group.rank
        to, source = rank + 1 if rank < 2 else rml.NOBODY, rank - 1 if rank else rml.NOBODY
        message = group.sendrecv(b"%d" % rank, to=to, source=source, timeout=PATIENCE)
        return message and message.data

    assert together(shift, groups) == [None, b"0", b"1"]
    assert groups[0].irecv(rank=rml.NOBODY).wait(0) is groups[0].send(b"", rank=rml.NOBODY) is None
    for rank in -1, 3:
        with pytest.raises(ValueError, match="from 0 to 2"):
            groups[0].send(b"", rank=rank)


def test_a_receive_that_fails_loses_nothing(groups):
    me, far, _ = groups
    far.send(b"four", rank=0)
    with pytest.raises(ValueError, match="holds 1 bytes, and the message has 4"):
        me.recv_into(bytearray(1), timeout=PATIENCE)
    with pytest.raises(TypeError):
        me.sendrecv("text", to=1)
    with pytest.raises(rml.Timeout) as timeout:  # the send half, which nobody receives
        me.sendrecv(bytes(limits.GROUP_LANE + MIB), to=2, timeout=0.1)
    assert me.recv(timeout=PATIENCE).data == b"four" and not timeout.value.sent
    with pytest.raises(rml.Timeout, match="having sent its own") as timeout:
        me.sendrecv(b"", to=1, timeout=0.1)
    assert timeout.value.sent


@pytest.mark.parametrize("how", ["abort", "leave"])
def test_those_that_go_are_missed_after_their_messages_and_the_rest_go_on(groups, how):
    me, far, near = groups

    def go(group):
        group.leave() if how == "leave" else group._client.abort()

    waiting, data = me.irecv(rank=1, tag=1), noise(MIB)
    sending = far.isend(data, rank=0)
    while not sending.test():
        waiting.test()
    go(far)
    with pytest.raises(rml.PeerLost) as lost:
        waiting.wait(PATIENCE)
    assert lost.value.address == me.members[1]
    assert me.recv(rank=1, timeout=PATIENCE).data == data
    for call in lambda: me.recv(rank=1, timeout=PATIENCE), lambda: me.send(b"", rank=1):
        with pytest.raises(rml.PeerLost):
            call()
    anyone = me.irecv()
    near.send(b"still here", rank=0)
    assert anyone.wait(PATIENCE).data == b"still here"
    anyone, unreceived = me.irecv(), me.isend(bytes(limits.GROUP_LANE + MIB), rank=2)
    go(near)
    for request in anyone, unreceived:
        with pytest.raises(rml.PeerLost):
            request.wait(PATIENCE)


def test_leaving_ends_ones_own_requests(groups):
    requests = [groups[0].irecv(rank=rank) for rank in (None, 0, 1)] + [groups[0].ibarrier()]
    groups[0].leave()
    for call in [*(request.wait for request in requests), groups[0].recv]:
        with pytest.raises(rml.PeerLost, match="this member has left it"):
            call(timeout=0)
    assert not groups[0]._client._engine.channels.ends


def test_a_sender_that_nobody_receives_from_waits_and_holds_up_no_collective(groups):
    me, flooder, _ = groups
    data, sent = bytes(60_000), 0
    with pytest.raises(rml.Timeout):
        while sent < 10_000:
            flooder.send(data, rank=0, tag=sent, timeout=0.2)
            sent += 1
    assert sent * len(data) < 2 * limits.GROUP_LANE
    sums = together(lambda group: group.allreduce(np.ones(MIB), timeout=PATIENCE)[-1], groups)
    assert sums == [3] * 3
    closing = in_background(flooder._client.close)
    assert [me.recv(timeout=PATIENCE).tag for _ in range(sent)] == list(range(sent))
    closing.result(PATIENCE)


def test_close_lets_an_isend_finish(groups):
    data = noise(20 * MIB)
    groups[1].isend(data, rank=0)
    closing = in_background(groups[1]._client.close)
    assert groups[0].recv(timeout=PATIENCE).data == data
    closing.result(PATIENCE)


def test_every_face(nodes, attach, face, unique, direct):
    with attached([nodes[1]]) as (other,):
        joining = in_background(lambda: other.group(unique, 2, PATIENCE, rank=1, direct=direct))
        ours = attach(nodes[0]).group(unique, 2, PATIENCE, rank=0, direct=direct)
        theirs = joining.result(PATIENCE)
        run = getattr(face, "call", lambda call: call())
        cut_short = getattr(face, "cancel_after", None)
        if cut_short:
            assert face.call(cut_short, 0.02, ours.recv) is CUT_SHORT
        answer = in_background(lambda: (theirs.sendrecv(b"hi", to=0).data, theirs.allreduce(2)))
        assert run(lambda: ours.sendrecv(b"ho", to=1)).data == b"hi"
        assert run(lambda: ours.allreduce(3)) == 5
        assert answer.result(PATIENCE) == (b"ho", 5)


def test_nobody_waits_for_a_member_that_has_called_regroup(groups):
    groups[1].send(b"last", rank=0)
    regrouping = [in_background(lambda g=g: g.regroup(timeout=PATIENCE)) for g in groups[1:]]
    assert groups[0].recv(timeout=PATIENCE).data == b"last"
    for rank in 1, None:
        with pytest.raises(rml.PeerLost):
            groups[0].recv(rank=rank, timeout=PATIENCE)
    successor = groups[0].regroup(timeout=PATIENCE)
    regrouping[0].result().send(b"next", rank=0)
    assert successor.recv(timeout=PATIENCE).data == b"next"
    regrouping[1].result()


def test_what_a_member_has_not_collected_never_becomes_mail(nodes, unique, direct):
    with nodes[0].connect(unique) as named, attached([nodes[0]]) as (other,):
        clients = named, other
        ours, theirs = together(lambda c: c.group(unique, 2, PATIENCE, direct=direct), clients)
        requests = [ours.irecv() for _ in range(limits.GROUP_LANE // MIB + 8)]
        sending = in_background(lambda: [theirs.send(bytes(MIB), rank=ours.rank) for _ in requests])
        rml.wait_any(requests[-1:], PATIENCE)
        sending.result(PATIENCE)
    with nodes[0].connect(unique, keep=False) as heir:
        assert heir.probe() is None
    assert unique not in nodes[0].log()


def test_a_send_from_a_region_fails_with_its_receiver_s_leaving(groups):
    sender, receiver, _ = groups
    with sender._client.expose(limits.GROUP_LANE + MIB) as region:
        request = sender.isend(region.buffer, rank=1)
        receiver.leave()
        with pytest.raises(rml.PeerLost):
            request.wait(PATIENCE)
