"""Topics on simulated nodes: scripted faults, seeded ones, and what they cost."""

import os

import pytest

from rml import limits
from rml.formats import records, topics
from rml.limits import KIB, MIB
from rml.protocol.links.calls import Call
from tests.daemon.test_compiled import counting
from tests.simulation import topics_scale
from tests.simulation.rig import Rig
from tests.simulation.topics import CRAMPED, ROOMY, Peer, Topics
from tests.support.marks import lengthy


class Stage(Rig):
    """Node a publishes, and the `readers` subscribe."""

    def __init__(self, names, readers=None, bounds=ROOMY, **settings):
        super().__init__(names, bounds=bounds, **settings)
        self.posts = []
        self.publisher = self.peer("a")
        self.readings = {node: self.subscribe(node) for node in readers or names[1:]}

    def peer(self, node):
        return Peer(self.hosts[node], f"p{next(self.serials)}", self.posts)

    def subscribe(self, node, pattern="t"):
        reading = self.peer(node).subscribe(pattern)
        self.until(lambda: reading.feed)
        return reading

    def publish(self, count, size=8, retain=False):
        return [self.publisher.publish("t", size, retain) for _ in range(count)]

    def until_got(self, post, nodes, seconds=10):
        self.until(lambda: all(post in self.readings[node].got for node in nodes), seconds)

    def traffic(self, node, counter):
        contacts = self.hosts[node].node.network.contacts.values()
        return sum(getattr(link.traffic, counter) for c in contacts for link in c.links.values())

    def relay(self):
        return next(
            host
            for host in self.hosts.values()
            if any(branch.fork.edges for branch in host.node.topics._branches.by_tree.values())
        )


def test_one_copy_goes_to_each_node_that_subscribes_down_a_tree():
    stage = Stage("abcdefgh", readers="bcdefg")
    overlapping = stage.subscribe("b", "*")
    (post,) = stage.publish(1, 2 * MIB)
    stage.until_got(post, "bcdefg")
    stage.until(lambda: overlapping.got == [post])
    assert [stage.traffic(node, "bytes_received") // (2 * MIB) for node in "bcdefgh"] == [1] * 6 + [
        0
    ]
    assert stage.traffic("a", "bytes_sent") // (2 * MIB) == limits.TREE_RADIX + 1  # and for "*"


@pytest.mark.parametrize("fault", ["dies", "stops"])
def test_those_behind_a_relay_lose_nothing_and_do_not_wait_until_it_is_lost(fault):
    stage = Stage("abcdef")
    stage.until_got(*stage.publish(1), "bcdef")
    relay = stage.relay()
    relay.daemon.kill() if fault == "dies" else relay.pause()
    last = (stage.publish(1, MIB) + stage.publish(50, 100 * KIB))[-1]
    others = set("bcdef") - {relay.name}
    stage.until_got(last, others, stage.peer_timeout / 4)
    if fault == "stops":
        assert not stage.hosts["a"].node.topics.settled()  # so a daemon that stops would wait
        relay.resume()
        stage.until_got(last, relay.name)
        stage.until(stage.hosts["a"].node.topics.settled)
        others.add(relay.name)
    assert all(
        (stage.readings[n].got, stage.readings[n].missed) == (stage.posts, 0) for n in others
    )


def test_a_partition_is_counted_exactly_and_what_is_retained_comes_after_it():
    stage = Stage("ab")
    a, b = stage.hosts.values()
    (first,) = stage.publish(1, retain=True)
    stage.until_got(first, "b")
    stage.partition([a], [b])
    stage.publish(3)
    stage.run_for(1.5 * stage.peer_timeout)
    stage.publish(4)
    meanwhile = stage.subscribe("b")
    stage.cut.clear()
    stage.until(lambda: meanwhile.got == [first], 30)
    (last,) = stage.publish(1)
    stage.until_got(last, "b")
    assert (stage.readings["b"].got, stage.readings["b"].missed) == ([first, last], 7)


def test_a_slow_link_slows_the_publisher_and_loses_nothing():
    stage = Stage("ab")
    stage.send_time = 0.02
    posts = stage.publish(100, 100 * KIB)
    stage.run_for(0.05)
    assert not posts[-1].published
    assert stage.hosts["a"].node.topics.summary()["bytes"] < limits.TOPIC_WINDOW + MIB
    stage.until_got(posts[-1], "b")
    assert stage.readings["b"].got == posts


def test_a_value_that_a_node_has_no_room_for_is_counted():
    stage = Stage("abc", readers="b", bounds=CRAMPED)
    stage.until_got(stage.peer("c").publish("t", 3 * MIB // 2, retain=True), "b")
    last = (stage.publish(1, MIB) + stage.publish(1))[-1]
    stage.until_got(last, "b")
    assert stage.readings["b"].missed == 1


@pytest.mark.parametrize("size", [64, 200 * KIB])
def test_no_bytecode_runs_in_a_daemon_for_each_batch_or_piece(size):
    stage = Stage("ab", peer_timeout=100)
    stage.until_got(*stage.publish(1), "b")
    with counting() as calls:
        for _ in range(20 if size < KIB else 1):
            (post,) = stage.publish(1, size if size < KIB else 20 * size)
            while post not in stage.readings["b"].got:
                stage.run_for(0.0002)
    assert {name for name in calls if calls[name] >= 20} == set()


BATCH = topics.stand_in("t")
PLANT = (Call.PLANT, b"tree", "a", None, True, [["b", []]])
WRONG = {
    "a tree is planted wrongly": [PLANT],
    "a batch has no proper topic": [(Call.PUBLISH, "x", {}, records.encode(0, b""), 0, 0, b"")],
    "of no proper size": [(Call.PUBLISH, "x", {}, 2 * BATCH, 8, 0, bytes(8))],
    "a piece lies outside its value": [(Call.PUBLISH, "x", {}, BATCH, 8, 1, bytes(8))],
    "a publisher has no proper name": [(Call.PUBLISH, "", {}, BATCH, 0, 0, b"")],
    "number is out of range": [(Call.PUBLISH, "x", {"t": 2**63}, BATCH, 0, 0, b"")],
    "it reports what it was never sent": [(Call.REACHED, b"tree", 1)],
}


@pytest.mark.parametrize("reason", WRONG)
def test_a_wrong_call_ends_the_conversation_and_its_trees(reason, caplog):
    rig = Rig()
    a, b = rig.hosts.values()
    ended, conversation = b.node.network.conversation("a"), a.node.network.conversation("b")
    for call, *fields in (PLANT, *WRONG[reason]):
        if call is Call.PLANT:
            fields[2] = a.daemon.table.me.ident
        elif call is Call.PUBLISH:
            fields = [b"tree", 1, *fields[:2], False, *fields[2:]]
        a.run(conversation.call, call, *fields)
    rig.until(lambda: ended.fate)
    (record,) = [record for record in caplog.records if record.levelname == "ERROR"]
    assert reason in record.getMessage() and not record.exc_info
    assert not b.node.topics.summary()["trees"]


@pytest.mark.parametrize("size", [256, pytest.param(4096, marks=lengthy)])
def test_a_message_costs_the_busiest_daemon_no_more_in_a_larger_cluster(size):
    small, large = topics_scale.costs(64), topics_scale.costs(size)
    assert (large["a message"], large["peers"]) == (small["a message"], limits.TREE_RADIX + 1)


SEEDS = [
    pytest.param(seed, marks=lengthy if seed > 2 else [pytest.mark.slow] * (seed > 0))
    for seed in range(int(os.environ.get("RML_SEEDS", 60)))
]


@pytest.mark.parametrize("seed", SEEDS)
def test_seeded_faults(seed):
    assert any(reading.got for reading in Topics(seed).play().readings)


def test_those_who_wait_for_a_retained_value_get_it_although_its_publisher_ends():
    stage = Stage("abc", readers="a")
    (weights,) = stage.publish(1, 6 * MIB, retain=True)
    stage.until_got(weights, "a")
    stage.send_time = 0.05
    stage.readings |= {node: stage.subscribe(node) for node in "bc"}
    (after,) = stage.publish(1)
    stage.until_got(after, "a")
    assert not stage.readings["c"].got
    stage.publisher.close()
    stage.until_got(after, "bc")
    assert [stage.readings[node].got for node in "bc"] == 2 * [[weights, after]]
