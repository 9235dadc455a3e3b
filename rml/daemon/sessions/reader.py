"""An attached client as its mailbox sees it: what it is shown and told, and what it has taken."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rml import limits
from rml.formats.extents import whole_pages
from rml.formats.notes import Notice
from rml.ipc import segment
from rml.ipc._native import Mapping
from rml.ipc.notes import NoteWriter
from rml.protocol.flows.route import Route
from rml.protocol.mailboxes.arena import Arena
from rml.protocol.mailboxes.mailbox import Mailbox

_RUN_NUMBERS = 1 << 48  # a run holds only the low bits of a message's number


class Reader:
    def __init__(
        self, shared: segment.Segment, mailbox: Mailbox, misbehaved: Callable[[Exception], None]
    ) -> None:
        self.show = shared.mail.write
        self.arena = Arena(shared.arena, partial(_discard_arena, shared.mapping))
        self.notices = NoteWriter(shared.notices)
        self.more = False  # mail waits for room in the ring
        self.routes: dict[int, Route] = {}
        self._segment = shared
        self._words = shared.words
        self.mailbox = mailbox
        self._misbehaved = misbehaved
        self._open_run = (0, 0)
        self._deferred = 0  # notices that wait behind mail
        self._closed = False

    @property
    def abandons(self) -> int:
        return self._words[segment.ABANDONS]

    def waits_for(self, lane: int) -> bool:
        return bool(self._words[segment.HUNGRY] >> lane & 1)

    def waits_to_send(self) -> bool:
        return any(route.waits for route in self.routes.values())

    def taken(self) -> Iterator[tuple[int, int]]:
        # The open run is read first: if the client closes it meanwhile, it is in the ring.
        runs = [self._words[segment.RUN]]
        try:
            while len(runs) <= limits.TAKEN_RING // 16 and (record := self._segment.taken.read()):
                runs.append(record[1])
        except ValueError as error:
            self._misbehaved(error)
        shown = self.mailbox.shown
        known_start, known_end = self._open_run
        spans = []
        for run in runs:
            start = shown - (shown - (run >> 16)) % _RUN_NUMBERS
            spans.append((start, min(start + (run & 0xFFFF), shown)))
        self._open_run = spans[0]
        for start, end in spans:
            if (start := known_end if start == known_start else start) < end:
                yield start, end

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
        if not self._closed and len(self.notices.backlog) + self._deferred >= limits.NOTICES:
            self._misbehaved(ValueError(f"it has left {limits.NOTICES} notices unread"))

    def withdraw(self, runs: list[tuple[int, int]]) -> None:
        self._words[segment.WITHDRAWALS] = (self._words[segment.WITHDRAWALS] + 1) % 2**64
        self.notify(Notice.WITHDRAWN, runs)

    def set_more(self, more: bool) -> None:
        self._words[segment.MORE] = self.more = more

    def set_stalled(self, stalled: bool) -> None:
        self._words[segment.STALLED] = stalled
        self.ring()

    def set_stopping(self) -> None:
        self._words[segment.STOPPING] = True
        self.ring()  # which is also a memory fence

    def ring(self) -> None:
        self._segment.peer_bell.ring()

    def silence(self) -> None:
        self.withdraw([])  # a client that is still copying a message must not trust the copy
        self._closed = True

    def let_go(self) -> None:
        """Once detached. The mapping goes with its last reference, not with the collector."""
        self.arena.retire()
        del self._segment, self._words, self.notices, self.show, self.arena


def _discard_arena(mapping: Mapping, offset: int, size: int) -> None:
    mapping.discard(segment.ARENA_START + offset, whole_pages(size))
