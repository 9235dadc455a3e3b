"""The shared memory between one client and its daemon: the rings, the staging area and the arena.

Each has files of its own. Pages that nobody touches cost nothing.
"""

import errno
import fcntl
import mmap
import os
import resource
from collections.abc import Iterator, Sequence
from itertools import accumulate

from rml import limits
from rml.formats import tallies
from rml.formats.extents import whole_pages
from rml.formats.words import Words
from rml.ipc import _native, shortage
from rml.ipc.area import Area

_BELL = 128
_CURSORS = 256
_ADD_SEALS, _GET_SEALS, _SIZE_SEALS = 1033, 1034, 7  # the kernel's; not every Python names them

# Words that the client writes.
RUN = 0  # the latest messages taken: the first one's number << 16 | their count
HUNGRY = 1  # a bit for each lane in which its last receive found nothing
UNSENT = 2  # unfinished isends and iputs, and failures that no call has raised yet
ONLY_COPIES = 3  # messages that it has taken, and given to no caller yet
ABANDONS = 4  # transfers given up, counted before it says which: a request may have failed already
TAKE_BACKS = 5  # likewise, of sends from a region; and one more at its end, for all of them
OWED_MARKS = 6  # it has taken messages that the taken ring had no room to tell of
POLLS_ON = 7  # 0, or while it polls: twice its core + 1, and 1 more if it offers its daemon that
# Words that the daemon writes, a cache line further on.
MORE = 8  # mail waits that the ring has no room for
STALLED = 9  # senders wait for room, so the daemon wants to hear of what was taken
WITHDRAWALS = 10  # how often it has taken back mail that it had shown
STOPPING = 11  # it is about to read the outbound ring for the last time
PINNED = 12  # a card may still know the staging area's pages, so the client must not replace them

_RINGS = (limits.OUTBOUND_RING, limits.MAIL_RING, limits.NOTICE_RING, limits.TAKEN_RING)
_RING_STARTS = list(accumulate((_CURSORS + size for size in _RINGS), initial=4 * _BELL))
_TALLY = 8 * tallies.WORDS
RINGS_SIZE = _RING_STARTS[-1] + limits.GROUPS * _TALLY


def arena_for(mailbox_limit: int) -> int:
    streams = limits.STREAMS * limits.STREAM_WINDOW
    # Calls have a mailbox's worth. An answer, like an awaited message, only passes through.
    most = limits.overdrawn(mailbox_limit) + mailbox_limit
    return whole_pages(most) + limits.GROUP_LANE + 2 * streams


def file_sizes(arena: int) -> list[int]:
    """Of a segment's files. An area has several if this process may not make one so large."""
    most = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if most == resource.RLIM_INFINITY:
        return [RINGS_SIZE, limits.STAGING_AREA, arena]
    if most >= RINGS_SIZE:
        sizes = [RINGS_SIZE]
        for size in limits.STAGING_AREA, arena:
            each = min(size, most - most % mmap.PAGESIZE)
            sizes += [each] * _files_in(size, each)
        if len(sizes) <= limits.SEGMENT_FILES:
            return sizes
    raise shortage.of(errno.EFBIG)


def _files_in(size: int, each: int) -> int:
    return (size + each - 1) // each


def create(name: str, size: int) -> int:
    """A descriptor of memory whose size nobody can change, so that no access can fault."""
    fd = _native.memory_file(name)
    try:
        os.ftruncate(fd, size)
        fcntl.fcntl(fd, _ADD_SEALS, _SIZE_SEALS)
    except OSError:
        os.close(fd)
        raise
    return fd


def map_sealed(fd: int, size: int) -> _native.Mapping:
    if ~fcntl.fcntl(fd, _GET_SEALS) & _SIZE_SEALS or os.fstat(fd).st_size < size:
        raise ValueError("the shared memory is too small, or its size is not sealed")
    return _native.Mapping(fd, size)


def view_of(mapping: _native.Mapping) -> memoryview:
    return memoryview(mapping)


def _area(files: Iterator[int], size: int) -> Area:
    first = next(files)
    each = os.fstat(first).st_size
    own = [first, *[next(files) for _ in range(1, _files_in(size, each))]]
    return Area([map_sealed(fd, 1) for fd in own], each, size)


class Segment:
    def __init__(self, files: Sequence[int], arena: int, socket_fd: int, *, daemon: bool) -> None:
        """The descriptors stay the caller's, and may be closed at once."""
        rest = iter(files)
        self.rings = map_sealed(next(rest), RINGS_SIZE)
        self.staging, self.arena = _area(rest, limits.STAGING_AREA), _area(rest, arena)
        memory = view_of(self.rings)
        to_daemon = _native.Bell(memory[:_BELL], socket_fd)
        to_client = _native.Bell(memory[_BELL : 2 * _BELL], socket_fd)
        self.own_bell, self.peer_bell = (to_daemon, to_client) if daemon else (to_client, to_daemon)
        self.words = Words(memory[2 * _BELL : 4 * _BELL])
        outbound, mail, notices, taken = (
            memory[start : start + _CURSORS + size]
            for start, size in zip(_RING_STARTS, _RINGS, strict=False)
        )
        self.outbound = _native.Ring(outbound, self.peer_bell)
        self.mail = _native.Ring(mail, self.peer_bell)
        self.notices = _native.Ring(notices, self.peer_bell)
        self.taken = _native.Ring(taken)  # rings no bell: the daemon looks when it needs room
        self._tallies = memory[_RING_STARTS[-1] :]

    def tally(self, slot: int) -> Words:
        if slot >= limits.GROUPS:
            raise ValueError("there is no such tally")
        return Words(self._tallies[slot * _TALLY : (slot + 1) * _TALLY])

    def detach(self) -> None:
        """Lets go of the shared pages. Mail that a caller still reads keeps the arena mapped."""
        self.rings.detach()
        self.staging.close()
        self.arena.close()

    def forget_socket(self) -> None:
        """Must come before the socket is closed, as its number will be used again."""
        self.own_bell.fd = self.peer_bell.fd = -1
