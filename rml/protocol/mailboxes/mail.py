"""The items in a mailbox, and the record of which of them its client has received."""

from bisect import bisect_right
from collections import deque
from typing import Protocol

from rml.formats import batches, records
from rml.formats.batches import Remains
from rml.limits import BATCH_OVERHEAD
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.credit import Account

_WORTH_SWEEPING = 32  # entries
_NOTHING = memoryview(b"")


class Origin:
    """What all the mail of one flow has in common."""

    def __init__(self, address: str, lane: int, account: Account, group: int = 0) -> None:
        self.address = address
        self.lane, self.group = lane, group
        self.account = account
        self.channel, self.label = records.label(address, lane, group)

    def variant(self, account: Account, kind: int) -> "Origin":
        other = Origin(self.address, self.lane, account, self.group)
        other.channel, other.label = self.channel | kind, self.label
        return other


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
        while self.pieces:
            piece = self.pieces.pop()
            piece.release()
        while self.streamed and self.ahead:
            self.ahead.pop().release()

    def extents(self) -> list[int]:
        """The offset and the size of each stretch of the arena that it fills."""
        extents: list[int] = []
        end = -1
        for piece in self.pieces:
            if piece.offset == end:
                extents[-1] += piece.size
            else:
                extents += piece.offset, piece.size
            end = piece.offset + piece.size
        return extents


class Entry:
    """A batch of small messages, or one parcel."""

    def __init__(
        self, origin: Origin, count: int, data: bytes, cost: int, parcel: Parcel | None = None
    ) -> None:
        self.fill(origin, count, data, cost, parcel)

    def fill(
        self, origin: Origin, count: int, data: bytes, cost: int, parcel: Parcel | None
    ) -> None:
        """On a `__new__` one, this spares compiled code the passing of Python's arguments."""
        self.origin = origin
        self.count = self.left = count
        self.data = data
        self.cost = cost
        self.parcel = parcel
        self.came = 0.0  # into its mailbox
        self.number = -1  # of its first message, while it is shown
        self._remains: Remains | None = None  # once some have been taken

    def follow_gap(self, missed: int) -> None:
        """Its first message tells of so many that were lost before it."""
        missed = min(missed, 2**32 - 1)
        self.origin = self.origin.variant(self.origin.account, records.AFTER_GAP)
        if self.parcel is None:
            self.data = batches.after_gap(self.data, missed)
        else:
            self.parcel.missed = missed

    def strike(self, start: int, end: int) -> None:
        """Marks messages as gone."""
        if end - start == self.count:
            self.left = 0
        else:
            if self._remains is None:
                self._remains = Remains(self.count)
            self._remains.strike(start, end)
            self.left = self._remains.left

    def matching(self, tag: int | None) -> list[tuple[int, int]]:
        """The runs of messages with `tag` that are still here, by their places in the batch."""
        if not self.left:
            return []
        if self.parcel is not None:
            return [(0, 1)] if tag is None or tag == self.parcel.tag else []
        remains = Remains(self.count) if self._remains is None else self._remains
        return remains.runs(self.data, tag)

    def messages(self) -> list[tuple[int, int]]:
        """The tag and the size of each that is still here."""
        if not self.left:
            return []
        if self.parcel is not None:
            return [(self.parcel.tag, self.parcel.size)]
        return (Remains(self.count) if self._remains is None else self._remains).messages(self.data)

    def compact(self) -> int:
        """Drops the bytes of the messages that are gone, and returns the credit that frees."""
        if self._remains is None:
            return 0
        self.data = self._remains.compact(self.data)
        freed = max(self.cost - len(self.data) - BATCH_OVERHEAD - self.count, 0)
        self.cost -= freed
        return freed

    def renumber(self) -> int:
        """As `compact`, for an entry that no client knows by number."""
        freed = self.compact()
        self.count, self.number, self._remains = self.left, -1, None
        return freed


class Ledger:
    """Entries that the client has been shown, by the number of their first message."""

    def __init__(self) -> None:
        self.next_number = 0
        self.taken = 0  # messages
        self.partial: dict[Entry, None] = {}  # these would shrink if compacted
        self._numbers: list[int] = []
        self._entries: list[Entry | None] = []
        self._dead = 0
        self._recent = 0  # the index near which the next is expected

    def entries(self) -> list[Entry]:
        return [entry for entry in self._entries if entry is not None]

    def add(self, entry: Entry) -> None:
        entry.number = self.next_number
        self._numbers.append(self.next_number)
        self._entries.append(entry)
        self.next_number += entry.count

    def _index(self, number: int) -> int:
        """Of the last entry that begins no later, or -1."""
        for at in range(max(self._recent, 0), min(self._recent + 2, len(self._entries))):
            entry = self._entries[at]
            if entry is not None and entry.number <= number < entry.number + entry.count:
                return at
        self._recent = bisect_right(self._numbers, number) - 1
        return self._recent

    def find(self, number: int) -> Entry | None:
        index = self._index(number)
        return self._entries[index] if index >= 0 and self._numbers[index] == number else None

    def take(self, start: int, end: int, emptied: list[Entry]) -> None:
        """Strikes a run of messages, and adds the entries that it empties to `emptied`."""
        for at in range(max(self._index(start), 0), len(self._numbers)):
            first, entry = self._numbers[at], self._entries[at]
            if first >= end:
                break
            if entry is None or first + entry.count <= start:
                continue
            self.taken += entry.left
            entry.strike(max(start - first, 0), min(end - first, entry.count))
            self.taken -= entry.left
            if entry.left:
                self.partial[entry] = None
                continue
            self._entries[at], self._recent = None, at + 1
            self._dead += 1
            emptied.append(entry)
            if self.partial:
                self.partial.pop(entry, None)
        if self._dead * 2 > len(self._entries) > _WORTH_SWEEPING:
            living = self.entries()
            self._entries, self._dead = [*living], 0
            self._numbers = [entry.number for entry in living]
