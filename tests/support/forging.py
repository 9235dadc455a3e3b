"""Frames for a test's own daemon, from an endpoint that does not hold the key."""

import socket
import struct

from rml.fragment import frame
from rml.fragment.codec import Header
from tests.support.fabric_rig import Rig
from tests.support.traffic import fabric_port


def rejected(node):
    return node.status()["counters"]["frames_rejected"]


def aim(rig, node):
    """A new endpoint, and the node's port on that provider as its destination."""
    endpoint = rig.open()
    host, port = fabric_port(node, rig.provider)
    place = struct.pack("!H", port) + socket.inet_aton(host)
    return endpoint, endpoint.destination(endpoint.address[:2] + place + endpoint.address[8:])


def send_frames(node, provider, frames):
    """Sends them from a real endpoint, until the node has rejected them all."""
    goal = rejected(node) + len(frames)
    with Rig(provider) as rig:
        endpoint, destination = aim(rig, node)
        for each in frames:
            rig.until(lambda each=each: endpoint.send(0, destination, each))
        rig.until(lambda: rejected(node) >= goal)
        assert not endpoint.frames


def forged(token, kind=frame.DATA, epoch=0):
    return bytes(Header(kind, 1, epoch, token)) + bytes(64)
