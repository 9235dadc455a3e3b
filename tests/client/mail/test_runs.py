"""Tiny messages with one tag and source wait as a run, which no receive may be able to tell."""

import itertools
import random
import tracemalloc

import pytest

import rml
from tests.support.client_rig import PATIENCE

LAST = 99


def wait_behind_all(sender, receiver):
    """The receiver reads all that was sent, and keeps it."""
    sender.send(receiver.address, LAST, b"")
    receiver.recv(tag=LAST, timeout=PATIENCE)


@pytest.mark.parametrize("seed", range(4))
def test_every_receive_gets_the_oldest_that_matches(nodes, seed):
    chance, waiting, serials = random.Random(seed), [], itertools.count()
    with nodes[0].connect() as near, nodes[1].connect() as far, nodes[0].connect() as receiver:
        for _ in range(30):
            for _ in range(3):
                sender, tag = chance.choice([near, far]), chance.randrange(3)
                for serial in itertools.islice(serials, chance.choice([1, 2, 12, 40])):
                    size = chance.choice([0, 3, 255, *[8] * 8, 256])
                    data = (serial.to_bytes(2) * 128)[:size]
                    sender.send(receiver.address, tag, data)
                    waiting.append((sender.address, tag, data))
                wait_behind_all(sender, receiver)
            for _ in range(chance.choice([5, 30, len(waiting)])):
                if waiting:
                    receive_one(chance, receiver, waiting)
            if chance.random() < 0.15:
                tag = chance.randrange(3)
                purged = receiver.purge(receiver.name, tag)
                assert purged == sum(each[1] == tag for each in waiting)
                waiting = [each for each in waiting if each[1] != tag]
        while waiting:
            receive_one(chance, receiver, waiting)
        with pytest.raises(rml.Timeout):
            receiver.recv(timeout=0)


def receive_one(chance, receiver, waiting):
    source, tag, _ = chance.choice(waiting)
    asked = {"source": chance.choice([source, None]), "tag": chance.choice([tag, None])}
    expected = next(
        each
        for each in waiting
        if asked["source"] in (None, each[0]) and asked["tag"] in (None, each[1])
    )
    if chance.random() < 0.2:
        assert receiver.probe(**asked, timeout=PATIENCE)[:3] == (*expected[:2], len(expected[2]))
    if chance.random() < 0.5:
        message = receiver.recv(**asked, timeout=PATIENCE)
    else:
        message = receiver.irecv(**asked).wait(PATIENCE)
    assert (message.source, message.tag, message.data) == expected
    waiting.remove(expected)


def test_a_run_takes_little_more_than_its_bytes_and_stays_in_the_mailbox(nodes, unique):
    count = 20_000
    with nodes[0].connect() as sender:
        with nodes[0].connect(unique) as receiver:
            for serial in range(count):
                sender.send(receiver.address, 1, serial.to_bytes(8))
            tracemalloc.start()
            try:
                wait_behind_all(sender, receiver)
                used = tracemalloc.get_traced_memory()[0]
            finally:
                tracemalloc.stop()
            assert used < 20 * count
            with pytest.raises(rml.Timeout, match=rf"tag 1 from \S+ \({count} times\)$"):
                receiver.recv(tag=2, timeout=0)
            got = [receiver.recv().data for _ in range(count // 2)]
        with nodes[0].connect(unique) as successor:
            got += [successor.recv(timeout=PATIENCE).data for _ in range(count // 2)]
    assert got == [serial.to_bytes(8) for serial in range(count)]
