"""Large messages on sockets that the kernel paces, and on others, whichever this host has."""

import socket

import pytest

from rml import limits
from rml.providers.sockets import TCP_NOTSENT_LOWAT, congestion_control
from tests.support.channel_rig import borrowed, descriptors, join
from tests.support.client_rig import PATIENCE, payload
from tests.support.faces import in_background

pytestmark = pytest.mark.xdist_group("nodes")

CONTROLS = {
    "reno": (limits.CHANNEL_PIECE, limits.CHANNEL_UNSENT),
    "bbr": (limits.CHANNEL_PACED_PIECE, limits.CHANNEL_PACED_UNSENT),
}


def choose(control, fds):
    for fd in fds:
        with borrowed(fd) as lent:
            try:
                lent.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, control.encode())
            except (FileNotFoundError, PermissionError):
                pytest.skip(f"this kernel does not offer {control}")


def options(fds):
    for fd in fds:
        with borrowed(fd) as lent:
            yield congestion_control(lent), lent.getsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT)


def frames_for(size, sender, receiver):
    data, heard = payload(size, size), receiver._end.line.heard
    sent = in_background(sender.send, 1, data, PATIENCE)
    assert receiver.recv(timeout=PATIENCE).data == data
    sent.result(PATIENCE)
    return receiver._end.line.heard - heard


@pytest.mark.parametrize("control", CONTROLS)
def test_a_stream_suits_the_congestion_control_and_leaves_it_as_it_is(nodes, control):
    piece, unsent = CONTROLS[control]
    before = descriptors()
    with nodes[0].connect() as one, nodes[1].connect() as other:
        ours, theirs = join(one, other)
        fds = descriptors() - before
        choose(control, fds)

        midway = (limits.CHANNEL_BULK_PIECES + 2) * limits.CHANNEL_PIECE  # it changes
        frames_for(midway, ours, theirs)
        assert set(options(fds)) == {(control, unsent), (control, 0)}
        for size in piece - 1, piece, piece + 1, 2 * piece + 1:
            frames_for(size, ours, theirs)
        assert 20 <= frames_for(20 * piece, ours, theirs) < 50  # with those that announce and pad


@pytest.mark.parametrize("size", [96 * limits.KIB, 200 * limits.KIB])
def test_under_bbr_a_sender_is_held_short_only_while_its_traffic_goes_one_way(nodes, size):
    before = descriptors()
    with nodes[0].connect() as one, nodes[1].connect() as other:
        ours, theirs = join(one, other)
        fds = descriptors() - before
        choose("bbr", fds)

        def after(times, answered):
            """The limits on what is unsent, at both ends."""
            for _ in range(times * limits.CHANNEL_BULK_PIECES):
                frames_for(size, ours, theirs)
                if answered:
                    frames_for(size, theirs, ours)
            return {unsent for _, unsent in options(fds)}

        assert after(1, answered=True) == {limits.CHANNEL_UNSENT}
        assert after(3, answered=False) == {limits.CHANNEL_UNSENT, limits.CHANNEL_PACED_UNSENT}
        assert after(12, answered=True) == {limits.CHANNEL_UNSENT}
        assert frames_for(limits.CHANNEL_PIECE, ours, theirs) < 5  # whole again, beside any padding
