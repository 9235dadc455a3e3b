"""Simulated clients. They talk to the real routes and mailboxes as sessions do, late and in
bursts, and check every byte and the order of all that they are shown."""

import enum
import mmap
import random
from collections import deque
from dataclasses import dataclass, field
from itertools import takewhile

from rml import limits
from rml.formats import records
from rml.formats.extents import whole_pages
from rml.protocol.flows.offers import Staged
from rml.protocol.flows.table import FlowKey
from rml.protocol.mailboxes.arena import Arena

Own = enum.Enum("Own", "FLUSHED MAIL")
LARGEST = 7 * limits.MIB
NOISE = memoryview(random.Random(0).randbytes(limits.MIB + 7) * 8)


@dataclass(eq=False)
class Letter:
    """Its tag is its place in the list of all letters, and decides its bytes."""

    tag: int
    size: int
    run: "Run"
    written: int = 0
    begun: bool = False
    fate: str | None = None  # taken, purged or cancelled

    @property
    def data(self):
        return NOISE[self.tag * 61 % limits.MIB :][: self.size]


@dataclass(eq=False)
class Run:
    """One route, from its opening until it fails or its client goes."""

    key: FlowKey
    source: object  # the hosts as they were at the opening
    target: object
    route: object = None
    limit: int = limits.OPENING_WINDOW
    stored: int = 0
    written: int = 0
    wanted: int = 0
    confirmed: int = 0
    failure: list | None = None
    queue: deque = field(default_factory=deque)
    sent: list = field(default_factory=list)
    staged: deque = field(default_factory=deque)


@dataclass
class Shown:
    letter: Letter
    data: bytes | None = None
    extents: list | None = None
    gathered: bytearray | None = None  # of a stream that has been accepted


class Client:
    def __init__(self, host, name, letters):
        self.host, self.name, self.world = host, name, host.world
        self.letters = letters
        self.runs = {}
        self.inbox = {}  # by number
        self.greedy = self.hungry = self.closed = False
        self.ring_room = 1 << 30  # batches until the mail ring is full
        self.memory = mmap.mmap(-1, host.world.bounds.mailbox + 256 * limits.MIB, mmap.MAP_PRIVATE)
        self.arena = Arena(memoryview(self.memory), self._discard)
        host.arenas.append(self.arena)
        self.mailbox = host.mailboxes.open(name)
        self._requests, self._notices, self._marks = deque(), deque(), []
        self._latest = {}
        self._more = False
        host.run(host.mailboxes.attach, self.mailbox, self, True)

    def hold(self):
        self.host.holds += 1

    def release(self):
        self.host.holds -= 1

    def waits_to_send(self):
        return any(run.route and run.route.waits for run in self.runs.values())

    def _discard(self, offset, size):
        self.memory.madvise(mmap.MADV_DONTNEED, offset, whole_pages(size))

    def _later(self, call, *arguments):
        self.world.after(self.world.random.expovariate(2000), call, *arguments)

    def tell(self, call, *arguments):
        if not self._requests:
            self._later(self.host.run, self._drain)
        self._requests.append((call, arguments))

    def _drain(self):
        while self._requests:
            call, arguments = self._requests.popleft()
            call(*arguments)

    def die(self):
        self.closed = True
        self.host.run(self._detach)

    def _detach(self):
        self._drain()
        for run in self.runs.values():
            run.route.close()
        self.host.node.office.detach(self.mailbox, ())
        self.arena.retire()

    # Sending.

    def send(self, node, name, size, providers=None):
        key = FlowKey(self.name, node, name, records.MAIL, providers)
        if key not in self.runs:
            self.runs[key] = Run(key, self.host, self.world.hosts[node])
            self.tell(self._open, self.runs[key])
        run = self.runs[key]
        letter = Letter(len(self.letters), size, run)
        self.letters.append(letter)
        run.queue.append(letter)
        self._write(run)
        return letter

    def _open(self, run):
        run.route = self.host.node.office.open_route(run.key, run, run.limit, self.notify)

    def _on_route(self, run, method, *arguments):
        self.tell(lambda: getattr(run.route, method)(*arguments))

    def _write(self, run):
        while run.queue:
            letter = run.queue[0]
            if letter.size <= limits.EAGER_LIMIT:
                batch, count = b"", 0
                while (letter := run.queue and run.queue[0]) and self._fits(run, letter, batch):
                    batch += records.encode(letter.tag, bytes(letter.data))
                    run.written += records.footprint(letter.size)
                    run.sent.append(run.queue.popleft())
                    count += 1
                if not count:
                    return self._want(run, records.footprint(letter.size))
                self._on_route(run, "send", count, batch)
            elif not self._write_pieces(run, letter):
                return None
        return None

    @staticmethod
    def _fits(run, letter, batch):
        size = records.footprint(letter.size)
        room = min(run.limit - run.written, limits.FRAME_PAYLOAD - len(batch))
        return letter.size <= limits.EAGER_LIMIT and size <= room

    def _want(self, run, size):
        if run.wanted != run.written + size:
            run.wanted = run.written + size
            self._on_route(run, "want", size)

    def _write_pieces(self, run, letter):
        while size := min(letter.size - letter.written, limits.PIECE):
            room = run.written + size <= run.limit
            flowing = room or run.limit >= run.stored + limits.ROUTE_WINDOW
            if not (letter.begun or (size == letter.size and flowing)):
                letter.begun = True
                self._on_route(run, "begin", letter.tag, letter.size)
            if not room:
                self._want(run, size)
                return False
            piece = bytearray(letter.data[letter.written :][:size])
            letter.written += size
            run.written += size
            run.staged.append((run.written, piece))
            call = ["piece"] if letter.begun else ["whole", letter.tag]
            self._on_route(run, *call, Staged(memoryview(piece), self))
        run.sent.append(run.queue.popleft())
        return True

    def cancel_send(self, run):
        letter = run.queue.popleft()
        letter.fate = letter.fate or "cancelled"
        if letter.begun:
            self._on_route(run, "abort")
        run.wanted = 0
        self._write(run)

    def flush(self, run):
        covered = len(run.sent)

        def check():
            assert run.failure or run.confirmed >= covered, "a flush returned too early"

        self._on_route(run, "when_stored", lambda: self.notify(Own.FLUSHED, check))

    def _on_flushed(self, check):
        check()

    def _on_window(self, run, limit, stored, count, tight):
        run.limit, run.stored, run.confirmed = limit, max(stored, 0), count
        self._reuse_staging(run, stored)
        self._write(run)

    def _on_failed(self, run, reason, count):
        run.failure, run.confirmed = reason, count
        run.queue.clear()
        self._reuse_staging(run, run.written)
        del self.runs[run.key]
        self._on_route(run, "close")

    @staticmethod
    def _reuse_staging(run, stored):
        while run.staged and run.staged[0][0] <= stored:
            piece = run.staged.popleft()[1]
            piece[:] = bytes(len(piece))

    # What a mailbox asks of its reader.

    def notify(self, *notice):
        if not self._notices:
            self._later(self._read_notices)
        self._notices.append(notice)

    def _read_notices(self):
        while self._notices and not self.closed and self.host.running:
            kind, *arguments = self._notices.popleft()
            getattr(self, f"_on_{kind.name.lower()}")(*arguments)

    def show(self, channel, number, label, batch):
        if not self.ring_room:
            return False
        self.ring_room -= 1
        start = 0
        while start < len(batch):
            size, _, tag = records.RECORD.unpack_from(batch, start)
            data = batch[start + records.RECORD.size :][:size]
            letter, run = self.letters[tag], self.letters[tag].run
            assert label.rstrip(b"\0").decode() == f"{run.source.name}/{run.key.source}"
            assert (run.key.node, run.key.name) == (self.host.name, self.name), "wrong mailbox"
            assert letter.fate not in ("taken", "purged"), f"letter {tag} came again"
            channel_key = (run.source.name, run.key)
            again = letter.size > self.world.bounds.mailbox  # a stream may come to be stored
            assert tag + again > self._latest.get(channel_key, -1), f"letter {tag} is out of order"
            self._latest[channel_key] = tag
            if channel & records.LARGE:
                words = memoryview(data).cast("Q")
                extents = list(zip(words[1::2], words[2::2], strict=True))
                self.inbox[number] = Shown(letter, extents=extents or None)
            else:
                self.inbox[number] = Shown(letter, data)
            start += records.footprint(size)
            number += 1
        if self.greedy:
            self.notify(Own.MAIL)
        return True

    def waits_for(self, lane):
        return self.hungry

    def taken(self):
        marks, self._marks = self._marks, []
        return marks

    def withdraw(self, runs):
        for start, end in runs:
            for number in range(start, end):
                self.inbox.pop(number, None)

    def set_more(self, more):
        self._more = more

    def set_stalled(self, stalled):
        if self.greedy:
            self.notify(Own.MAIL)

    # Receiving.

    def read_everything(self):
        """From now on."""
        self.greedy = self.hungry = True
        self.make_ring_room(1 << 30)
        self._on_mail()

    def make_ring_room(self, batches):
        self.ring_room = batches
        if self._more:
            self.tell(self.mailbox.show_waiting)

    def _on_mail(self):
        for number in list(self.inbox):
            self.take(number)
        if any(account.waiting for account in self.mailbox.accounts.values()):
            self.tell(self.mailbox.reap)

    def take(self, number):
        shown = self.inbox[number]
        if shown.data is not None:
            self._finish(number, shown.data)
        elif shown.extents:
            self._finish(number, b"".join(self.memory[at : at + n] for at, n in shown.extents))
        elif shown.gathered is None:
            shown.gathered = bytearray()
            self.tell(self._stream, "accept", number)

    def cancel_receive(self, number):
        del self.inbox[number]
        self.tell(self._stream, "discard", number)

    def _on_slow(self, number):
        pass

    def _on_wants(self):
        """Whatever comes, or else one letter that is still on its way."""
        here = (self.host.name, self.name)
        due = [each.tag for each in self.letters if not each.fate and each.run.key[1:3] == here]
        tag = self.world.random.choice([None, *due[-20:]])
        self.tell(self._wants, [(tag, None, None)])

    def _wants(self, keys):
        self.host.mailboxes.searches[self.mailbox].wants(keys, False)

    def _on_seek(self, run, tags):
        waiting = [letter for letter in run.queue if not letter.begun]
        before = list(takewhile(lambda each: tags and each.tag not in tags, waiting))
        ahead = sum(records.footprint(letter.size) for letter in before)
        if self.runs.get(run.key) is run:
            self._on_route(run, "found", ahead if before != waiting else None)

    def _stream(self, action, number):
        parcel = self.mailbox.stream(number)
        if parcel is None or parcel.feed is None:
            return
        if action == "discard":
            parcel.feed.discard(parcel, "its receive was cancelled")
        else:
            getattr(self.mailbox, action)(number)

    def _on_piece(self, number, offset, size):
        if shown := self.inbox.get(number):
            shown.gathered += self.memory[offset : offset + size]
            self.tell(self._stream, "consumed", number)
            if len(shown.gathered) == shown.letter.size:
                self._finish(number, shown.gathered)

    def _finish(self, number, data):
        letter = self.inbox.pop(number).letter
        assert letter.fate is None, f"letter {letter.tag} arrived although {letter.fate}"
        intact = data == bytes(letter.data)
        assert intact, f"letter {letter.tag} is corrupt"
        letter.fate = "taken"
        if self._marks and self._marks[-1][1] == number:
            self._marks[-1] = (self._marks[-1][0], number + 1)
        else:
            self._marks.append((number, number + 1))
