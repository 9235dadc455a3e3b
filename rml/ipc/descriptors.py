"""Passing descriptors over a Unix socket. `_socket` is used because `socket` runs bytecode."""

import _socket
import errno
import os
from array import array

from rml.ipc import handshake, shortage

_SIZE = array("i").itemsize
_RIGHTS = _socket.SOL_SOCKET, _socket.SCM_RIGHTS
_FLAGS = _socket.MSG_DONTWAIT | _socket.MSG_CMSG_CLOEXEC  # or a child would inherit them


class Inlet:
    """A socket, and the descriptors that have come over it. No interrupt may lose one."""

    def __init__(self, connection: _socket.socket) -> None:
        self.connection = connection
        self.arrived = array("i")

    def receive(self, size: int, most: int) -> tuple[bytes, bool]:
        """What has been sent already, and whether the kernel has dropped a descriptor of it."""
        room = _socket.CMSG_LEN(most * _SIZE)
        data, attached, flags, _ = self.connection.recvmsg(size, room, _FLAGS)
        for level, kind, numbers in attached:
            if (level, kind) == _RIGHTS:
                self.arrived.frombytes(numbers)
        return data, bool(flags & _socket.MSG_CTRUNC)

    def close_arrived(self) -> None:
        while self.arrived:
            os.close(self.arrived.pop())

    def abandon(self) -> None:
        _socket.socket.close(self.connection)
        self.close_arrived()


def send(way: _socket.socket, descriptor: int) -> None:
    rights = *_RIGHTS, array("i", [descriptor])
    way.sendmsg([handshake.DESCRIPTOR], [rights], _socket.MSG_NOSIGNAL)


def receive(way: _socket.socket) -> int:
    """One that has been sent already."""
    inlet = Inlet(way)
    inlet.receive(1, 1)
    if not inlet.arrived:  # the kernel drops what it has no number for
        raise shortage.of(errno.EMFILE)
    return inlet.arrived[0]
