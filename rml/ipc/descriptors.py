"""Passing one descriptor over a Unix socket. `_socket` is used because `socket` runs bytecode."""

import _socket
import errno
import struct

from rml.ipc import handshake, shortage

_DESCRIPTOR = struct.Struct("i")


def send(way: _socket.socket, descriptor: int) -> None:
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, _DESCRIPTOR.pack(descriptor)
    way.sendmsg([handshake.DESCRIPTOR], [rights], _socket.MSG_NOSIGNAL)


def receive(way: _socket.socket) -> int:
    """One that has been sent already."""
    flags = _socket.MSG_DONTWAIT | _socket.MSG_CMSG_CLOEXEC
    attached = way.recvmsg(1, _socket.CMSG_LEN(_DESCRIPTOR.size), flags)[1]
    if not attached or not attached[0][2]:  # the kernel drops what it has no number for
        raise shortage.of(errno.EMFILE)
    descriptor: int = _DESCRIPTOR.unpack(attached[0][2])[0]
    return descriptor
