"""What can be learnt of a wait: from its time-out, and from its daemon."""

import random

import pytest

import rml
from rml import cluster_waits, limits
from tests.support.client_rig import PATIENCE
from tests.support.faces import in_background
from tests.support.waiting import until


def waits_of(onlooker, client):
    rows = onlooker.waits(client.node, timeout=PATIENCE)
    return [row for row in rows if row["address"] == client.address]


def subjects(onlooker, client):
    return [(row["call"], row["tag"], row["source"]) for row in waits_of(onlooker, client)]


def test_a_time_out_names_what_was_wanted_and_what_is_there(nodes, attach):
    receiver, sender = attach(nodes[0]), attach(nodes[1])
    for tag in (8, 8, 9):
        sender.send(receiver.address, tag, b"")
    sender.flush()
    with pytest.raises(rml.Timeout) as late:
        receiver.recv(7, sender.address, timeout=0)
    assert str(late.value) == (
        f"waited 0 s for a message with tag 7 from {sender.address}; waiting instead: "
        f"tag 8 from {sender.address} (2 times), tag 9 from {sender.address}"
    )
    for tag in range(100, 300):
        sender.send(receiver.address, tag, b"")
    sender.flush()
    with pytest.raises(rml.Timeout, match=r"tag 105 from \S+, and more$"):
        receiver.irecv(7).wait(0)


def test_a_long_wait_is_shown_until_it_ends(nodes, attach):
    receiver, sender = attach(nodes[0]), attach(nodes[1])
    sender.send(receiver.address, 8, b"wrong")
    sender.flush()
    receiving = in_background(receiver.recv, 7, sender.address, timeout=PATIENCE)
    (wait,) = until(lambda: waits_of(sender, receiver))
    assert (wait["call"], wait["tag"], wait["source"]) == ("recv", 7, sender.address)
    assert wait["unmatched"] == [{"kind": "mail", "source": sender.address, "tag": 8, "count": 1}]
    assert wait["seconds"] >= 0.99 * limits.LONG_WAIT
    sender.send(receiver.address, 7, b"")
    receiving.result(PATIENCE)
    until(lambda: not waits_of(sender, receiver))
    with pytest.raises(rml.Timeout):
        receiver.recv(7, timeout=2 * limits.LONG_WAIT)
    until(lambda: not waits_of(sender, receiver))


def test_a_wait_for_several_shows_those_that_are_left(nodes, face, attach):
    one, other, onlooker = attach(nodes[0]), attach(nodes[0]), attach(nodes[1])
    requests = [one.irecv(1), one.icall(onlooker.address), other.irecv(source="b/*")]
    waiting = in_background(face.wait_all, requests, timeout=PATIENCE)
    until(lambda: subjects(onlooker, one) == [("recv", 1, None), ("call", None, onlooker.address)])
    until(lambda: subjects(onlooker, other) == [("recv", None, "b/*")])
    onlooker.send(one.address, 1, b"")
    until(lambda: subjects(onlooker, one) == [("call", None, onlooker.address)])
    next(onlooker.calls(timeout=PATIENCE)).reply()
    onlooker.send(other.address, 0, b"")
    waiting.result(PATIENCE)
    until(lambda: not subjects(onlooker, one) + subjects(onlooker, other))


@pytest.mark.parametrize("direct", [False, True])
def test_waits_in_a_group_are_shown(nodes, unique, direct):
    with nodes[0].connect() as one, nodes[0].connect() as other:
        joining = in_background(other.group, unique, 2, rank=1, direct=direct)
        ours, theirs = one.group(unique, 2, rank=0, direct=direct), joining.result(PATIENCE)
        theirs.send(b"", rank=0, tag=8)
        receiving = in_background(ours.recv, rank=1, tag=7)
        call = "channel.recv" if direct else "recv"
        until(lambda: subjects(other, one) == [(call, 7, other.address)])
        theirs.send(b"", rank=0, tag=7)
        receiving.result(PATIENCE)
        with pytest.raises(rml.Timeout, match=f"tag 7 .*instead: tag 8 from {other.address}$"):
            ours.recv(rank=1, tag=7, timeout=0)
        meeting = in_background(ours.barrier)
        until(lambda: subjects(other, one) == [("barrier", None, None)])
        theirs.barrier()
        meeting.result(PATIENCE)


def test_peek_lists_what_is_left_and_takes_nothing(nodes, unique):
    with nodes[0].connect() as sender, nodes[1].connect(unique) as receiver:
        sizes = [0, 5, 9, limits.MIB]
        for tag, size in enumerate(sizes):
            sender.send(receiver.address, tag, bytes(size))
        sender.flush()
        receiver.recv(1)
        for _ in range(2):
            listed = sender.peek(receiver.address)
            assert [(each["tag"], each["size"]) for each in listed] == [
                (0, 0),
                (2, 9),
                (3, sizes[3]),
            ]
        assert all(
            each["source"] == sender.address and 0 <= each["seconds"] < 600 for each in listed
        )
        assert [receiver.recv(timeout=0).tag for _ in range(3)] == [0, 2, 3]
        assert receiver.peek(unique) == sender.peek("b/never-used") == []


def test_only_waits_that_lead_back_are_in_a_cycle():
    def reaches(edges, start, goal):
        found = {start}
        for _ in edges:
            found |= {to for origin, to in edges if origin in found}
        return goal in found

    chance = random.Random(0)
    for _ in range(300):
        edges = [(chance.choice("abcdefg"), chance.choice([*"abcdefg", None])) for _ in range(8)]
        waits = [{"address": origin, "source": to, "one_of_several": False} for origin, to in edges]
        cluster_waits.mark_cycles(waits)
        assert [wait["cycle"] for wait in waits] == [reaches(edges, to, at) for at, to in edges]


def test_alternatives_make_no_cycle_and_a_long_list_stays_shown(nodes):
    with nodes[0].connect() as master, nodes[0].connect() as worker, nodes[0].connect() as other:
        requests = [master.irecv(source=each.address) for each in (worker, other)]
        waiting = [
            in_background(rml.wait_any, requests),
            in_background(worker.recv, 0, master.address),
        ]
        until(lambda: len(subjects(other, master) + subjects(other, worker)) == 3)
        waits = waits_of(other, master) + waits_of(other, worker)
        cluster_waits.mark_cycles(waits)
        assert not any(wait["cycle"] for wait in waits)
        master.send(worker.address, 0, b"")
        other.send(master.address, 0, b"")
        for each in waiting:
            each.result(PATIENCE)
        count = 2 * limits.WAIT_PARTS
        all_in = in_background(rml.wait_all, [worker.irecv(tag) for tag in range(count)])
        until(lambda: subjects(other, worker))
        for tag in range(count - 1):
            other.send(worker.address, tag, b"")
        until(lambda: subjects(other, worker) == [("wait", None, None)])
        other.send(worker.address, count - 1, b"")
        all_in.result(PATIENCE)
