"""A client with none of the library's good manners."""

import contextlib
import os
import socket

from rml import limits
from rml.ipc import handshake, segment
from rml.ipc.notes import NoteWriter
from tests.support.client_rig import PATIENCE


def welcomed(connection):
    """The daemon's greeting, and the segment that comes with it."""
    data, files, _, _ = socket.recv_fds(connection, limits.GREETING, limits.SEGMENT_FILES)
    welcome = handshake.decode(data)
    shared = segment.Segment(files, welcome["arena"], connection.fileno(), daemon=False)
    for descriptor in files:
        os.close(descriptor)
    return welcome, shared


class RawClient:
    """Attaches as a client does, and then writes whatever the test likes."""

    def __init__(self, node, name=None):
        self.connection = socket.socket(socket.AF_UNIX)
        self.connection.connect(node.socket)
        self.connection.sendall(handshake.encode({"name": name, "keep": False}))
        welcome, self.shared = welcomed(self.connection)
        self.connection.settimeout(PATIENCE)
        self.name = welcome["name"]
        self.memory = segment.view_of(self.shared.rings)
        self.notes = NoteWriter(self.shared.outbound)

    def close(self):
        self.shared.forget_socket()
        self.connection.close()


def hung_up(connection):
    """What the daemon said before it hung up."""
    said = b""
    with contextlib.suppress(ConnectionResetError):
        while data := connection.recv(4096):
            said += data
    return said
