"""An attached client as its mailbox sees it: what it is shown and told, and what it has taken."""

from collections.abc import Callable
from typing import Any

from rml.daemon.sessions.marks import Marks
from rml.formats.notes import Notice
from rml.formats.words import Words
from rml.ipc import _native, segment
from rml.ipc._native import Bell
from rml.ipc.notes import NoteWriter
from rml.ipc.segment import HUNGRY, RUN
from rml.limits import NOTICES
from rml.protocol.flows.route import Route
from rml.protocol.mailboxes.arena import Arena
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.mailboxes.sides import Reader as MailboxReader


class Reader(MailboxReader):
    def __init__(
        self, shared: segment.Segment, mailbox: Mailbox, misbehaved: Callable[[Exception], None]
    ) -> None:
        self._mail = shared.mail
        self.arena = Arena(shared.arena)
        self.notices = NoteWriter(shared.notices)
        self.more = False  # mail waits for room in the ring
        self.ended = False  # of its own accord, or by its death
        self.routes: dict[int, Route] = {}
        self._segment = shared
        self._words = shared.words
        self.mailbox = mailbox
        self._misbehaved = misbehaved
        self._marks = Marks(shared.taken, misbehaved)
        self._deferred = 0  # notices that wait behind mail
        self._closed = False

    @property
    def abandons(self) -> int:
        return self._words[segment.ABANDONS]

    @property
    def stopping(self) -> bool:
        return bool(self._words[segment.STOPPING])

    def tally(self, slot: int) -> Words:
        return self._segment.tally(slot)

    def take_backs(self) -> int:
        self.ring()  # a memory fence, so that this is read after whatever has been copied
        return self._words[segment.TAKE_BACKS]

    def waits_for(self, lane: int) -> bool:
        lanes = self._words.load(HUNGRY)
        return bool(lanes >> lane & 1)

    def polls_on(self) -> tuple[int, int] | None:
        """The core, and whether the client offers it."""
        word = self._words[segment.POLLS_ON]
        return divmod(word - 1, 2) if word else None

    def waits_to_send(self) -> bool:
        return any(route.waits for route in self.routes.values())

    def has_marked_all(self) -> bool:
        """That it has taken, or will. One that is dropped may yet be taking more."""
        return self.ended and not self._words[segment.OWED_MARKS]

    def show(self, channel: int, number: int, label: bytes, batch: bytes) -> bool:
        return _native.ring_write(self._mail, channel, number, label, batch)

    def marks(self, shown: int) -> list[tuple[int, int, int]]:
        # The open run is read first: if the client closes it meanwhile, it is in the ring.
        return self._marks.read(self._words.load(RUN), shown)

    def notify(self, notice: Notice, *fields: Any) -> None:
        if not self._closed:
            self.notices.write(notice, fields)
            self._check_backlog()

    def notify_after_mail(self, notice: tuple[Any, ...], outdated: Callable[[], bool]) -> None:
        def notify() -> None:
            self._deferred -= 1
            if not outdated():
                self.notify(*notice)

        self._deferred += 1
        self.mailbox.after_mail(notify)
        self._check_backlog()

    def _check_backlog(self) -> None:
        if not self._closed and len(self.notices.backlog) + self._deferred >= NOTICES:
            self._misbehaved(ValueError(f"it has left {NOTICES} notices unread"))

    def begin_withdrawal(self) -> None:
        """The client trusts nothing in the arena until it is told what has been withdrawn."""
        self._words[segment.WITHDRAWALS] = (self._words[segment.WITHDRAWALS] + 1) % 2**64
        self.ring()  # which is also a memory fence

    def set_more(self, more: bool) -> None:
        self._words[segment.MORE] = self.more = more

    def set_stalled(self, stalled: bool) -> None:
        self._words[segment.STALLED] = stalled
        self.ring()

    def set_stopping(self) -> None:
        self._words[segment.STOPPING] = True
        self.ring()  # which is also a memory fence

    def bell(self) -> Bell:
        return self._segment.peer_bell

    def ring(self) -> None:
        self._segment.peer_bell.ring()

    def silence(self) -> None:
        self.begin_withdrawal()  # for good: what it would take or keep now stays in the mailbox
        self._closed = True

    def let_go(self) -> None:
        """Once detached. The mapping goes with its last reference, not with the collector."""
        self.arena.retire()
        gone: Any = None
        self._segment = self._words = self._marks = self.notices = self._mail = self.arena = gone
        self._misbehaved = gone
