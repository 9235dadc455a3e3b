"""The TCP sockets behind an endpoint. libfabric does not show them, but its epoll sets do."""

import fcntl
import os
import socket
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

Place = tuple[str, int]

_COUNT = struct.Struct("i")
_TCP_NOTSENT_LOWAT = 25  # a Python that was built on an old system lacks the name


def behind(wait_fd: int) -> Iterator[tuple[int, socket.socket]]:
    """Each is only lent."""
    for fd in _members(wait_fd):
        if os.readlink(f"/proc/self/fd/{fd}").startswith("socket:"):
            with socket.socket(fileno=os.dup(fd)) as lent:
                if lent.proto == socket.IPPROTO_TCP:
                    yield fd, lent


def _members(epoll: int) -> set[int]:
    lines = Path(f"/proc/self/fdinfo/{epoll}").read_text().splitlines()
    members = {int(line.split()[1]) for line in lines if line.startswith("tfd:")}
    return members.union(*map(_members, members))


def hang_up(wait_fd: int) -> None:
    for _, lent in behind(wait_fd):
        with suppress(OSError):  # it is not connected
            lent.shutdown(socket.SHUT_RDWR)


def _towards(wait_fd: int, own: Place, peer: Place) -> Iterator[tuple[int, socket.socket]]:
    """A connection that we have accepted may be that of any endpoint on the peer's host."""
    for fd, lent in behind(wait_fd):
        with suppress(OSError):  # it is not connected
            there = plain(lent.getpeername())
            if there == peer or (there[0] == peer[0] and plain(lent.getsockname()) == own):
                yield fd, lent


def candidates(wait_fd: int, own: Place, peer: Place) -> list[tuple[int, int]]:
    """The descriptor and the inode of each that may lead to the peer."""
    return [(fd, os.fstat(fd).st_ino) for fd, _ in _towards(wait_fd, own, peer)]


def all_acknowledged(wait_fd: int, own: Place, peer: Place) -> bool:
    """Whether the peer's kernel has all that was written for it."""
    unacknowledged = [
        _COUNT.unpack(fcntl.ioctl(lent, termios.TIOCOUTQ, bytes(_COUNT.size)))[0]
        for _, lent in _towards(wait_fd, own, peer)
    ]
    return bool(unacknowledged) and not any(unacknowledged)


def limit_unsent(wait_fd: int, own: Place, peer: Place, size: int) -> None:
    """What is in flight is not limited, so a long path stays full."""
    for _, lent in _towards(wait_fd, own, peer):
        lent.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, size)


def plain(address: Place) -> Place:
    """Without IPv6's scope."""
    return address[0].partition("%")[0], address[1]
