"""The TCP sockets behind an endpoint. libfabric does not show them, but its epoll sets do."""

import fcntl
import os
import socket
import struct
import termios
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rml import limits

Place = tuple[str, int]
Found = tuple[int, int, int]  # a descriptor, its inode, and the port from which it was dialled

_COUNT = struct.Struct("i")
TCP_NOTSENT_LOWAT = 25  # a Python that was built on an old system lacks the name
_LONGEST_CONTROL = 16  # bytes of its name


def behind(wait_fd: int) -> Iterator[tuple[int, socket.socket]]:
    """Each is only lent, and comes with the provider's descriptor."""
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


def _towards(wait_fd: int, own: Place, peer: Place) -> Iterator[socket.socket]:
    """A connection that we have accepted may be that of any endpoint on the peer's host."""
    for _, lent in behind(wait_fd):
        with suppress(OSError):  # it is not connected
            there = plain(lent.getpeername())
            if there == peer or (there[0] == peer[0] and plain(lent.getsockname()) == own):
                yield lent


def all_acknowledged(wait_fd: int, own: Place, peer: Place) -> bool:
    """Whether the peer's kernel has all that was written for it."""
    unacknowledged = [
        _COUNT.unpack(fcntl.ioctl(lent, termios.TIOCOUTQ, bytes(_COUNT.size)))[0]
        for lent in _towards(wait_fd, own, peer)
    ]
    return bool(unacknowledged) and not any(unacknowledged)


def congestion_control(lent: socket.socket) -> str:
    name = lent.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, _LONGEST_CONTROL)
    return name.rstrip(b"\0").decode()


def prepare_for_bulk(wait_fd: int, own: Place, peer: Place, one_way: bool) -> bool:
    """Limits what waits unsent, but not what is in flight. True if the way there is paced.

    Megabytes that wait in the kernel leave the cache, which costs a quarter of the speed. BBR paces
    a backlog, so each waiting segment also takes a timer, which costs a third. But a sender
    that has as much to receive is faster if the kernel takes each message at once."""
    any_paced = False
    for lent in _towards(wait_fd, own, peer):
        paced = one_way and congestion_control(lent).startswith("bbr")
        unsent = limits.CHANNEL_PACED_UNSENT if paced else limits.CHANNEL_UNSENT
        lent.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, unsent)
        any_paced |= paced
    return any_paced


class Directory:
    """Remembers the sockets by their far ends, as each search opens all of them."""

    def __init__(self) -> None:
        self._known: dict[Place, Found] = {}

    def find(self, wait_fd: int, own: Place, peer: Place, port: int) -> Found | None:
        there = peer[0], port or peer[1]
        with suppress(KeyError, OSError):
            fd, inode, _ = self._known[there]
            if os.fstat(fd).st_ino == inode:
                return self._known[there]
        self._known = {}
        for fd, lent in behind(wait_fd):
            with suppress(OSError):  # it is not connected
                here, far = plain(lent.getsockname()), plain(lent.getpeername())
                self._known[far] = fd, os.fstat(fd).st_ino, (far if here == own else here)[1]
        return self._known.get(there)


def plain(address: Place) -> Place:
    """Without IPv6's scope."""
    return address[0].partition("%")[0], address[1]
