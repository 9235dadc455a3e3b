"""A mailbox. It keeps every message until the client has marked it received, so what a killed
client had only been shown is simply still here."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from rml import address, limits
from rml.formats import records
from rml.formats.batches import Batches
from rml.formats.notes import Notice
from rml.formats.records import FLEETING, KEEP, LARGE, TAKEN
from rml.formats.returns import Return
from rml.limits import BATCH_OVERHEAD, STALL
from rml.protocol.mailboxes import returns
from rml.protocol.mailboxes.arena import Piece, release
from rml.protocol.mailboxes.credit import Account
from rml.protocol.mailboxes.mail import Entry, Ledger, Origin, Parcel
from rml.protocol.mailboxes.sides import Reader, Sender
from rml.protocol.mailboxes.store import RETURNED, Store
from rml.protocol.mailboxes.streams import Streams
from rml.protocol.timers import Alarm

log = logging.getLogger(__name__)

_REAP_AFTER = 64 * limits.KIB  # of new mail, so that the same memory is used again
_COMPACTED_AT_ONCE = 16 * limits.MIB
_SHOWN_AT_ONCE = 2 * limits.MAIL_RING
_NEXT_TURN = 1e-6


class Mailbox:
    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self.keep = True
        self.reader: Reader | None = None
        self.streams: Streams | None = None
        self.senders: dict[Sender, None] = {}
        self.accounts: dict[int, Account] = {}
        self.landed = 0  # bytes of large messages, since its search last looked
        self.detachments = 0
        self.clearings = 0  # purges under way whose mail no client may see
        self._store, self._timers = store, store.timers
        # The reader's.
        self._shown = Ledger()
        self._waiting: deque[Entry | Callable[[], None]] = deque()
        self._emptied = 0  # entries that wait only to be passed over
        self._kept: dict[int, Entry] = {}  # received, and still being read where they lie
        self._held = 0  # the cost of all entries
        self._unreaped = 0  # of that, what has come since the marks were read
        self._count = 0  # of their messages, and of those taken by the present client
        self._stall_told = self._shows_soon = False
        self._streamed: dict[Parcel, Entry] = {}
        self._announced: dict[Parcel, float] = {}  # streams, since when

    def account(self, lane: int) -> Account:
        if lane not in self.accounts:
            self.accounts[lane] = Account(*self._store.room(lane), self)
            self.accounts[lane].attend(self.reader is not None)
        return self.accounts[lane]

    def attach(self, reader: Reader, keep: bool) -> None:
        self.reader, self.keep = reader, keep
        self.streams = Streams(reader, self._timers)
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
        self.detachments += 1
        shown = self._shown.entries()
        broken = self._rewind_streams({back.number: back for back in handed_back})
        if whole:
            shown = returns.weave(shown, self._take_back(whole))
        freed: dict[Account, int] = {}
        dropped = self._wait_again([*shown, *self._waiting], freed)
        for entry in self._kept.values():
            assert entry.parcel is not None
            for piece in entry.parcel.pieces:
                piece.forsake()
            dropped.append(entry)
        self._kept.clear()
        for account in list(self.accounts.values()):
            account.attend(False)
        self._release(freed)
        self._drop(dropped)
        for parcel in broken:
            if parcel.feed is not None:
                parcel.feed.discard(parcel, "its receiver went away in the middle of it")

    def _wait_again(
        self, items: list[Entry | Callable[[], None]], freed: dict[Account, int]
    ) -> list[Entry]:
        """Lines the mail up for the next client, and gives what is of no use to that."""
        self._shown, self._waiting, self._count, self._emptied = Ledger(), deque(), 0, 0
        dropped = []
        for item in items:
            if not isinstance(item, Entry):
                continue
            entry = item
            if entry.left and entry.origin.lane in FLEETING:
                entry.strike(0, entry.count)
                dropped.append(entry)
            elif entry.left:
                _add(freed, entry.origin.account, entry.renumber())
                self._waiting.append(entry)
                self._count += entry.left
        return dropped

    def _rewind_streams(self, handed_back: dict[int, Return]) -> list[Parcel]:
        """Gives those that cannot start again."""
        broken = []
        for parcel, entry in self._streamed.items():
            if entry.number >= 0 and parcel.asked:
                self._held -= entry.cost
                if not returns.rewind(entry, handed_back.get(entry.number), self.account(RETURNED)):
                    broken.append(parcel)
                self._held += entry.cost
        return broken

    def _take_back(self, whole: list[Return]) -> list[returns.Numbered]:
        feed = _HandedBack(self)
        made = (
            (back.number, returns.entry_for(back, feed, self.account(RETURNED))) for back in whole
        )
        kept = [(number, entry) for number, entry in made if entry is not None]
        for _, entry in kept:
            entry.came = self._timers.now
            self._held += entry.cost
            if entry.parcel is not None:
                self._streamed[entry.parcel] = entry
        self.dropped(len(whole) - len(kept), "had no room for what its client handed back")
        return kept

    def dropped(self, count: int, why: str) -> None:
        self._store.dropped(self.name, count, why)

    @property
    def holds_mail(self) -> bool:
        return self._count > self._shown.taken

    def serve(self) -> None:
        for account in list(self.accounts.values()):
            account.serve()

    def messages(self) -> int:
        self.reap()
        return self._count - self._shown.taken

    def held(self) -> int:
        return self._held

    def deliver(self, entry: Entry) -> None:
        entry.came = self._timers.now
        self._held += entry.cost
        self._unreaped += entry.cost
        self._count += entry.count
        if self._waiting or not self._show(entry):
            self._waiting.append(entry)
            if self.reader is not None:
                self.reader.set_more(True)

    def announce(self, entry: Entry, stream: Parcel) -> None:
        self._streamed[stream] = entry
        self.await_match(stream)
        self.deliver(entry)

    def await_match(self, stream: Parcel) -> None:
        stream.matched = False
        if stream.all_here:
            return
        if stream not in self._announced or self._stalled(self._announced[stream]):
            self._announced[stream] = self._timers.now
            Alarm(self._timers, partial(self._check_match, stream)).within(STALL)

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
        left = _SHOWN_AT_ONCE  # a client may read as fast as we write, and never fill the ring
        while self._waiting:
            if left <= 0:
                self._show_more_soon()
                break
            item = self._waiting[0]
            if isinstance(item, Entry):
                entry = item
                if entry.left and not self._show(entry):
                    break
                left -= entry.cost if entry.left else BATCH_OVERHEAD
                self._emptied -= not entry.left
                self._waiting.popleft()
            else:
                self._waiting.popleft()
                item()
        if self.reader is not None:
            self.reader.set_more(len(self._waiting) > 0)

    def _show_more_soon(self) -> None:
        def show_more() -> None:
            self._shows_soon = False
            self.show_waiting()

        if not self._shows_soon:
            self._shows_soon = True
            Alarm(self._timers, show_more).within(_NEXT_TURN)

    def _show(self, entry: Entry) -> bool:
        reader, origin, parcel = self.reader, entry.origin, entry.parcel
        if reader is None or self.clearings:
            return False
        channel, data = origin.channel, entry.data
        if parcel is not None:
            if parcel.feed is None:
                pieces = reader.arena.adopt(parcel.pieces)
                if pieces is None:
                    return False
                parcel.pieces = pieces
            extents = parcel.extents() if parcel.feed is None else []
            data = Batches.describe(parcel.tag, parcel.size, extents, parcel.missed)
            channel, parcel.number = channel | LARGE, self._shown.next_number
        if not reader.show(channel, self._shown.next_number, origin.label, data):
            return False
        self._shown.add(entry)
        return True

    def in_arena(self, size: int) -> Piece | None:
        self.reap()
        return None if self.reader is None else self.reader.arena.allocate(size)

    def allocate(self, size: int) -> Piece:
        piece = self.in_arena(size)
        return Piece.private(size) if piece is None else piece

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

    def reap_in_time(self) -> None:
        if self._unreaped >= _REAP_AFTER:
            self.reap()

    def reap(self) -> None:
        """Forgets what the client has received."""
        self._unreaped = 0
        if self.reader is None:
            return
        emptied: list[Entry] = []
        for kind, start, end in self.reader.marks(self._shown.next_number):
            if kind == TAKEN:
                self._shown.take(start, end, emptied)
            elif kind == KEEP:
                self._keep(start)
            elif start in self._kept:
                emptied.append(self._kept.pop(start))
        if emptied:
            self._forget(emptied)

    def _keep(self, number: int) -> None:
        entry = self._shown.find(number)
        if entry is not None and entry.parcel is not None and not entry.parcel.streamed:
            self._shown.take(number, number + 1, [])
            self._kept[number] = entry

    def strike(self, start: int, end: int) -> None:
        emptied: list[Entry] = []
        self._shown.take(start, end, emptied)
        self._forget(emptied)

    def _forget(self, received: list[Entry]) -> None:
        if self._streamed and self.streams is not None:
            for entry in received:
                if entry.parcel is not None and entry.parcel.feed is not None:
                    del self._streamed[entry.parcel]
                    self.streams.taken(entry.parcel)
        self._drop(received)

    def _release(self, freed: dict[Account, int]) -> None:
        """Releasing may reap, so all the amounts are known before any credit moves."""
        for account, amount in freed.items():
            self._held -= amount
            account.release(amount)

    def _drop(self, entries: list[Entry]) -> None:
        freed: dict[Account, int] = {}
        fed, account, cost = [], None, 0
        for entry in entries:
            if entry.origin.account is not account and account is not None:
                _add(freed, account, cost)
                cost = 0
            account, cost = entry.origin.account, cost + entry.cost
            entry.data, parcel = b"", entry.parcel
            if parcel is not None:
                parcel.release()
                if parcel.streamed:
                    self._announced.pop(parcel, None)
                    self._streamed.pop(parcel, None)
                    fed.append(parcel)
        if account is not None:
            _add(freed, account, cost)
        self._release(freed)
        for parcel in fed:
            if parcel.feed is not None:
                parcel.feed.discard(parcel, "it was dropped from the mailbox")

    def compact(self) -> bool:
        freed: dict[Account, int] = {}
        copied = 0
        while self._shown.partial and copied < _COMPACTED_AT_ONCE:
            entry = self._shown.partial.popitem()[0]
            copied += entry.cost
            _add(freed, entry.origin.account, entry.compact())
        self._release(freed)
        return copied > 0

    # Taking mail out again.

    def entries(self) -> list[Entry]:
        return self._shown.entries() + [each for each in self._waiting if isinstance(each, Entry)]

    def untaken_calls(self) -> dict[str, list[int]]:
        """The tags of those that the client has surely not seen, by their callers."""
        self.reap()
        sure = self.reader is None or self.reader.has_marked_all()
        untaken: dict[str, list[int]] = {}
        for entry in self.entries() if records.CALL in self.accounts else ():
            if entry.origin.lane == records.CALL and (sure or entry.number < 0):
                tags = untaken.setdefault(entry.origin.address, [])
                tags += [message[0] for message in entry.messages()]
        return untaken

    def drop_calls(self, origin: Origin) -> None:
        """Their caller waits for them no more."""
        self._remove([entry for entry in self.entries() if entry.origin is origin], None)

    def purge(self, entries: list[Entry], tag: int | None, source: address.Pattern) -> int:
        """Of some of its `entries`. Gives the number of messages."""
        wanted: dict[Origin, bool] = {}
        doomed = []
        for entry in entries:
            origin = entry.origin
            if origin not in wanted:
                is_mail = origin.lane not in FLEETING
                wanted[origin] = is_mail and address.matches(source, origin.address)
            if wanted[origin] and entry.matching(tag):
                doomed.append(entry)
        return self._remove(doomed, tag)

    def withdraw_stream(self, parcel: Parcel) -> int:
        if self.streams is not None:
            self.streams.forget(parcel)
        release(parcel.ahead)
        return self._remove([self._streamed[parcel]] if parcel in self._streamed else [], None)

    def _remove(self, entries: list[Entry], tag: int | None) -> int:
        self.reap()
        reader = self.reader
        shown = [entry for entry in entries if entry.left and entry.number >= 0]
        if shown and reader is not None:
            reader.begin_withdrawal()
            self.reap()  # what it has decided to keep without knowing of that
        before, runs = self._count - self._shown.taken, []
        freed: dict[Account, int] = {}
        dropped: list[Entry] = []
        for entry in entries:
            if entry.number >= 0:
                for start, end in entry.matching(tag):
                    runs.append((entry.number + start, entry.number + end))
            elif entry.left:
                self._shrink(entry, tag, freed, dropped)
        if shown and reader is not None:
            reader.notify(Notice.WITHDRAWN, runs)
        for start, end in runs:
            self._shown.take(start, end, dropped)
        removed = before - (self._count - self._shown.taken)
        if self._emptied * 2 > len(self._waiting):
            self._waiting = deque([each for each in self._waiting if not _is_emptied(each)])
            self._emptied = 0
        self._release(freed)
        self._drop(dropped)
        self.show_waiting()
        return removed

    def _shrink(
        self, entry: Entry, tag: int | None, freed: dict[Account, int], dropped: list[Entry]
    ) -> None:
        for start, end in entry.matching(tag):
            self._count -= end - start
            entry.strike(start, end)
        if entry.left:
            _add(freed, entry.origin.account, entry.renumber())
        else:
            self._emptied += 1
            dropped.append(entry)

    # What the accounts ask.

    def hungry(self, account: Account) -> bool:
        """Whether its client can go on only if this account takes mail. Notes come as mail.

        A client that waits to send may be swapping messages with one that does the same."""
        if self.reader is None:
            return False
        for lane in FLEETING:
            if account is self.accounts.get(lane):
                return self.reader.waits_for(lane)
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
        return since is not None and self._timers.now - since >= STALL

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


def _add(freed: dict[Account, int], account: Account, amount: int) -> None:
    freed[account] = freed.get(account, 0) + amount


def _is_emptied(item: object) -> bool:
    return isinstance(item, Entry) and not item.left
