"""Small messages that follow each other closely share TCP's segments, and none waits for that."""

import os
import socket

import psutil
import pytest

from tests.support.channel_rig import across, far_end
from tests.support.client_rig import PATIENCE
from tests.support.traffic import cluster
from tests.support.waiting import until

BURSTS, LENGTH = 40, 1000


def counted(host, table, name):
    rows = [line.split() for line in host.run("cat", f"/proc/net/{table}").splitlines()]
    return next(int(rows[at + 1][row.index(name)]) for at, row in enumerate(rows) if name in row)


@pytest.mark.parametrize("encrypt", [False, pytest.param(None, marks=pytest.mark.slow)])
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


def descriptors():
    return {each.fd for each in psutil.Process().net_connections("tcp") if each.raddr}


def delaying(fds):
    """Those under Nagle's rule."""

    def delays(fd):
        with socket.socket(fileno=os.dup(fd)) as lent:
            return not lent.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)

    return [fd for fd in fds if delays(fd)]


@pytest.mark.xdist_group("nodes")
@pytest.mark.parametrize("what", ["wait", "large", "other channel", "abort"])
def test_a_burst_ends_with_whatever_else_its_sender_does(nodes, what):
    source = """
        second = client.channel(channel.peer)
        while True:
            channel.recv()
    """

    def gathers():
        for _ in range(100):
            first.send(1, b"", PATIENCE)
        return delaying(fds)

    before = descriptors()
    with nodes[0].connect() as client, far_end(nodes[1], client, source) as (_, first):
        second = client.channel(first.peer, timeout=PATIENCE)
        fds = descriptors() - before
        until(gathers)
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
