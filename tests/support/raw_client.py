"""A client with none of the library's good manners."""

import contextlib
import os
import socket

from rml.ipc import handshake, segment
from rml.ipc.notes import NoteWriter
from tests.support.client_rig import PATIENCE


class RawClient:
    """Attaches as a client does, and then writes whatever the test likes."""

    def __init__(self, node, name=None):
        self.connection = socket.socket(socket.AF_UNIX)
        self.connection.connect(node.socket)
        self.connection.sendall(handshake.encode({"name": name, "keep": False}))
        data, (descriptor,), _, _ = socket.recv_fds(self.connection, 65536, 1)
        self.connection.settimeout(PATIENCE)
        mapping = segment.map_sealed(descriptor, handshake.decode(data)["size"])
        os.close(descriptor)
        self.name = handshake.decode(data)["name"]
        self.memory = segment.view_of(mapping)
        self.shared = segment.Segment(mapping, self.connection.fileno(), daemon=False)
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
