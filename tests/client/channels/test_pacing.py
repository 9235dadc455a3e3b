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


@pytest.mark.parametrize("control", CONTROLS)
def test_a_stream_suits_the_congestion_control_and_leaves_it_as_it_is(nodes, control):
    piece, unsent = CONTROLS[control]
    before = descriptors()
    with nodes[0].connect() as one, nodes[1].connect() as other:
        ours, theirs = join(one, other)
        fds = descriptors() - before
        choose(control, fds)

        def frames_for(size):
            data, heard = payload(size, size), theirs._end.line.heard
            sent = in_background(ours.send, 1, data, PATIENCE)
            assert theirs.recv(timeout=PATIENCE).data == data
            sent.result(PATIENCE)
            return theirs._end.line.heard - heard

        frames_for((limits.CHANNEL_BULK_PIECES + 2) * limits.CHANNEL_PIECE)  # it changes midway
        assert set(options(fds)) == {(control, unsent), (control, 0)}
        for size in piece - 1, piece, piece + 1, 2 * piece + 1:
            frames_for(size)
        assert 20 <= frames_for(20 * piece) < 50  # with those that announce and pad


def test_under_bbr_pieces_are_whole_for_as_long_as_traffic_goes_both_ways(nodes):
    before = descriptors()
    with nodes[0].connect() as one, nodes[1].connect() as other:
        ours, theirs = join(one, other)
        fds = descriptors() - before
        choose("bbr", fds)
        data = payload(limits.CHANNEL_PIECE, 0)

        def carry(sender, receiver):
            sent = in_background(sender.send, 1, data, PATIENCE)
            assert receiver.recv(timeout=PATIENCE).data == data
            sent.result(PATIENCE)

        for _ in range(limits.CHANNEL_BULK_PIECES):
            carry(ours, theirs)
            carry(theirs, ours)
        assert set(options(fds)) == {("bbr", limits.CHANNEL_UNSENT)}
        for _ in range(3 * limits.CHANNEL_BULK_PIECES):
            carry(ours, theirs)
        unsent = {limit for _, limit in options(fds)}
        assert unsent == {limits.CHANNEL_PACED_UNSENT, limits.CHANNEL_UNSENT}
