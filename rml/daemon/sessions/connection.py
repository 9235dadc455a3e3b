"""An attached client's socket. It carries wake-ups and descriptors, and its end is the client's."""

import os
import select
import socket

from rml import errors, limits
from rml.ipc import handshake, segment, shortage
from rml.ipc.descriptors import Inlet

_MOST_DESCRIPTORS = limits.REGIONS + limits.CHANNELS
_OUT_OF_DESCRIPTORS = "the daemon is out of descriptors; raise its limit with ulimit -n"


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.pid = handshake.credentials(connected)[0]
        self._inlet = Inlet(connected)
        self._descriptors: list[int | None] = []

    def receive(self) -> bool:
        """False once the client has hung up."""
        try:
            data, _ = self._inlet.receive(256, 1)
        except BlockingIOError:
            return True
        except OSError:
            return False
        arrived = self._inlet.arrived
        if data == handshake.DOORBELL and not arrived:
            return True
        descriptors = [arrived.pop()] if arrived else []
        # With no descriptor to spare the kernel drops the one that came, and the request fails.
        announced = data.count(handshake.DESCRIPTOR)
        self._descriptors += descriptors or [None] * announced
        if data.strip(handshake.DOORBELL + handshake.DESCRIPTOR) or len(descriptors) > announced:
            raise ValueError("it wrote garbage to its socket")
        if len(self._descriptors) > _MOST_DESCRIPTORS:
            raise ValueError("it sent descriptors that no request uses")
        return bool(data)

    def hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.socket, select.POLLRDHUP)
        return bool(poller.poll(0))

    def map(self, inode: int, size: int, what: str) -> memoryview:
        """The memory whose descriptor the client has sent before its request."""
        descriptor = self.take_descriptor(inode)
        try:
            return segment.view_of(segment.map_sealed(descriptor, max(size, 1)))[:size]
        except OSError as error:
            raise errors.Error(f"the daemon cannot map {what}: {shortage.reason(error)}") from None
        finally:
            os.close(descriptor)

    def take_socket(self, inode: int) -> socket.socket:
        """Likewise."""
        descriptor = self.take_descriptor(inode)
        try:
            taken = socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            raise ValueError("what it sent for a socket is none") from None
        taken.setblocking(False)
        return taken

    def take_descriptor(self, inode: int) -> int:
        """One whose request never came is passed over."""
        for _ in range(_MOST_DESCRIPTORS):
            if not self._descriptors:
                self.receive()
            if not self._descriptors:
                continue
            descriptor = self._descriptors.pop(0)
            if descriptor is None:
                raise errors.Error(_OUT_OF_DESCRIPTORS)
            if os.fstat(descriptor).st_ino == inode:
                return descriptor
            os.close(descriptor)
        raise ValueError("a request came without its descriptor")

    def close(self) -> None:
        for descriptor in self._descriptors:
            if descriptor is not None:
                os.close(descriptor)
        self.socket.close()
