"""How two clients on one node come to share a socket and memory.

Each makes a pair of sockets and gives one to the daemon, which passes the host's through the
guest's. The host has put the memory into it. `_socket` is used because `socket` runs bytecode.
"""

import _socket
import os

from rml.client.channels import memory
from rml.client.channels.memory import MemoryWire
from rml.client.channels.poller import Poller
from rml.client.core.session import Session
from rml.ipc import descriptors, segment


class Hatch:
    def __init__(self, session: Session, single_copy: bool) -> None:
        self._shielded = session.shielded
        self._single_copy = single_copy
        self._socket, theirs = _socket.socketpair()
        try:
            self._socket.setblocking(False)
            self.inode = session.pass_descriptor(theirs.fileno())
        except BaseException:
            self.close()
            raise
        finally:
            theirs.close()

    def host(self, poller: Poller) -> MemoryWire:
        descriptor = segment.create("rml:channel", memory.SIZE)
        try:
            descriptors.send(self._socket, descriptor)
        except ConnectionError:
            pass  # the guest has gone, and the daemon is about to say so
        except BaseException:
            os.close(descriptor)
            raise
        return self._wire(poller, descriptor, True)

    def guest(self, poller: Poller) -> MemoryWire:
        """Once the host has said that it is ready."""
        shared = _socket.socket(fileno=descriptors.receive(self._socket))
        self.close()
        self._socket = shared
        shared.setblocking(False)
        return self._wire(poller, descriptors.receive(shared), False)

    def _wire(self, poller: Poller, descriptor: int, hosts: bool) -> MemoryWire:
        try:
            mapping = self._shielded(segment.map_sealed, descriptor, memory.SIZE)
        finally:
            os.close(descriptor)
        return MemoryWire(poller, self._socket, mapping, hosts, self._single_copy)

    def close(self) -> None:
        self._socket.close()
