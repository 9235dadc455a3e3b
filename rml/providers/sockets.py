"""The TCP sockets behind an endpoint. libfabric does not show them, but its epoll sets do."""

import fcntl
import os
import socket
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_COUNT = struct.Struct("i")


def behind(wait_fd: int) -> Iterator[socket.socket]:
    """Each is only lent."""
    for fd in _members(wait_fd):
        if os.readlink(f"/proc/self/fd/{fd}").startswith("socket:"):
            with socket.socket(fileno=os.dup(fd)) as lent:
                if lent.proto == socket.IPPROTO_TCP:
                    yield lent


def _members(epoll: int) -> set[int]:
    lines = Path(f"/proc/self/fdinfo/{epoll}").read_text().splitlines()
    members = {int(line.split()[1]) for line in lines if line.startswith("tfd:")}
    return members.union(*map(_members, members))


def hang_up(wait_fd: int) -> None:
    for lent in behind(wait_fd):
        with suppress(OSError):  # it is not connected
            lent.shutdown(socket.SHUT_RDWR)


def all_acknowledged(wait_fd: int, own: tuple[str, int], peer: tuple[str, int]) -> bool:
    """Whether the peer's kernel has all that was written for it.

    A connection that we have accepted may be that of any endpoint on the peer's host."""
    found = False
    for lent in behind(wait_fd):
        with suppress(OSError):
            there = plain(lent.getpeername())
            if there == peer or (there[0] == peer[0] and plain(lent.getsockname()) == own):
                if _COUNT.unpack(fcntl.ioctl(lent, termios.TIOCOUTQ, bytes(_COUNT.size)))[0]:
                    return False
                found = True
    return found


def plain(address: tuple[str, int]) -> tuple[str, int]:
    """Without IPv6's scope."""
    return address[0].partition("%")[0], address[1]
