"""A mailbox. It keeps every message until the client has marked it received, so what a killed
client had only been shown is simply still here."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from rml import address, limits
from rml.formats import records
from rml.formats.returns import Return
from rml.protocol.mailboxes import returns
from rml.protocol.mailboxes.arena import Piece, release
from rml.protocol.mailboxes.credit import Account
from rml.protocol.mailboxes.mail import Entry, Ledger, Parcel
from rml.protocol.mailboxes.sides import Reader, Sender
from rml.protocol.mailboxes.store import RETURNED, Store
from rml.protocol.mailboxes.streams import Streams
from rml.protocol.timers import Alarm

log = logging.getLogger(__name__)


class Mailbox:
    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self.keep = True
        self.reader: Reader | None = None
        self.streams: Streams | None = None
        self.senders: dict[Sender, None] = {}
        self.accounts: dict[int, Account] = {}
        self._store = store
        self._shown = Ledger()
        self._waiting: deque[Entry | Callable[[], None]] = deque()
        self._held = 0  # the cost of all entries
        self._count = 0  # of their messages, and of those taken by the present client
        self._stall_told = False
        self._announced: dict[Parcel, float] = {}  # streams, since when

    def account(self, lane: int) -> Account:
        if lane not in self.accounts:
            self.accounts[lane] = Account(*self._store.room(lane), self)
            self.accounts[lane].attend(self.reader is not None)
        return self.accounts[lane]

    def attach(self, reader: Reader, keep: bool) -> None:
        self.reader, self.keep = reader, keep
        self.streams = Streams(reader, self._store.timers)
        for account in list(self.accounts.values()):
            account.attend(True)
        self.show_waiting()

    def detach(self, handed_back: Sequence[Return]) -> None:
        self.reap()
        whole = [back for back in handed_back if back.whole]
        for back in whole:  # its mark may not have fitted into the ring
            self.strike(back.number, back.number + 1)
        assert self.streams is not None
        self.streams.abandon()
        self.streams = self.reader = None
        broken = self._rewind_streams({back.number: back for back in handed_back})
        waiting = (entry for entry in self._waiting if isinstance(entry, Entry))
        entries = [*returns.weave(self._shown, self._take_back(whole)), *waiting]
        dropped = [entry for entry in entries if entry.origin.lane == records.GROUP]
        entries = [entry for entry in entries if entry.origin.lane != records.GROUP]
        self._shown, self._waiting = Ledger(), deque(entries)
        self._count = sum(entry.left for entry in entries)
        for account in list(self.accounts.values()):
            account.attend(False)
        self._release((entry.origin.account, entry.renumber()) for entry in entries)
        self._drop(dropped)
        for parcel in broken:
            if parcel.feed is not None:
                parcel.feed.discard(parcel, "its receiver went away in the middle of it")

    def _rewind_streams(self, handed_back: dict[int, Return]) -> list[Parcel]:
        """Gives those that cannot start again."""
        broken = []
        for number, entry in self._shown:
            if entry.parcel is not None and entry.parcel.asked:
                self._held -= entry.cost
                if not returns.rewind(entry, handed_back.get(number), self.account(RETURNED)):
                    broken.append(entry.parcel)
                self._held += entry.cost
        return broken

    def _take_back(self, whole: list[Return]) -> list[returns.Numbered]:
        feed = _HandedBack(self)
        made = (
            (back.number, returns.entry_for(back, feed, self.account(RETURNED))) for back in whole
        )
        kept = [(number, entry) for number, entry in made if entry is not None]
        self._held += sum(entry.cost for _, entry in kept)
        self.dropped(len(whole) - len(kept), "had no room for what its client handed back")
        return kept

    def dropped(self, count: int, why: str) -> None:
        self._store.dropped(self.name, count, why)

    @property
    def holds_mail(self) -> bool:
        return bool(self._waiting or self._shown)

    @property
    def shown(self) -> int:
        """How many messages the present client has been shown."""
        return self._shown.next_number

    def serve(self) -> None:
        for account in list(self.accounts.values()):
            account.serve()

    def messages(self) -> int:
        self.reap()
        return self._count - self._shown.taken

    def held(self) -> int:
        return self._held

    def deliver(self, entry: Entry) -> None:
        self._held += entry.cost
        self._count += entry.count
        if self._waiting or not self._show(entry):
            self._waiting.append(entry)
            if self.reader is not None:
                self.reader.set_more(True)

    def announce(self, entry: Entry, stream: Parcel) -> None:
        self.await_match(stream)
        self.deliver(entry)

    def await_match(self, stream: Parcel) -> None:
        stream.matched = False
        if stream.all_here:
            return
        if stream not in self._announced or self._stalled(self._announced[stream]):
            self._announced[stream] = self._store.timers.now
            Alarm(self._store.timers, partial(self._check_match, stream)).within(limits.STALL)

    def unmatched(self, stream: Parcel) -> bool:
        return stream in self._announced and not stream.matched

    def _check_match(self, stream: Parcel) -> None:
        if self.unmatched(stream):
            log.warning(
                "mailbox %s is stalled: no receive matches a message of %d MiB with tag %d, which "
                "is larger than the mailbox, and its sender's later mail waits behind it",
                *(self.name, stream.size // limits.MIB, stream.tag),
            )

    def after_mail(self, action: Callable[[], None]) -> None:
        """Runs `action` once the client has been shown all that is here now."""
        if self._waiting:
            self._waiting.append(action)
        else:
            action()

    def show_waiting(self) -> None:
        waiting = self._waiting
        while waiting and self.reader is not None:
            item = waiting[0]
            if isinstance(item, Entry) and not self._show(item):
                break
            waiting.popleft()
            if not isinstance(item, Entry):
                item()
        if self.reader is not None:
            self.reader.set_more(bool(waiting))

    def _show(self, entry: Entry) -> bool:
        reader, origin, shown = self.reader, entry.origin, self._shown
        if reader is None:
            return False
        if entry.parcel is None:
            if not reader.show(origin.channel, shown.next_number, origin.label, entry.data):
                return False
        elif not self._show_parcel(reader, entry, entry.parcel):
            return False
        shown.add(entry)
        return True

    def _show_parcel(self, reader: Reader, entry: Entry, parcel: Parcel) -> bool:
        extents: list[int] = []
        if parcel.feed is None:
            pieces = reader.arena.adopt(parcel.pieces)
            if pieces is None:
                return False
            parcel.pieces = pieces
            extents = [each for piece in pieces for each in (piece.offset, len(piece.view))]
        record = records.encode(parcel.tag, records.describe(parcel.size, extents), parcel.missed)
        parcel.number, origin = self._shown.next_number, entry.origin
        return reader.show(origin.channel | records.LARGE, parcel.number, origin.label, record)

    def allocate(self, size: int) -> Piece:
        self.reap()
        return (self.reader and self.reader.arena.allocate(size)) or Piece.private(size)

    def stream(self, number: int) -> Parcel | None:
        """One that the client has been shown, and is not done with."""
        entry = self._shown.find(number)
        return entry.parcel if entry and entry.parcel and entry.parcel.feed else None

    def accept(self, number: int) -> None:
        if self.streams and (stream := self.stream(number)):
            self.streams.accept(stream)

    def consumed(self, number: int) -> None:
        if self.streams and (stream := self.stream(number)) and self.streams.consumed(stream):
            self.strike(number, number + 1)

    def reap(self) -> None:
        """Forgets what the client has received."""
        if self.reader is not None:
            for start, end in self.reader.taken():
                self.strike(start, end)

    def strike(self, start: int, end: int) -> None:
        entries = self._shown.take(start, end)
        for entry in entries:
            if entry.parcel is not None and entry.parcel.feed and self.streams:
                self.streams.taken(entry.parcel)
        self._drop(entries)

    def _release(self, amounts: Iterable[tuple[Account, int]]) -> None:
        """Releasing may reap, so all the amounts are known before any credit moves."""
        freed: dict[Account, int] = {}
        for account, amount in amounts:
            freed[account] = freed.get(account, 0) + amount
        for account, amount in freed.items():
            self._held -= amount
            account.release(amount)

    def _drop(self, entries: list[Entry]) -> None:
        parcels = [entry.parcel for entry in entries if entry.parcel is not None]
        for parcel in parcels:
            parcel.release()
            self._announced.pop(parcel, None)
        self._release([(entry.origin.account, entry.cost) for entry in entries])
        for parcel in parcels:
            if parcel.feed is not None:
                parcel.feed.discard(parcel, "it was dropped from the mailbox")

    def compact(self) -> bool:
        partial, self._shown.partial = self._shown.partial, {}
        self._release((entry.origin.account, entry.compact()) for entry in partial)
        return bool(partial)

    def purge(self, tag: int | None, source: address.Pattern) -> int:
        def doomed(entry: Entry) -> list[int]:
            origin = entry.origin
            wanted = origin.lane != records.GROUP and address.matches(source, origin.address)
            return entry.matching(tag) if wanted else []

        return self._remove(doomed)

    def withdraw_stream(self, parcel: Parcel) -> int:
        if self.streams is not None:
            self.streams.forget(parcel)
        release(parcel.ahead)
        return self._remove(lambda entry: [0] if entry.parcel is parcel else [])

    def _remove(self, doomed: Callable[[Entry], list[int]]) -> int:
        self.reap()
        runs = _runs(first + offset for first, entry in self._shown for offset in doomed(entry))
        if runs and self.reader is not None:
            self.reader.withdraw(runs)
        dropped = [entry for run in runs for entry in self._shown.take(*run)]
        removed = sum(end - start for start, end in runs)
        waiting, self._waiting = self._waiting, deque()
        shrunk = []
        for item in waiting:
            offsets = doomed(item) if isinstance(item, Entry) else []
            removed += len(offsets)
            self._count -= len(offsets)
            if isinstance(item, Entry) and offsets:
                if len(offsets) == item.count:
                    dropped.append(item)
                    continue
                for start, end in _runs(offsets):
                    item.strike(start, end)
                shrunk.append((item.origin.account, item.renumber()))
            self._waiting.append(item)
        self._release(shrunk)
        self._drop(dropped)
        self.show_waiting()
        return removed

    # What the accounts ask.

    def hungry(self, account: Account) -> bool:
        """Whether its client can go on only if this account takes mail. Notes come as mail.

        A client that waits to send may be swapping messages with one that does the same."""
        if self.reader is None:
            return False
        if account is self.accounts.get(records.GROUP):
            return self.reader.waits_for(records.GROUP)
        return self.reader.waits_for(records.MAIL) or self.reader.waits_to_send()

    @property
    def waiting_senders(self) -> int:
        unmatched = sum(not stream.matched for stream in self._announced)
        return unmatched + sum(account.waiting for account in self.accounts.values())

    @property
    def stalled(self) -> bool:
        waits = [since for stream, since in self._announced.items() if not stream.matched]
        return any(map(self._stalled, [*waits, *(a.stalled_since for a in self.accounts.values())]))

    def _stalled(self, since: float | None) -> bool:
        return since is not None and self._store.timers.now - since >= limits.STALL

    def wanted(self, account: Account) -> None:
        self._stall_told = False
        if self.reader is not None:
            self.reader.set_stalled(any(each.waiting for each in self.accounts.values()))

    def reviewed(self, account: Account) -> None:
        if self._stalled(account.stalled_since) and not self._stall_told:
            self._stall_told = True
            log.warning(
                "mailbox %s is stalled: %d senders wait for room, it holds %d of %d MiB, and %s",
                *(self.name, account.waiting, account.used // limits.MIB),
                account.limit // limits.MIB,
                "its client receives none of that" if self.reader else "it has no client",
            )


class _HandedBack:
    """The feed of the streams whose bytes are all here."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def allow(self, parcel: Parcel, size: int) -> None:
        """Its pieces are all ahead from the start."""

    def consumed(self, parcel: Parcel) -> None:
        """No mail waits behind it."""

    def discard(self, parcel: Parcel, reason: str) -> None:
        self._mailbox.dropped(self._mailbox.withdraw_stream(parcel), f"lost one, as {reason}")


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number:
            runs[-1] = (runs[-1][0], number + 1)
        else:
            runs.append((number, number + 1))
    return runs
