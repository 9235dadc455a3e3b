"""Receiving. A message stays in its mailbox until it is marked taken here. That happens once the
caller has it, or else sooner, with the duty to hand it back."""

from collections import deque
from functools import partial
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

from rml import address, errors, limits
from rml.address import Key
from rml.client.core import arguments
from rml.client.core.operation import Operation
from rml.client.core.results import envelope_of
from rml.client.mail.matching import Backlog, Mail, Posted
from rml.client.mail.streams import Streams
from rml.formats import records
from rml.formats.notes import Command, Notice
from rml.ipc import segment

if TYPE_CHECKING:
    from rml.client.engine import Core

_A_RINGFUL = limits.MAIL_RING // records.RECORD.size
_MARKS_BETWEEN_REMINDERS = 4096
_KNOWN_PATTERNS = 4096
_KEYS_IN_A_NOTE = 128


class Lane:
    def __init__(self) -> None:
        self.backlog = Backlog()
        self.slow = Backlog()  # streams that are taken only for want of other mail
        self.posted: Posted[Receive] = Posted()
        self.restless: Posted[Receive] = Posted()  # these have such a stream

    @property
    def waits(self) -> bool:
        return bool(self.posted.shapes or self.restless.shapes)

    def keep(self, mail: Mail) -> None:
        (self.slow if mail.slow else self.backlog).add(mail)

    def forget(self, number: int) -> None:
        self.backlog.remove(number)
        self.slow.remove(number)


class Receive(Operation[Any]):
    """Gives a Message; or an Envelope if it has a buffer to fill, or only peeks."""

    what = "a matching message"
    postponed = False  # its source had gone, but may be back
    unowned = False  # it has a buffer, and its request is gone
    taken_on_sight = True  # a filled buffer is collected once its caller knows that it is done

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
        self.gathering = False  # a stream

    @property
    def streaming(self) -> bool:
        return self.gathering and not (self.held or self.finished)

    def awaited(self) -> str:
        if not (self.gathering and self.mail):
            return self.what
        return f"the rest of a message from {self.mail.message.source}"

    def hold(self) -> None:
        super().hold()
        if self.finished and self.error is None:
            self.core.receiver.await_collection(self)

    def noticed(self) -> None:
        if self.taken_on_sight and self.into is not None and self.error is None:
            self._take()

    def dropped(self) -> None:
        self.unowned = self.into is not None
        if self.unowned and self.finished and self.error is None:
            self.core.receiver.unowned.append(self)

    def collect(self) -> Any:
        if self.error is None:
            self._take()
            if self.core.receiver.unowned:
                self.core.receiver.collect_unowned()
        self.mail = self.into = None
        return super().collect()

    def _take(self) -> None:
        core, mail = self.core, self.mail
        if mail is None:
            return
        if core.closing and core.mailbox_stays:
            self.error = errors.Closed("the client is closed, and the message is in its mailbox")
            return
        self.mail = self.into = None
        core.receiver.collected(self, mail)

    def withdraw(self) -> bool:
        self.lane.posted.remove(self)
        self.core.receiver.streams.unbind(self)
        self.into = None
        return True

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error) and self.mail is not None and self.error is None:
            self.error = error
            self.core.receiver.put_back(self)

    def last_chance(self, round_: int) -> Operation[None] | None:
        core = self.core
        if not round_ and (answer := core.sources.first_answer(self)):
            return answer  # it comes behind the mail, as an echo would
        behind = core.segment.words[segment.MORE] or core.receiver.paused
        if (behind or core.events.unanswered or self.postponed) and not round_:
            return core.ask(Command.ECHO, True)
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
        self.streams = Streams(core, self)
        self.uncollected: dict[Receive, None] = {}  # requests that are done
        self._untaken: dict[Receive, None] = {}  # of those, whose mail still fills the mailbox
        self.unowned: deque[Receive] = deque()  # and done
        self.only_copies: dict[int, Mail] = {}  # taken, and with no caller yet
        self._asked_for_wants = False
        self._owed_marks: deque[int] = deque()
        self._marks = 0
        self._reminded_at = -1
        core.handlers.update({Notice.WANTS: self._wants, Notice.WITHDRAWN: self._withdrawn})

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
        lane, key = receive.lane, receive.key
        if self.paused:
            return False
        mail = lane.backlog.oldest(key) or (None if receive.gathering else lane.slow.oldest(key))
        if mail is not None:
            self._guard.whole(self._match_waiting, receive, mail)
        return mail is not None

    def _match_waiting(self, receive: Receive, mail: Mail) -> None:
        if self._match(receive, mail):
            receive.lane.forget(mail.number)

    def look_elsewhere(self, receive: Receive) -> None:
        """Its stream is slow, so it takes another sender's mail if there is any."""

        def look() -> None:
            if receive.gathering and receive.mail is not None and receive.mail.slow:
                self._search_backlog(receive)

        if None in receive.key[1:]:
            receive.lane.restless.add(receive)
            self._core.callbacks.append(look)

    def advance(self) -> None:
        while self._owed_marks and self._port.take(self._owed_marks[0]):
            self._owed_marks.popleft()
        awaited = self._core.events.awaited
        if not (awaited or self.mail.waits or self.group.waits or self._untaken):
            return
        if self._core.segment.mail.pending():
            self._guard.whole(self.pull, awaited)
        if self._untaken and self._words[segment.STALLED]:
            self._guard.whole(self._take_uncollected)
        for_user, for_group = self.mail.waits, self.group.waits
        if for_user or for_group:
            self._words[segment.HUNGRY] = for_user << records.MAIL | for_group << records.GROUP
            if self._words[segment.STALLED]:
                self._make_room()
        if for_user and self._asked_for_wants and not self.paused:
            self._guard.whole(self._tell_wants)

    def _take_uncollected(self) -> None:
        """Their caller may want the senders' next messages first."""
        for receive in list(self._untaken):
            self.take_early(receive)
        self._core.tell(Command.REAP)

    def _wants(self) -> None:
        self._asked_for_wants = True

    def _tell_wants(self) -> None:
        self._asked_for_wants = False
        keys = list({*self.mail.posted.keys(), *self.mail.restless.keys()})
        for start in range(0, len(keys), _KEYS_IN_A_NOTE):
            end = start + _KEYS_IN_A_NOTE
            self._core.tell(Command.WANTS, keys[start:end], end < len(keys))

    def _make_room(self) -> None:
        """Senders wait, and one of them may have what a receive is waiting for."""
        if self.group.posted.shapes and not self.paused:
            self._guard.whole(self._take_in_early_group_mail)
        if self._reminded_at != self._port.number + self._marks:
            self._reminded_at = self._port.number + self._marks
            self._core.tell(Command.REAP)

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
            if not (everything or for_user.waits or for_group.waits):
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
        while not self.paused and (receive := _taker(lane, mail)):
            lane.posted.remove(receive)
            if self._match(receive, mail):
                return
        lane.keep(mail)

    def offer_soon(self, lane: Lane, mail: Mail) -> None:
        """Not in the middle of another match."""

        def offer() -> None:
            if mail.number in lane.backlog.all or mail.number in lane.slow.all:
                lane.forget(mail.number)
                self._offer(lane, mail)

        lane.keep(mail)
        self._core.callbacks.append(offer)

    def _match(self, receive: Receive, mail: Mail) -> bool:
        """True if the receive takes the mail."""
        message, into = mail.message, receive.into
        if receive.gathering:
            self.streams.unbind(receive)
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
            self.complete(receive, mail, None)
        elif not mail.streamed:
            return self._copy_out(receive, mail)
        else:
            self.streams.bind(receive, mail)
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
        self.complete(receive, mail, data)
        return True

    def complete(self, receive: Receive, mail: Mail, data: bytes | None) -> None:
        """From here on a large message's bytes are ours, as the daemon's may go."""
        receive.transferred = mail.size
        if receive.into is not None:
            mail.lent = receive.into[: mail.size] if mail.large else None
            receive.finish(envelope_of(mail.message, mail.size))
        else:
            if data is not None:
                mail.keep_copy(data)
            receive.finish(mail.message)
        if receive.held:
            self.await_collection(receive)

    def await_collection(self, receive: Receive) -> None:
        self.uncollected[receive] = self._untaken[receive] = None
        if receive.unowned:
            self.unowned.append(receive)

    def take_early(self, receive: Receive) -> None:
        """Frees the mailbox of a message that no caller has yet. We hand it back if we end."""
        self._untaken.pop(receive, None)
        if receive.mail is not None:
            if receive.lane is self.mail:
                self.only_copies[receive.mail.number] = receive.mail
                self._words[segment.ONLY_COPIES] = len(self.only_copies)
            self.mark_taken(receive.mail)

    def collect_unowned(self) -> None:
        """Their caller goes by a later receive to know that their buffers are filled."""
        while self.unowned:
            self.unowned.popleft().noticed()

    def collected(self, receive: Receive, mail: Mail) -> None:
        self.mark_taken(mail)
        if receive.held:
            self.uncollected.pop(receive, None)
            self._untaken.pop(receive, None)
        if self.only_copies:
            self.only_copies.pop(mail.number, None)

    def mark_taken(self, mail: Mail) -> None:
        if self._core.detached or mail.taken:
            return
        mail.taken = True
        if self._owed_marks or not self._port.take(mail.number):
            self._owed_marks.append(mail.number)
        self._marks += 1
        if not self._marks % _MARKS_BETWEEN_REMINDERS:
            self._core.tell(Command.REAP)

    def put_back(self, receive: Receive) -> None:
        """The caller was cancelled after its receive had matched."""
        mail, receive.mail, receive.into = receive.mail, None, None
        assert mail is not None
        if mail.lent is not None:
            mail.keep_copy(bytes(mail.lent))
        self._offer(receive.lane, mail)

    def take_no_more(self, error: errors.Error) -> None:
        """What we hold now is handed back, and anything taken after that would be lost."""
        self._untaken.clear()
        self.mail.posted = Posted()
        for stream in list(self.streams.begun.values()):
            if stream.receive is not None:
                stream.receive.cancel(error)

    def _withdrawn(self, runs: list[list[int]]) -> None:
        self.pull(everything=True)
        for start, end in runs:
            for number in range(start, end):
                self.mail.forget(number)
                self.group.forget(number)
                self.streams.withdrawn(number)
        self._port.withdrawals += 1
        self.streams.resume()
        # Every receive sees what gathered during the pause before any of them sees newer mail.
        for lane in (self.mail, self.group):
            for receive in lane.posted:
                lane.posted.remove(receive)
                if not self._search_backlog(receive):
                    lane.posted.add(receive)
            for receive in lane.restless:
                self._search_backlog(receive)
        self.advance()
        for receive in self.mail.posted:
            self._core.sources.check(receive)

    def unsettled(self) -> bool:
        """Tells the fast paths what waits here. True if they may not run at all."""
        self._port.posted = self.mail.waits or self.group.waits
        self._port.backlog = bool(self.mail.backlog.all or self.mail.slow.all)
        return bool(self._owed_marks or (self._untaken and self._words[segment.STALLED]))

    def clear(self) -> None:
        self.mail, self.group = Lane(), Lane()
        self.unowned.clear()
        for held in (self.streams.begun, self.uncollected, self._untaken, self.only_copies):
            held.clear()


def _taker(lane: Lane, mail: Mail) -> Receive | None:
    receive = lane.posted.earliest(mail)
    if lane.restless.shapes and not mail.slow and (other := lane.restless.earliest(mail)):
        return other if receive is None or other.turn < receive.turn else receive
    return receive
