"""Publishing and subscribing, on real daemons."""

import gc
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import trio

import rml
import rml.testing
from rml import limits
from rml.limits import KIB, MIB
from tests.support import ROOT
from tests.support.client_rig import PATIENCE, output_of, payload, program
from tests.support.faces import CUT_SHORT, in_background
from tests.support.marks import lengthy
from tests.support.traffic import bugs_logged
from tests.support.waiting import until

LARGE = limits.EAGER_LIMIT + 1


def take(subscription, count):
    return [subscription.recv(timeout=PATIENCE) for _ in range(count)]


def numbered(messages):
    return [(int(message.data[:8]), message.missed) for message in messages]


def number(value, size=8):
    return b"%8d" % value + bytes(size - 8)


def account_for(subscription, count):
    """Each of so many messages comes, or is counted as missed. The last one comes."""
    told = 0
    while told < count:
        ((index, missed),) = numbered(take(subscription, 1))
        assert index == told + missed
        told = index + 1


def subscriptions(node, topic):
    return [each for each in node.status()["topics"]["subscriptions"] if each["topic"] == topic]


def until_arrived(node, topic, count):
    until(lambda: {each["arrived"] for each in subscriptions(node, topic)} == {count})


def assert_empty(subscription):
    with pytest.raises(rml.Timeout, match="a message on the topic"):
        subscription.recv(timeout=0)


def test_every_subscriber_gets_every_size_in_order(nodes, attach, unique):
    publisher, sizes = attach(nodes[0]), [0, 1, 64, limits.EAGER_LIMIT, LARGE, 3 * MIB + 1, 7]
    readers = [attach(node).subscribe(unique, timeout=PATIENCE) for node in (*nodes, nodes[1])]
    for size in sizes:
        publisher.publish(unique, payload(size, size), timeout=PATIENCE)
    for reader in readers:
        with reader as subscription:
            for size, message in zip(sizes, subscription, strict=False):
                heading = message.topic, message.source, message.missed
                assert heading == (unique, publisher.address, 0)
                assert message.view.readonly and message.data == payload(size, size)
            assert_empty(subscription)
        with pytest.raises(rml.Closed):
            reader.recv()


def test_a_pattern_gets_its_topics_in_the_order_of_their_publisher(nodes, unique):
    with nodes[0].connect() as publisher, nodes[1].connect() as b, nodes[2].connect() as c:
        names = [f"{unique}/ü {index % 3}" for index in range(600)]
        broad, narrow = b.subscribe(f"{unique}/*"), b.subscribe(names[1])
        other = c.subscribe(names[2])
        for index, name in enumerate(names):
            publisher.publish(name, number(index))
            publisher.publish(unique, b"matches none")
        assert [(each.topic, int(each.data)) for each in take(broad, 600)] == [
            (name, index) for index, name in enumerate(names)
        ]
        for start, subscription in (1, narrow), (2, other):
            assert numbered(take(subscription, 200)) == [(at, 0) for at in range(start, 600, 3)]


def test_objects_fill_arrays_in_place(nodes, unique):
    weights, target = np.arange(100_000.0).reshape(100, -1).T, np.zeros((1000, 100))
    with nodes[0].connect() as publisher, nodes[1].connect() as client:
        subscription = client.subscribe(unique)
        publisher.publish_obj(unique, {"step": 1, "weights": weights})
        message = subscription.recv(PATIENCE)
    assert message.obj(into={"weights": target})["step"] == 1  # it outlives its client
    assert (target == weights).all()
    assert pickle.loads(pickle.dumps(message)).data == message.data


@pytest.mark.parametrize(("size", "count"), [(8, 50_000), (LARGE, 20)])
@pytest.mark.parametrize("keep", [1, 10])
def test_one_that_makes_no_call_keeps_exactly_the_newest(nodes, unique, keep, size, count):
    with nodes[0].connect() as publisher, nodes[1].connect() as client:
        subscription = client.subscribe(unique, keep)
        for index in range(count):
            publisher.publish(unique, number(index, size), timeout=PATIENCE)
        until_arrived(nodes[1], unique, count)
        first, *rest = range(count - keep, count)
        assert numbered(take(subscription, keep)) == [(first, first), *((at, 0) for at in rest)]
        assert_empty(subscription)


def test_a_stopped_subscriber_loses_what_is_beyond_its_share(cramped, unique):
    reads = """
        subscription = rml.connect().subscribe(sys.argv[1])
        print("ready")
        sys.stdin.readline()
        got = missed = 0
        while got + missed < 200:
            got, missed = got + 1, missed + subscription.recv(60).missed
        print(got, missed)
    """
    with program(cramped[1], reads, unique) as reader, cramped[0].connect() as publisher:
        assert reader.stdout.readline() == "ready\n"
        reader.send_signal(signal.SIGSTOP)
        for index in range(200):
            publisher.publish(unique, number(index, 100 * KIB), timeout=PATIENCE)
        until_arrived(cramped[1], unique, 200)
        assert subscriptions(cramped[1], unique)[0]["bytes"] <= MIB
        reader.send_signal(signal.SIGCONT)
        assert reader.communicate("\n", PATIENCE)[0].split() == ["10", "190"]


def test_a_value_larger_than_a_mailbox_is_held_once(cramped, unique):
    value = payload(12 * MIB)
    with cramped[0].connect() as publisher, cramped[1].connect() as client:
        readers = [client.subscribe(pattern) for pattern in (unique, unique, unique + "*")]
        before = cramped[1].status()["peers"][0]["bytes_received"]
        publisher.publish(unique, value, retain=True)
        publisher.publish(unique, b"behind it")
        until_arrived(cramped[1], unique, 2)
        readers.append(client.subscribe(unique))
        status = cramped[1].status()
        assert len(value) <= status["topics"]["bytes"] < 1.1 * len(value)
        assert status["peers"][0]["bytes_received"] - before < 1.5 * len(value)
        assert all(reader.recv(PATIENCE).data == value for reader in readers)
        with pytest.raises(ValueError, match="over the limit of 67108864"):
            publisher.publish(unique, np.broadcast_to(np.uint8(0), 64 * MIB + 1))
    until(lambda: not any(node.status()["topics"]["bytes"] for node in cramped))


@pytest.mark.parametrize("size", [8, LARGE])
def test_a_retained_value_comes_first_and_once_until_its_publisher_ends(nodes, unique, size):
    with nodes[0].connect() as a, nodes[1].connect() as b, nodes[2].connect() as c:
        early = b.subscribe(unique)
        with nodes[0].connect() as publisher:
            for index in range(3):
                publisher.publish(unique, number(index, size), retain=index < 2)
            assert numbered(take(early, 3)) == [(0, 0), (1, 0), (2, 0)]
            late = [client.subscribe(unique) for client in (a, b, c)] + [b.subscribe(unique + "*")]
            publisher.publish(unique, number(3))
            for subscription in late:
                assert numbered(take(subscription, 2)) == [(1, 0), (3, 0)]
        until(lambda: not any(node.status()["topics"]["retained_bytes"] for node in nodes))
        latest = [client.subscribe(unique) for client in (a, b, c)]
        a.publish(unique, number(4))
        assert [numbered(take(each, 1)) for each in latest] == 3 * [[(4, 0)]]


def test_what_a_publisher_leaves_behind_arrives(nodes, unique):
    exits = """
        client = rml.connect()
        for index in range(5000):
            client.publish(sys.argv[1], b"%8d" % index + bytes(2000 if index < 4999 else 2**20))
        os._exit(0)
    """
    with nodes[1].connect() as client, client.subscribe(unique, 5000) as subscription:
        output_of(nodes[0], exits, unique)
        assert numbered(take(subscription, 5000)) == [(index, 0) for index in range(5000)]


def test_a_receive_that_is_cut_short_takes_nothing(nodes, face, attach, unique):
    client = attach(nodes[0])
    subscription = client.subscribe(unique)
    for index, size in enumerate([8, LARGE] * 5):
        assert face.cut_short(0.001, subscription.recv) is CUT_SHORT
        client.publish(unique, number(index, size))
        message = face.cut_short(0.0001 * index, subscription.recv)
        message = subscription.recv(PATIENCE) if message is CUT_SHORT else message
        assert numbered([message]) == [(index, 0)]


def test_interrupts_lose_and_repeat_nothing(nodes, unique):
    storm = """
        import random, signal
        armed = False
        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt
        def disarm():  # an interrupt that was held back comes out as this is called
            global armed
            armed = False
        signal.signal(signal.SIGALRM, interrupt)
        client, chance = rml.connect(), random.Random(0)
        subscription, got = client.subscribe(sys.argv[1]), []
        for index in range(300):
            data, message = b"%8d" % index + bytes(index % 2 * 200_000), None
            for publishing in True, False:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 2e-4))
                try:
                    try:
                        armed = True
                        if publishing:
                            client.publish(sys.argv[1], data)
                        else:
                            message = subscription.recv(0)
                    finally:
                        disarm()
                except (KeyboardInterrupt, rml.Timeout):
                    pass
            got += [message] * (message is not None)
        client.publish(sys.argv[1], b"%8d" % 300)
        while int(got[-1].data[:8]) < 300:
            got.append(subscription.recv(60))
        numbers = [int(message.data[:8]) for message in got]
        assert numbers == sorted({*numbers}) and not any(message.missed for message in got)
        arrived = {s["topic"]: s["arrived"] for s in client.status()["topics"]["subscriptions"]}
        assert arrived[sys.argv[1]] == len(got)
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    output_of(nodes[0], storm, unique)


def test_a_wait_shows_and_a_close_ends_it(nodes, unique):
    with nodes[0].connect() as client:
        subscription = client.subscribe(unique)
        loop = in_background(list, subscription)
        (wait,) = until(lambda: [w for w in client.waits() if w["address"] == client.address])
        assert wait["call"] == "subscription" and unique in str(wait)
        subscription.close()
        assert loop.result(PATIENCE) == [] and not subscriptions(nodes[0], unique)
        client.subscribe(unique)
        gc.collect()
        until(lambda: not subscriptions(nodes[0], unique))


def test_async_with_and_async_for(nodes, unique):
    async def main():
        async with (
            rml.trio.connect(socket=nodes[0].socket) as client,
            client.subscribe(unique) as subscription,
        ):
            await client.publish_obj(unique, [1])
            async for message in subscription:
                assert message.obj() == [1]
                await subscription.close()

    trio.run(main)


def test_bad_arguments_and_limits_are_refused(nodes, unique):
    with nodes[0].connect() as client:
        for topic in ("", "a*b", "a**", "a\nb", "\x85", "\ud800", "é" * 128):
            for call in (client.subscribe, lambda topic: client.publish(topic, b"")):
                with pytest.raises(ValueError, match="bad topic"):
                    call(topic)
        with pytest.raises(ValueError, match="only at the end of a subscription"):
            client.publish("a*", b"")
        with pytest.raises(TypeError, match="the topic must be a str"):
            client.publish(b"a", b"")
        with pytest.raises(TypeError):
            client.publish(unique, "text")
        with pytest.raises(ValueError, match="bad keep 0"):
            client.subscribe(unique, keep=0)
        for size, fit in (limits.EAGER_LIMIT, 272), (0, limits.RETAINED):
            with pytest.raises(rml.Error, match="a client may retain"):
                for index in range(fit + 1):
                    client.publish(f"{unique}/{index}", bytes(size), retain=True)
            assert index == fit
        assert client.subscribe(f"{unique}/7").recv(PATIENCE).data == b""


@pytest.mark.slow
def test_a_stopped_node_holds_nobody_up_and_topics_outlive_the_root(unique):
    with rml.testing.cluster(3, peer_timeout=4, daemon_limit="32MiB", mailbox_limit="32MiB") as (
        root,
        b,
        c,
    ):
        publisher, first, second = b.connect(), root.connect(), c.connect()
        stopped, running = first.subscribe(unique), second.subscribe(unique)
        root.pause()
        for index in range(100):
            publisher.publish(unique, number(index, 100 * KIB), timeout=PATIENCE)
        assert numbered(take(running, 100)) == [(index, 0) for index in range(100)]
        root.resume()
        publisher.publish(unique, number(100))
        account_for(stopped, 101)
        assert numbered(take(running, 1)) == [(100, 0)]
        root.kill()
        for index in range(2):  # the second takes the place of the first
            publisher.publish(unique, number(index, 20 * MIB), retain=True, timeout=PATIENCE)
        with pytest.raises(rml.Error, match="does not fit beside"):
            publisher.publish("another", bytes(20 * MIB))
        publisher.publish(unique, number(2, 10 * MIB))
        b.stop()  # which waits until that has arrived
        account_for(running, 3)
        assert not bugs_logged(b) and not bugs_logged(c)
        for client in publisher, first, second:
            client.abort()


@pytest.mark.parametrize("size", [pytest.param(500 * 10**6, marks=lengthy)])
def test_model_weights_with_the_default_settings(nodes, unique, size):
    with nodes[0].connect() as learner, nodes[1].connect() as actor:
        subscription = actor.subscribe(unique, keep=1)
        for step in range(1, 4):
            learner.publish(unique, np.broadcast_to(np.uint8(step), size), retain=True)
            weights = np.frombuffer(subscription.recv(PATIENCE).view, np.uint8)
            assert (len(weights), weights.min(), weights.max()) == (size, step, step)


@pytest.mark.slow
def test_the_learner_reaches_its_actors():
    launch = [sys.executable, "-m", "rml_cli", "run", "--local-daemons", "2", "--per-node", "2"]
    command = [*launch, "--", sys.executable, ROOT / "examples/learner.py"]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=100, env=env)
    assert result.returncode == 0, result.stderr
    assert "3 actors have the weights of step 60" in result.stdout
    assert float(result.stdout.split()[9]) < 0.01


@pytest.mark.slow
def test_nobody_loses_a_value_whose_loss_would_free_no_room():
    settings = {"daemon_limit": "16MiB", "mailbox_limit": "16MiB"}
    with rml.testing.cluster(1, **settings) as (node,), node.connect() as client:
        client.publish("weights", payload(10 * MIB), retain=True)
        weights, frames = client.subscribe("weights", keep=1), client.subscribe("frames")
        for index in range(10):
            client.publish("frames", number(index, MIB))
        assert weights.recv(timeout=PATIENCE).data == payload(10 * MIB)
        account_for(frames, 10)
