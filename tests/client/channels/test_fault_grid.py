"""Each fault of a process, at each stage of a channel's life, ends the call that waits.

"Own" is the daemon of that call's client, and "far" its peer's."""

import signal

import pytest

import rml
import rml.testing
from rml.limits import MIB
from tests.support.client_rig import PATIENCE, program
from tests.support.faces import in_background
from tests.support.marks import lengthy
from tests.support.waiting import until

PEER = """
    import signal
    from unittest import mock
    stage, fault, address = sys.argv[1:]
    client = rml.connect("far", keep=False)
    print(flush=True)
    if stage == "opening":
        if fault != "stop peer":
            input()
        stop = lambda *_: os.kill(os.getpid(), signal.SIGSTOP)
        mock.patch("rml.client.faces.blocking.client.connect", stop).start()
    channel = client.channel(address, single_copy=False)
    if stage == "middle":
        sent = channel.isend(1, bytes(400 << 20))
        channel.recv()
        sent.test()
    input()
"""
FAULTS = {
    "stop peer": rml.PeerLost,
    "kill own": rml.DaemonUnavailable,
    "pause own": rml.DeliveryError,
    "kill far": rml.PeerLost,
    "pause far": rml.PeerLost,
}


def opening(client, peer):
    waiting = in_background(lambda: client.channel(peer, PATIENCE).recv(timeout=PATIENCE))
    until(lambda: waiting.done() or client.status()["channel_count"])
    return waiting


def middle(client, peer):
    channel = client.channel(peer, PATIENCE, single_copy=False)
    channel.probe(1, PATIENCE)
    request = channel.irecv(1)
    channel.send(0, b"")
    until(lambda: request.test() or request.transferred)
    return in_background(request.wait, PATIENCE)


def closing(client, peer):
    channel = client.channel(peer, PATIENCE, single_copy=False)
    channel.isend(1, bytes(20 * MIB))
    waiting = in_background(channel.close, PATIENCE)
    until(lambda: channel.closed)
    return waiting


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        pytest.param(fault, place, marks=lengthy)
        for fault in FAULTS
        for place in (0, 1)
        if place or "far" not in fault
    ],
)
@pytest.mark.parametrize("stage", [opening, middle, closing])
def test_the_call_that_waits_gets_an_error(stage, fault, place):
    verb, victim = fault.split()
    with rml.testing.cluster(2, peer_timeout=3) as nodes:
        client = nodes[0].connect()
        try:
            with program(nodes[place], PEER, stage.__name__, fault, client.address) as run:
                run.stdout.readline()
                waiting = stage(client, f"{nodes[place].name}/far")
                if victim != "peer":
                    getattr(nodes[victim == "far"], verb)()
                elif stage is not opening:  # there it stops itself, once it is introduced
                    run.send_signal(signal.SIGSTOP)
                assert type(waiting.exception(PATIENCE)) is FAULTS[fault]
        finally:
            client.abort()
