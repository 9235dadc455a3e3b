"""The items in a mailbox, and the record of which of them its client has received."""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import compress
from typing import Protocol

from rml import limits
from rml.formats import records
from rml.protocol.mailboxes.arena import Piece, release
from rml.protocol.mailboxes.credit import Account

_NOTHING = memoryview(b"")


class Origin:
    """What all the mail of one flow has in common."""

    __slots__ = ("account", "address", "channel", "label", "lane")

    def __init__(self, address: str, lane: int, account: Account) -> None:
        self.address = address
        self.lane = lane
        self.account = account
        self.channel, self.label = records.label(address, lane)


class Feed(Protocol):
    """The flow behind a message that is too large to wait in the mailbox."""

    def allow(self, parcel: "Parcel", size: int) -> None: ...
    def consumed(self, parcel: "Parcel") -> None: ...
    def discard(self, parcel: "Parcel", reason: str) -> None: ...


class Parcel:
    """A large message. With a `feed` it is a stream, and its pieces pass through."""

    def __init__(self, tag: int, size: int, feed: Feed | None = None) -> None:
        self.tag = tag
        self.size = size
        self.missed = 0
        self.feed = feed  # until its client is done with it
        self.streamed = feed is not None
        self.matched = False  # by a receive, if it is a stream
        self.pieces: list[Piece] = []
        self.number: int | None = None  # under which a stream's client knows it
        self.asked = self.forwarded = self.consumed = 0  # bytes of a stream
        self.saved = _NOTHING  # its first bytes, as an earlier client has handed them back
        if feed is not None:
            self.ahead: deque[Piece] = deque()  # not forwarded yet

    @property
    def all_here(self) -> bool:
        """It is a stream that a client has handed back whole, so no sender waits behind it."""
        return len(self.saved) >= self.size

    def release(self) -> None:
        release(self.pieces)
        if self.streamed:
            release(self.ahead)


class Entry:
    """A batch of small messages, or one parcel."""

    __slots__ = ("cost", "count", "data", "gone", "offsets", "origin", "parcel")

    def __init__(
        self, origin: Origin, count: int, data: bytes, cost: int, parcel: Parcel | None = None
    ) -> None:
        self.origin = origin
        self.count = count
        self.data = data
        self.cost = cost
        self.parcel = parcel
        self.gone: bytearray | None = None  # a flag a message, once some have been taken
        self.offsets: Sequence[int] | None = None  # of the messages in `data`, once compacted

    @property
    def left(self) -> int:
        return self.count if self.gone is None else self.gone.count(0)

    def follow_gap(self, missed: int) -> None:
        """Its first message tells of so many that were lost before it."""
        missed = min(missed, 2**32 - 1)
        self.origin = copy(self.origin)
        self.origin.channel |= records.AFTER_GAP
        if self.parcel is None:
            self.data = records.after_gap(self.data, missed)
        else:
            self.parcel.missed = missed

    def strike(self, start: int, end: int) -> bool:
        """Marks messages as gone. True once all are."""
        if end - start == self.count:
            return True
        if self.gone is None:
            self.gone = bytearray(self.count)
        self.gone[start:end] = b"\1" * (end - start)
        return 0 not in self.gone

    def matching(self, tag: int | None) -> list[int]:
        """The offsets of the messages with `tag` that are still here."""
        offsets: Iterable[int] = self.offsets or range(self.count)
        if tag is not None:
            tags = [self.parcel.tag] if self.parcel else records.tags(self.data)
            offsets = compress(offsets, (found == tag for found in tags))
        return [offset for offset in offsets if not (self.gone and self.gone[offset])]

    def compact(self) -> int:
        """Drops the bytes of the messages that are gone, and returns the credit that frees."""
        gone = self.gone
        if gone is None:
            return 0
        offsets = self.offsets or range(self.count)
        self.data = records.select(self.data, (not gone[offset] for offset in offsets))
        self.offsets = array("H", (offset for offset in offsets if not gone[offset]))
        freed = max(self.cost - len(self.data) - limits.BATCH_OVERHEAD - self.count, 0)
        self.cost -= freed
        return freed

    def renumber(self) -> int:
        """As `compact`, for an entry that no client knows by number."""
        freed = self.compact()
        self.count, self.gone, self.offsets = self.left, None, None
        return freed


class Ledger:
    """Entries that the client has been shown, by the number of their first message."""

    def __init__(self) -> None:
        self.next_number = 0
        self.taken = 0  # messages
        self.numbers: list[int] = []
        self.entries: list[Entry | None] = []
        self.partial: dict[Entry, None] = {}  # these would shrink if compacted
        self._dead = 0

    def __bool__(self) -> bool:
        return len(self.entries) > self._dead

    def __iter__(self) -> Iterator[tuple[int, Entry]]:
        return ((n, entry) for n, entry in zip(self.numbers, self.entries, strict=True) if entry)

    def add(self, entry: Entry) -> None:
        self.numbers.append(self.next_number)
        self.entries.append(entry)
        self.next_number += entry.count

    def find(self, number: int) -> Entry | None:
        index = bisect_right(self.numbers, number) - 1
        return self.entries[index] if index >= 0 and self.numbers[index] == number else None

    def take(self, start: int, end: int) -> list[Entry]:
        """Strikes a run of messages, and returns the entries that it emptied."""
        numbers, entries = self.numbers, self.entries
        emptied = []
        for index in range(
            max(bisect_right(numbers, start) - 1, 0), bisect_right(numbers, end - 1)
        ):
            entry, first = entries[index], numbers[index]
            if entry is None or first + entry.count <= start:
                continue
            self.taken += entry.left
            whole = start <= first and first + entry.count <= end
            if whole or entry.strike(max(start - first, 0), min(end - first, entry.count)):
                entries[index] = None
                emptied.append(entry)
                if entry.gone is not None:
                    self.partial.pop(entry, None)
            else:
                self.taken -= entry.left
                self.partial[entry] = None
        self._dead += len(emptied)
        if self._dead * 2 > len(entries):
            living = list(self) if self else []
            self.numbers = [number for number, _ in living]
            self.entries = [entry for _, entry in living]
            self._dead = 0
        return emptied
