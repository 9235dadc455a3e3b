"""Receiving. A message stays in its mailbox until it is marked taken here, and that happens
only once the caller is sure to get it."""

import io
from collections import deque
from functools import partial
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

from rml import address, errors, limits
from rml.client import arguments
from rml.client.guard import write_at
from rml.client.matching import Backlog, Key, Mail, Posted
from rml.client.operation import Operation
from rml.client.results import envelope_of
from rml.fragment import records
from rml.ipc import segment
from rml.ipc._native import Message, copy_piece

if TYPE_CHECKING:
    from rml.client.core import Core

_A_RINGFUL = limits.MAIL_RING // records.RECORD.size
_MARKS_BETWEEN_REMINDERS = 4096
_KNOWN_PATTERNS = 4096


class Lane:
    def __init__(self) -> None:
        self.backlog = Backlog()
        self.posted: Posted[Receive] = Posted()


class Receive(Operation[Any]):
    """Gives a Message; or an Envelope if it has a buffer to fill, or only peeks."""

    what = "a matching message"
    postponed = False  # its source had gone, but may be back

    def __init__(
        self, core: "Core", lane: Lane, key: Key, turn: int, into: memoryview | None, peek: bool
    ) -> None:
        super().__init__(core)
        self.lane = lane
        self.key = key
        self.turn = turn
        self.into = into
        self.peek = peek
        self.mail: Mail | None = None  # matched, and not yet marked taken
        self.gathered: io.BytesIO | None = None  # of a stream, with no buffer to fill

    @property
    def streaming(self) -> bool:
        return self.gathered is not None and not (self.held or self.finished)

    def awaited(self) -> str:
        if not (self.streaming and self.transferred and self.mail):
            return self.what
        return f"the rest of a message from {self.mail.message.source}, which is now discarded"

    def hold(self) -> None:
        super().hold()
        if self.finished and self.error is None:
            self.collect()

    def collect(self) -> Any:
        if self.mail is not None and self.error is None:
            if self.core.closing:  # too late to mark it, so the next client gets it
                self.error = errors.Closed("the client is closed")
            elif self.mail.number in self.core.receiver.unconfirmed:
                self.core.guard.whole(self._take)  # its sender's later mail waits for this
            else:
                self._take()
        self.mail = self.into = None
        return super().collect()

    def _take(self) -> None:
        mail, self.mail = self.mail, None
        assert mail is not None
        self.core.receiver.mark_taken(mail)

    def withdraw(self) -> bool:
        self.core.receiver.withdraw(self)
        self.into = self.gathered = None
        return True

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error) and self.mail is not None and self.error is None:
            self.error = error
            self.core.receiver.put_back(self, self._result)

    def last_chance(self, round_: int) -> Operation[None] | None:
        core = self.core
        if not round_ and (answer := core.sources.first_answer(self)):
            return answer  # it comes behind the mail, as an echo would
        behind = core.segment.words[segment.MORE] or core.receiver.paused
        if (behind or core.events.unanswered or self.postponed) and not round_:
            return core.ask("echo", True)
        core.advance()  # the daemon may have caught up since the last look
        return None


class Receiver:
    def __init__(self, core: "Core") -> None:
        self.mail = Lane()
        self.group = Lane()
        self._core = core
        self._port = core.port
        self._guard = core.guard
        self._words = core.segment.words
        self._turns = count()
        self._streams: dict[int, Receive] = {}
        # Streams whose receive ended before their first piece, with the pieces shown since.
        self._parked: dict[int, list[tuple[int, int]]] = {}
        self.unconfirmed: set[int] = set()  # streams that are here, but not with a caller yet
        self._owed_marks: deque[int] = deque()
        self._marks = 0
        self._reminded_at = -1
        core.handlers.update(piece=self._piece, withdrawn=self._withdrawn)

    @property
    def paused(self) -> bool:
        """The daemon has taken back mail, and we have yet to read which."""
        return self._words[segment.WITHDRAWALS] != self._port.withdrawals

    @property
    def behind(self) -> bool:
        """The daemon has mail that it could not show yet, or notices that we have not read."""
        return bool(self._words[segment.MORE] or self._core.segment.notices.pending())

    def receive(self, tag: object, source: object, into: object = None) -> Receive:
        buffer = None if into is None else arguments.writable(into)
        return self.start(self.mail, self._key(tag, source), buffer)

    def probe(self, tag: object, source: object) -> Receive:
        return self.start(self.mail, self._key(tag, source), None, peek=True)

    def _key(self, tag: object, source: object) -> Key:
        core = self._core
        checked = None if tag is None else address.check_tag(tag)
        if source is None:
            return checked, None, None
        source = address.plain_text(source, "source")
        node, name = address.pattern(source, core.node)
        if source not in core.patterns:
            if len(core.patterns) >= _KNOWN_PATTERNS:
                core.patterns.clear()
            core.patterns[source] = f"{node}/" if node else "", f"/{name}" if name else ""
        return checked, node, name

    def start(self, lane: Lane, key: Key, into: memoryview | None, peek: bool = False) -> Receive:
        receive = Receive(self._core, lane, key, next(self._turns), into, peek)
        try:
            self._post(receive)
        except BaseException as error:
            receive.abandon(error)
            raise
        return receive

    def _post(self, receive: Receive) -> None:
        if not self._search_backlog(receive):
            receive.lane.posted.add(receive)
            self.advance()
        if not receive.finished and receive.mail is None and receive.lane is self.mail:
            self._core.sources.check(receive)

    def _search_backlog(self, receive: Receive) -> bool:
        mail = None if self.paused else receive.lane.backlog.oldest(receive.key)
        if mail is not None:
            self._guard.whole(self._match_waiting, receive, mail)
        return mail is not None

    def _match_waiting(self, receive: Receive, mail: Mail) -> None:
        if self._match(receive, mail):
            receive.lane.backlog.remove(mail.number)

    def advance(self) -> None:
        while self._owed_marks and self._port.take(self._owed_marks[0]):
            self._owed_marks.popleft()
        awaited = self._core.events.awaited
        if not (awaited or self.mail.posted.shapes or self.group.posted.shapes):
            return
        if self._core.segment.mail.pending():
            self._guard.whole(self.pull, awaited)
        for_user, for_group = bool(self.mail.posted.shapes), bool(self.group.posted.shapes)
        if for_user or for_group:
            self._words[segment.HUNGRY] = for_user << records.MAIL | for_group << records.GROUP
            if self._words[segment.STALLED]:
                self._make_room()

    def _make_room(self) -> None:
        """Senders wait, and one of them may have what a receive is waiting for."""
        if self.group.posted.shapes and not self.paused:
            self._guard.whole(self._take_in_early_group_mail)
        if self._reminded_at != self._port.number + self._marks:
            self._reminded_at = self._port.number + self._marks
            self._core.tell("reap")

    def _take_in_early_group_mail(self) -> None:
        """Each group runs only a little ahead, but many together can fill their lane."""
        newest_first = reversed(self.group.backlog.all.values())
        for mail in reversed(list(takewhile(lambda mail: not mail.taken, newest_first))):
            if mail.large:
                mail.keep_copy(self._guard.copy(self._port.gather, mail.message.data))
            self.mark_taken(mail)

    def pull(self, everything: bool) -> None:
        """Reads the mail ring for as long as a receive waits, or to its end."""
        pull, for_user, for_group = self._port.pull, self.mail, self.group
        for _ in range(_A_RINGFUL):
            if not (everything or for_user.posted.shapes or for_group.posted.shapes):
                return
            pulled = pull()
            if pulled is None:
                return
            number, kind, message = pulled
            if kind & records.LARGE:
                mail = Mail(number, message, records.described_size(message.data), large=True)
            else:
                mail = Mail(number, message, len(message.data))
            self._offer(for_group if kind & records.FOR_GROUP else for_user, mail)

    def _offer(self, lane: Lane, mail: Mail) -> None:
        while not self.paused and (receive := lane.posted.earliest(mail)):
            lane.posted.remove(receive)
            if self._match(receive, mail):
                return
        lane.backlog.add(mail)

    def _match(self, receive: Receive, mail: Mail) -> bool:
        """True if the receive takes the mail."""
        message, into = mail.message, receive.into
        if receive.peek:
            receive.finish(envelope_of(message, mail.size))
            return False
        if into is not None and len(into) < mail.size:
            text = f"the buffer holds {len(into)} bytes, and the message has {mail.size}"
            receive.fail(ValueError(f"{text}; it stays in the mailbox"))
            return False
        receive.mail = mail
        if not mail.large:
            if into is not None:
                into[: mail.size] = message.data
            self._complete(receive, mail, None)
        elif not mail.streamed:
            return self._copy_out(receive, mail)
        else:
            self._streams[mail.number] = receive
            receive.transferred, receive.gathered = 0, io.BytesIO()
            self._core.tell("stream", "accept", mail.number)
            for offset, size in self._parked.pop(mail.number, ()):
                self._piece(mail.number, offset, size)
        return True

    def _copy_out(self, receive: Receive, mail: Mail) -> bool:
        gather = partial(self._guard.copy, self._port.gather, mail.message.data)
        into = receive.into
        try:
            data = gather() if into is None else gather(into)
        except MemoryError as error:
            receive.fail(error)
            return False
        if self.paused:  # the pages may have been reused under us
            receive.mail = None
            receive.lane.posted.add(receive)
            return False
        self._complete(receive, mail, data)
        return True

    def _complete(self, receive: Receive, mail: Mail, data: bytes | None) -> None:
        message = mail.message
        receive.transferred = mail.size
        if receive.into is not None:
            receive.finish(envelope_of(message, mail.size))
        else:
            receive.finish(message if data is None else mail.with_data(data))
        if receive.held:
            receive.collect()

    def mark_taken(self, mail: Mail) -> None:
        if self._core.detached or mail.taken:
            return
        mail.taken = True
        if mail.number in self.unconfirmed:
            self.unconfirmed.remove(mail.number)
            self._core.tell("stream", "consumed", mail.number)
        if self._owed_marks or not self._port.take(mail.number):
            self._owed_marks.append(mail.number)
        self._marks += 1
        if not self._marks % _MARKS_BETWEEN_REMINDERS:
            self._core.tell("reap")

    def withdraw(self, receive: Receive) -> None:
        receive.lane.posted.remove(receive)
        mail, receive.mail = receive.mail, None
        if mail is None or not self._streams.pop(mail.number, None):
            return
        if receive.transferred:
            self._core.tell("stream", "discard", mail.number)
        else:
            self._parked[mail.number] = []
            self._core.tell("stream", "unmatched", mail.number)
            self._offer(receive.lane, mail)

    def put_back(self, receive: Receive, result: Any) -> None:
        """The caller was cancelled after its receive had matched."""
        mail, receive.mail = receive.mail, None
        assert mail is not None
        if mail.large:  # our copy is the one to keep: the daemon's may go
            data = result.data if receive.into is None else bytes(receive.into[: mail.size])
            mail.keep_copy(data)
        if mail.number in self.unconfirmed:
            self._core.tell("stream", "unmatched", mail.number)
        receive.into = None
        self._offer(receive.lane, mail)

    def _piece(self, number: int, offset: int, size: int) -> None:
        if number in self._parked:
            self._parked[number].append((offset, size))
        receive = self._streams.get(number)
        if receive is None or receive.mail is None or receive.gathered is None:
            return
        piece = self._core.segment.arena[offset : offset + size]
        if receive.into is None:
            try:
                self._guard.copy(write_at, receive.gathered, receive.transferred, piece)
            except MemoryError as error:
                receive.transferred += size  # so that it is discarded: this piece is gone
                receive.cancel(error)
                return
        else:
            self._guard.copy(copy_piece, receive.into[receive.transferred :], piece)
        receive.transferred += size
        if receive.transferred < receive.mail.size:
            self._core.tell("stream", "consumed", number)
        else:
            self._finish_streams()

    def _finish_streams(self) -> None:
        for number, receive in [] if self.paused else list(self._streams.items()):
            if receive.mail and receive.gathered and receive.transferred == receive.mail.size:
                del self._streams[number]
                self.unconfirmed.add(number)
                data, receive.gathered = receive.gathered.getvalue(), None
                self._complete(receive, receive.mail, data)

    def _withdrawn(self, runs: list[list[int]]) -> None:
        self.pull(everything=True)
        for start, end in runs:
            for number in range(start, end):
                self.mail.backlog.remove(number)
                self.group.backlog.remove(number)
                self._parked.pop(number, None)
                self.unconfirmed.discard(number)
                if receive := self._streams.pop(number, None):
                    receive.mail, receive.gathered, receive.transferred = None, None, 0
                    receive.lane.posted.add(receive)
        self._port.withdrawals += 1
        self._finish_streams()
        # Every receive sees what gathered during the pause before any of them sees newer mail.
        for lane in (self.mail, self.group):
            for receive in lane.posted:
                lane.posted.remove(receive)
                if not self._search_backlog(receive):
                    lane.posted.add(receive)
        self.advance()
        for receive in self.mail.posted:
            self._core.sources.check(receive)

    def unsettled(self) -> bool:
        """Tells the fast paths what waits here. True if they may not run at all."""
        self._port.posted = bool(self.mail.posted.shapes or self.group.posted.shapes)
        self._port.backlog = bool(self.mail.backlog.all)
        return bool(self._owed_marks)

    def clear(self) -> None:
        self.mail, self.group = Lane(), Lane()
        self._streams.clear()
