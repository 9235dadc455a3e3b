"""The survivor gets whole messages in order, and then an error."""

import contextlib
import ctypes
import os
import random
import signal
import socket
import time
from pathlib import Path

import pytest

import rml
import rml.testing
from rml.limits import KIB, MIB
from tests.support.channel_rig import far_end, join
from tests.support.client_rig import PATIENCE, output_of, payload, program
from tests.support.faces import in_background
from tests.support.groups_rig import attached
from tests.support.marks import lengthy, slow_after
from tests.support.waiting import until

on_nodes = pytest.mark.xdist_group("nodes")
hasty_group = pytest.mark.xdist_group("hasty")

SIZES = [10, 100 * KIB, 20 * MIB]
POUR = f"""
    for tag in range(10_000):
        channel.send(tag, bytes([tag % 256]) * {SIZES}[tag % 3])
"""


@pytest.fixture(scope="module")
def hasty():
    with rml.testing.cluster(2, peer_timeout=3) as nodes:
        yield nodes


def numbered(tag):
    return bytes([tag % 256]) * SIZES[tag % 3]


def receive_until_it_ends(channel, first):
    with pytest.raises(rml.DeliveryError) as caught:
        for tag in range(first, 10_000):
            message = channel.recv(timeout=PATIENCE)
            assert (message.tag, message.data == numbered(tag)) == (tag, True)
    return caught.value


@on_nodes
@pytest.mark.parametrize("taken", [0, 2, 4])
def test_the_sender_is_killed(nodes, way, taken):
    with (
        nodes[0].connect() as client,
        far_end(nodes[way[0]], client, POUR, single_copy=way[1]) as (run, channel),
    ):
        for _ in range(taken):
            channel.recv(timeout=PATIENCE)
        run.kill()
        error = receive_until_it_ends(channel, taken)
        assert type(error) is rml.PeerLost and error.address == channel.peer
        channel.close()


@on_nodes
def test_the_receiver_is_killed_in_the_middle_of_a_message(nodes, way):
    source = """
        channel.recv(tag=1)
        request = channel.irecv()
        while not (request.test() or request.transferred):
            pass
        os.kill(os.getpid(), 9)
    """
    with (
        nodes[0].connect() as client,
        far_end(nodes[way[0]], client, source, single_copy=way[1]) as (_, channel),
    ):
        # Both begin before it dies: a send that is refused leaves nothing for the flush to tell.
        sends = [channel.isend(0, bytes(100 * MIB)) for _ in range(2)]
        sends.append(channel.isend(1, b""))
        with pytest.raises(rml.PeerLost):
            sends[1].wait(PATIENCE)
        with pytest.raises(rml.PeerLost):
            channel.flush(PATIENCE)
        channel.close()


@on_nodes
def test_no_message_is_taken_for_one_that_was_cut_short(nodes, way):
    source = """
        channel.isend(1, bytes(20 << 20))
        channel.send(1, b"behind it")
        channel.send(2, b"another tag")
        channel.recv()
    """
    with (
        nodes[0].connect() as client,
        far_end(nodes[way[0]], client, source, single_copy=way[1]) as (run, channel),
    ):
        channel.probe(2, PATIENCE)
        run.kill()
        run.wait()
        for _ in range(2):
            with pytest.raises(rml.PeerLost):
                channel.recv(1, PATIENCE)
        assert channel.recv(2, PATIENCE).data == b"another tag"


@on_nodes
@pytest.mark.parametrize("ending", ["channel.flush(); os.kill(os.getpid(), 9)", "channel.close()"])
def test_what_was_flushed_outlives_its_sender_however_slowly_it_is_taken(nodes, way, ending):
    source = f"""
        for tag in range(50):
            channel.send(tag, bytes(1000))
        {ending}
    """
    with (
        nodes[0].connect() as client,
        far_end(nodes[way[0]], client, source, single_copy=way[1]) as (run, channel),
    ):
        run.wait(PATIENCE)
        until(lambda: all(each["client"] != client.name for each in nodes[0].status()["channels"]))
        for tag in range(50):
            assert channel.recv(timeout=PATIENCE).tag == tag
            if way[0] and tag < 12:  # more than the endpoint has buffers for
                time.sleep(1.1 * rml.limits.CHANNEL_LAST_FRAMES)  # as if it computed
        with pytest.raises(rml.PeerLost):
            channel.recv(timeout=PATIENCE)


@on_nodes
@pytest.mark.parametrize("stage", ["before it calls", "once introduced"])
@pytest.mark.parametrize("place", [0, 1])
def test_the_peer_is_killed_while_opening(nodes, unique, place, stage):
    source = """
        from unittest import mock
        client = rml.connect(sys.argv[1], keep=False)
        die = lambda *_: os.kill(os.getpid(), 9)
        print()
        mock.patch("rml.client.faces.blocking.client.connect", die).start()
        if sys.argv[3] == "before it calls":
            die(sys.stdin.read())
        client.channel(sys.argv[2])
    """
    with (
        nodes[0].connect() as client,
        program(nodes[place], source, unique, client.address, stage) as run,
    ):
        run.stdout.readline()
        opening = in_background(client.channel, f"{nodes[place].name}/{unique}", PATIENCE)
        until(lambda: opening.done() or client.status()["channel_count"])
        run.stdin.close()
        with pytest.raises(rml.PeerLost, match=unique):
            opening.result(PATIENCE).recv(timeout=PATIENCE)
        assert run.wait(PATIENCE) == -signal.SIGKILL


@on_nodes
def test_the_peer_is_killed_while_closing(nodes, way):
    with (
        nodes[0].connect() as client,
        far_end(nodes[way[0]], client, "input()", single_copy=way[1]) as (run, channel),
    ):
        channel.isend(0, bytes(20 * MIB))
        closing = in_background(channel.close, PATIENCE)
        until(lambda: channel.closed)
        run.kill()
        with pytest.raises(rml.PeerLost):
            closing.result(PATIENCE)


@hasty_group
@pytest.mark.slow
def test_a_stopped_peer_is_lost_and_one_that_computes_is_not(hasty):
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(hasty[0].connect())
        computing, stopped = [], []
        for node in hasty:
            for source, group in ("input(); channel.send(1, b'')", computing), (POUR, stopped):
                own = stack.enter_context(hasty[0].connect())
                group.append(stack.enter_context(far_end(node, own, source, single_copy=False)))
        waits = [in_background(channel.recv, timeout=PATIENCE) for _, channel in computing]
        for run, channel in stopped:
            channel.recv(timeout=PATIENCE)
            run.send_signal(signal.SIGSTOP)
        for ended in [in_background(receive_until_it_ends, each, 1) for _, each in stopped]:
            assert "was stopped for too long" in str(ended.result(PATIENCE))
        with pytest.raises(rml.Timeout):  # by which the others have waited beyond the time-out
            client.recv(timeout=1.5)
        for (run, _), wait in zip(computing, waits, strict=True):
            print(file=run.stdin, flush=True)
            assert wait.result(PATIENCE).tag == 1


FAULTS = [("kill", 1), ("pause", 0), ("stop", 1), ("kill", 0), ("pause", 1), ("restart", 1)]


@pytest.mark.parametrize(("fault", "place"), slow_after(2, FAULTS))
def test_a_daemon_s_fault_ends_both_ends(fault, place):
    with rml.testing.cluster(2, peer_timeout=2) as nodes:
        one, other = nodes[0].connect(), nodes[place].connect()
        ours, theirs = join(one, other)
        theirs.send(0, b"first")
        assert ours.recv(timeout=PATIENCE).data == b"first"
        waits = [in_background(end.recv, timeout=PATIENCE) for end in (ours, theirs)]
        waits.append(in_background(one.channel, f"{nodes[place].name}/late", PATIENCE))
        until(lambda: one.status()["channel_count"] == 3 - place)
        getattr(nodes[place], fault)()
        errors = [type(wait.exception(PATIENCE)) for wait in waits]
        own = rml.DeliveryError if fault == "pause" else rml.DaemonUnavailable
        assert errors[1] in (own, rml.PeerLost if fault == "stop" else own)
        assert errors[::2] == [rml.PeerLost if place else own] * 2
        one.abort()
        other.abort()


def test_a_provider_that_may_harm_a_process_never_opens_in_a_client():
    source = """
        try:
            rml.connect("x").channel(sys.argv[1])
        except rml.DeliveryError as error:
            print("libfabric" in open("/proc/self/maps").read(), error)
    """
    with rml.testing.cluster(2, providers=["sockets"]) as nodes:
        said = [
            in_background(output_of, *pair)
            for pair in ((nodes[0], source, "b/x"), (nodes[1], source, "a/x"))
        ]
        for each in said:
            assert " ".join(each.result(PATIENCE)).startswith("False a channel cannot use sockets")


@on_nodes
def test_a_stranger_gets_nothing_delivered(nodes):
    with nodes[0].connect() as one, nodes[1].connect() as other, nodes[1].connect() as third:
        ours, theirs = join(one, other)
        _kept, insider = join(one, third)
        address, tag, token, _ = ours._end.line.wire.card()
        where = socket.inet_ntoa(address[4:8]), int.from_bytes(address[2:4], "big")
        with socket.create_connection(where) as junk, socket.create_connection(where):
            junk.sendall(payload(5000))
            for guess in (tag, token ^ 1), (tag ^ 1, token):
                insider._end.line.wire.connect(address, *guess, None)
                insider.send(1, b"forged", PATIENCE)
            theirs.send(2, b"real")
            assert ours.recv(timeout=PATIENCE).data == b"real"
            assert ours.probe(timeout=0.05) is None
        insider.abort()


@on_nodes
@pytest.mark.parametrize("seed", range(8))
def test_a_neighbour_that_writes_garbage_harms_only_its_channel(nodes, seed):
    def mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {int(line.split("-")[0], 16) for line in lines if "rml:channel" in line}

    chance, before = random.Random(seed), mappings()
    with nodes[0].connect("a-host", keep=False) as one, nodes[0].connect() as other:
        ours, theirs = join(one, other, single_copy=seed % 2)
        ring = min(mappings() - before) + 128 + 8 * rml.limits.CHANNEL_OFFERS + 256
        ours.isend(1, bytes(70 * KIB))
        for _ in range(9):
            ours.isend(1, bytes(16))
        for _ in range(6):
            ctypes.memset(ring + 48 + chance.randrange(64), chance.randrange(14), 1)
        with pytest.raises((rml.Error, MemoryError)):
            for _ in range(11):
                theirs.recv(timeout=0.01)
        ours.abort()
        one.send(other.address, 0, b"mail")
        assert other.recv(timeout=PATIENCE).data == b"mail"


@on_nodes
@pytest.mark.timeout(600)
@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=lengthy)])
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.slow
def test_openings_leak_nothing(nodes, place, count):
    source = """
        import gc
        gc.disable()
        client = rml.connect(sys.argv[1], keep=False)

        def holdings(count):
            for _ in range(count):
                with client.channel(sys.argv[2]) as channel:
                    channel.send(0, bytes(100))
                    channel.recv()
            maps = len(open("/proc/self/maps").readlines())
            return len(os.listdir("/proc/self/fd")), maps, len(gc.get_objects())

        before, after = holdings(50), holdings(int(sys.argv[3]))
        print(*(now - then for then, now in zip(before, after)))
    """

    def descriptors():
        return len(os.listdir(f"/proc/{nodes[0].pid}/fd"))

    with nodes[0].connect() as client:
        client.ping("b")
        before, names = descriptors(), [f"{at}-{os.getpid()}-{time.time_ns()}" for at in "xy"]
    with (
        program(nodes[0], source, names[0], f"{nodes[place].name}/{names[1]}", count) as one,
        program(nodes[place], source, names[1], f"a/{names[0]}", count) as other,
    ):
        for run in one, other:
            fds, maps, objects = map(int, run.stdout.read().split())
            assert fds == 0 and maps < 5 and objects < 50, (fds, maps, objects)
    until(lambda: descriptors() <= before and not nodes[0].status()["channel_count"])


@pytest.mark.parametrize("stuck", [2, 9])
@pytest.mark.slow
def test_former_peers_that_stand_still_in_mid_frame_hold_up_no_other(stuck):
    """Each keeps one of the endpoint's buffers, for as long as it computes."""
    with (
        rml.testing.cluster(2, peer_timeout=3) as nodes,
        attached([nodes[0], *[nodes[1]] * (1 + stuck)]) as (one, *others),
    ):
        (ours, theirs), *formers = [join(one, other) for other in others]
        for near, far in formers:
            for _ in range(7):
                far.isend(0, bytes(MIB))
            with contextlib.suppress(rml.Timeout):
                while near.recv(timeout=0.05):
                    pass
        for near, _ in formers:
            near.close()
        data = payload(500 * KIB)
        for _ in range(5 * stuck + 20):
            sent = in_background(theirs.send, 0, data, PATIENCE)
            assert ours.recv(timeout=PATIENCE).data == data
            sent.result(PATIENCE)


@pytest.mark.slow
def test_a_send_whose_last_piece_has_failed_does_not_succeed():
    """Also when the news of the death comes later than the time-out."""
    with (
        rml.testing.cluster(2) as nodes,
        nodes[0].connect() as client,
        far_end(nodes[1], client, "import signal; signal.pause()") as (run, channel),
    ):
        while (send := channel.isend(0, bytes(MIB))).test():
            pass
        nodes[1].pause()
        run.kill()
        run.wait()
        with pytest.raises((rml.Timeout, rml.DeliveryError)):
            send.wait(0.1)
        assert send.cancel() or send.failed
        nodes[1].resume()
