"""The socket and the files that a client holds while it attaches. No interrupt may lose one."""

import os
import socket
from array import array

from rml import limits

_ROOM = socket.CMSG_LEN(limits.SEGMENT_FILES * array("i").itemsize)


class Descriptors:
    """It avoids the methods that the standard library has in bytecode, as those see signals."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.files = array("i")

    def receive(self) -> tuple[bytes, int]:
        """The data, and the flags of `recvmsg`."""
        data, passed, flags, _ = self.connection.recvmsg(limits.GREETING, _ROOM)
        for level, kind, numbers in passed:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                self.files.frombytes(numbers)
        return data, flags

    def close_files(self) -> None:
        while self.files:
            os.close(self.files.pop())

    def abandon(self) -> None:
        socket.SocketType.close(self.connection)
        self.close_files()
