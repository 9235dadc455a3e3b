"""Small messages that follow each other closely share TCP's segments, and none waits for that."""

import socket
from functools import partial

import pytest

import rml.testing
from tests.support.channel_rig import across, borrowed, descriptors, far_end, join
from tests.support.client_rig import PATIENCE
from tests.support.faces import in_background
from tests.support.traffic import cluster
from tests.support.waiting import until

BURSTS, LENGTH = 40, 1000
on_nodes = pytest.mark.xdist_group("nodes")


def counted(host, table, name):
    rows = [line.split() for line in host.run("cat", f"/proc/net/{table}").splitlines()]
    return next(int(rows[at + 1][row.index(name)]) for at, row in enumerate(rows) if name in row)


@pytest.mark.parametrize("encrypt", [False, None])
@pytest.mark.slow
def test_the_end_of_a_burst_waits_neither_for_its_sender_nor_for_a_timer(lan, encrypt):
    """The answers make the kernel delay its acknowledgements, as it does in any dialogue."""
    source = f"""
    for burst in range({BURSTS}):
        if client.node == "a":
            for tag in range({LENGTH}):
                channel.send(tag, b"")
            input()
            channel.recv()
        else:
            print([channel.recv().tag for _ in range({LENGTH})] == list(range({LENGTH})))
            channel.send(0, b"")
    channel.close()
    """
    with cluster(providers=["tcp"], encrypt=encrypt) as started:
        nodes = lan.start(started, "ab")
        with across(lan, nodes, source) as (sender, receiver):
            for burst in range(BURSTS):
                assert receiver.stdout.readline() == "True\n"
                if not burst:
                    timers = counted(lan["b"], "netstat", "DelayedACKs")
                print(file=sender.stdin, flush=True)
            assert counted(lan["b"], "netstat", "DelayedACKs") - timers < BURSTS / 2
    assert counted(lan["a"], "snmp", "OutSegs") < BURSTS * LENGTH / 3


def delaying(fds):
    """Those under Nagle's rule."""

    def delays(fd):
        with borrowed(fd) as lent:
            return not lent.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)

    return [fd for fd in fds if delays(fd)]


def gathers(channel, fds):
    channel.probe(5)  # which hears what the peer has said
    for _ in range(200):
        channel.send(1, b"", PATIENCE)
    return delaying(fds)


@on_nodes
@pytest.mark.parametrize("what", ["wait", "large", "other channel", "abort"])
def test_a_burst_ends_with_whatever_else_its_sender_does(nodes, what):
    source = """
        second = client.channel(channel.peer)
        while True:
            channel.recv()
    """

    before = descriptors()
    with nodes[0].connect() as client, far_end(nodes[1], client, source) as (_, first):
        second = client.channel(first.peer, timeout=PATIENCE)
        fds = descriptors() - before
        until(partial(gathers, first, fds))
        if what == "wait":
            first.probe(5)
        elif what == "large":
            first.send(2, bytes(5000), PATIENCE)
        elif what == "other channel":
            second.send(2, b"", PATIENCE)
        else:
            first.abort()
        assert not delaying(fds)
        second.abort()


@on_nodes
def test_either_end_of_a_connection_can_begin_to_gather(nodes):
    """Two channels share it, and only the end that has dialled can find its socket unaided."""
    before = descriptors()
    with nodes[0].connect() as one, nodes[1].connect() as other:
        channels = join(one, other), join(other, one)
        fds = descriptors() - before
        for sender, receiver in channels:
            drained = in_background(receiver.recv, 0, PATIENCE)
            until(partial(gathers, sender, fds))
            sender.send(0, b"", PATIENCE)
            sender.flush(PATIENCE)
            drained.result(PATIENCE)
            sender.abort()


@on_nodes
def test_nothing_is_gathered_for_a_peer_that_cannot_find_its_socket(nodes):
    """As without descriptors, or behind a router that changes addresses. It seldom looks again."""
    source = """
        from rml.providers import sockets
        searches = []
        sockets.Directory.find = lambda *_, port: searches.append(port)
        while channel.recv().tag:
            pass
        print(len(searches))
    """
    before = descriptors()
    with nodes[0].connect() as client, far_end(nodes[1], client, source) as (run, channel):
        fds = descriptors() - before
        assert not any(gathers(channel, fds) for _ in range(50))
        channel.send(0, b"", PATIENCE)
        assert 1 <= int(run.stdout.readline()) <= 3


@pytest.mark.slow
def test_a_flushed_burst_outlives_its_sender_although_the_receiver_answers_it():
    """The answer resets the connection, as no daemon has told the receiver of the death yet."""
    source = """
        for tag in range(500):
            channel.send(tag, b"")
        channel.flush()
        print()
        input()
    """
    with rml.testing.cluster(2) as nodes, nodes[0].connect() as client:
        with far_end(nodes[1], client, source) as (run, channel):
            assert run.stdout.readline() == "\n"
            nodes[1].pause()
            try:
                run.kill()
                run.wait()
                tags = [channel.recv(timeout=PATIENCE).tag for _ in range(500)]
            finally:
                nodes[1].resume()
        assert tags == list(range(500))
