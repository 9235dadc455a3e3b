"""The shared memory between one client and its daemon. Pages that nobody touches cost nothing."""

import fcntl
import os
from collections.abc import Iterable
from itertools import accumulate

from rml import limits
from rml.formats import tallies
from rml.formats.extents import whole_pages
from rml.formats.words import Words
from rml.ipc import _native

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
# Words that the daemon writes, a cache line further on.
MORE = 8  # mail waits that the ring has no room for
STALLED = 9  # senders wait for room, so the daemon wants to hear of what was taken
WITHDRAWALS = 10  # how often it has taken back mail that it had shown
STOPPING = 11  # it is about to read the outbound ring for the last time
PINNED = 12  # a card may still know the staging area's pages, so the client must not replace them

_RINGS = (limits.OUTBOUND_RING, limits.MAIL_RING, limits.NOTICE_RING, limits.TAKEN_RING)
_RING_STARTS = list(accumulate((_CURSORS + size for size in _RINGS), initial=4 * _BELL))
_TALLY = 8 * tallies.WORDS
STAGING_START = whole_pages(_RING_STARTS[-1] + limits.GROUPS * _TALLY)
ARENA_START = STAGING_START + limits.STAGING_AREA


def size_for(mailbox_limit: int) -> int:
    streams = limits.STREAMS * limits.STREAM_WINDOW
    # Calls have a mailbox's worth. An answer, like an awaited message, only passes through.
    most = limits.overdrawn(mailbox_limit) + mailbox_limit
    return ARENA_START + whole_pages(most) + limits.GROUP_LANE + 2 * streams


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


class Segment:
    def __init__(self, mapping: _native.Mapping, socket_fd: int, *, daemon: bool) -> None:
        memory = view_of(mapping)
        self.mapping = mapping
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
        self._tallies = memory[_RING_STARTS[-1] : STAGING_START]
        self.staging = memory[STAGING_START:ARENA_START]
        self.arena = memory[ARENA_START:]

    def tally(self, slot: int) -> Words:
        if slot >= limits.GROUPS:
            raise ValueError("there is no such tally")
        return Words(self._tallies[slot * _TALLY : (slot + 1) * _TALLY])

    def discard_rings(self) -> None:
        """Once the other side has hung up. Mail may keep the rest of the segment alive."""
        self.mapping.discard(0, STAGING_START)

    def detach(self, kept: Iterable[tuple[int, int]]) -> None:
        """Lets go of the shared pages, but for the arena's at these offsets and of these sizes."""
        start = 0
        for offset, size in [*sorted(kept), (len(self.arena), 0)]:
            if start < ARENA_START + offset:
                self.mapping.detach(start, ARENA_START + offset - start)
            start = ARENA_START + offset + whole_pages(size)

    def forget_socket(self) -> None:
        """Must come before the socket is closed, as its number will be used again."""
        self.own_bell.fd = self.peer_bell.fd = -1
