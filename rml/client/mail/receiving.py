# cython: nonecheck=False, overflowcheck=False
"""Reading the mail ring into the lanes, and telling the daemon what their receives wait for."""

from rml import address, errors, limits
from rml.client.core.arguments import Checks
from rml.client.core.session import Session
from rml.client.mail.lane import Lane, Receive
from rml.client.mail.mail import Mail
from rml.client.mail.queues import Source
from rml.client.mail.taking import Takings
from rml.formats import records
from rml.formats.notes import Command
from rml.ipc import segment

HUNGRY, MORE, STALLED = segment.HUNGRY, segment.MORE, segment.STALLED
_FOR_USER = 1 << records.MAIL  # a bit of HUNGRY
_GROUP_MAIL, _LARGE = records.FOR_GROUP, records.LARGE  # bits of a batch's kind
_A_CALL, _AN_ANSWER = records.FOR_SERVER, records.FOR_CALLER
_A_RINGFUL = limits.MAIL_RING // records.RECORD.size
_KEYS_IN_A_NOTE = 128


class Receiver:
    def __init__(self, session: Session) -> None:
        self.takings = Takings(session)
        kinds = records.MAIL, records.GROUP, records.CALL, records.ANSWER
        self.lanes = tuple([Lane(session, self.takings, kind) for kind in kinds])
        self.mail, self.group, self.calls, self.answers = self.lanes
        self.left_groups: dict[str, None] = {}  # the latest contexts whose mail nobody wants
        self._session = session
        self._port = session.port
        self._checks = Checks()
        self._sources: dict[str, Source] = {}  # as callers and the daemon spell them
        self._anyone = self._named = self._sender = Source(None, None)
        self._spelling: object = None  # of `_named`, the latest that a receive has named
        self._label: object = None  # of `_sender`, that of the latest mail
        self._spare: Mail | None = None
        self._asked_for_wants = False
        self._reminded_at = 2**64 - 1  # as never

    @property
    def behind(self) -> bool:
        """The daemon has mail that it could not show yet, or notices that we have not read."""
        return bool(self._port.word(MORE) or self._port.notices_waiting())

    @property
    def owes_mail(self) -> bool:
        """It may have something for `hand_back`."""
        return bool(self.takings.only_copies or self.mail.streams)

    def source(self, spelling: object) -> Source:
        """Checks what a user's receive names."""
        if spelling is None:
            return self._anyone
        if spelling is not self._spelling:
            text = self._checks.text(spelling, "source")
            source = self._sources.get(text)
            if source is None:
                source = Source(*address.pattern(text, self._session.node))
                self._remember(text, source)
            self._named, self._spelling = source, spelling
        return self._named

    def _source_of_batch(self) -> Source:
        label = self._port.source
        source = self._sources.get(label)
        if source is None:
            node, _, name = label.partition("/")
            source = Source(node, name)
            self._remember(label, source)
        self._sender, self._label = source, label
        return source

    def _remember(self, spelling: str, source: Source) -> None:
        if len(self._sources) >= limits.PATTERNS:
            self._sources.clear()
        self._sources[spelling] = source

    def prepare(self, tag: object, source: object, into: object) -> Receive:
        """Checks a user's arguments."""
        checked = 0 if tag is None else self._checks.tag(tag)
        return self.mail.prepare(tag is not None, checked, self.source(source), into)

    def take(self, receive: Receive) -> object:
        """Spares a call its wait if a small message is there for it. Otherwise None."""
        lane, kind = receive.lane, self._plain_kind(receive.lane)
        if self._session.paused():
            return None
        mail = lane.backlog.oldest(receive.shape, receive.tag, receive.source)
        if mail is not None:
            receipt = lane.hand_over(receive, mail)
            if receipt is not None:
                lane.forget(mail)
            return receipt
        if lane.slow.count or self._hungry() or not self._port.peek() or self._port.kind != kind:
            return None
        mail = self._head()
        receipt = lane.hand_over(receive, mail) if receive.matches(mail) else None
        if receipt is not None:
            self._port.skip()
        self._spare = mail
        return receipt

    def _plain_kind(self, lane: Lane) -> int:
        """Of a batch that has small messages for it, and nothing to tell beside."""
        return _A_CALL if lane is self.calls else 0

    def awaits_small_mail(self, lane: Lane) -> bool:
        """None waits here or in the daemon, and the latest was such as `take` takes."""
        port = self._port
        waiting = lane.backlog.count or lane.slow.count or port.word(MORE) or port.word(STALLED)
        return not (waiting or port.kind & _LARGE or self._session.paused())

    def post(self, receive: Receive) -> None:
        receive.enlist()
        if not receive.lane.search(receive):
            receive.lane.posted.add(receive)
            self.advance(False)

    def prepare_for_call(self) -> Receive:
        return self.calls.prepare(False, 0, self._anyone, None)

    def next_call(self) -> Receive:
        receive = self.prepare_for_call()
        try:
            self.post(receive)
        except BaseException as error:
            self._session.agenda.cut_short(type(error).__name__)
            raise
        return receive

    def waits(self) -> bool:
        return self._hungry() != 0

    def _hungry(self) -> int:
        return (
            self.mail.hunger() | self.group.hunger() | self.calls.hunger() | self.answers.hunger()
        )

    def _head(self) -> Mail:
        """The message that the port shows."""
        port, mail = self._port, self._spare
        if mail is None:
            mail = Mail.__new__(Mail)
        else:
            self._spare, mail.data, mail.taken = None, None, False
        mail.number, mail.tag, mail.missed = port.number, port.tag, port.missed
        mail.source = self._sender if port.source is self._label else self._source_of_batch()
        if port.kind & _LARGE:
            mail.lent, mail.description = None, port.payload.copy(port.payload.size)
            mail.size = port.described_size(mail.description)
        else:
            mail.lent, mail.size = port.payload, port.payload.size
        return mail

    def advance(self, everything: bool) -> None:
        port, takings = self._port, self.takings
        if takings.owes:
            takings.pay()
        self.pull(everything)
        if takings.uncollected and takings.untaken and port.word(STALLED):
            takings.take_uncollected()
        hungry = self._hungry()
        if hungry:
            port.set_word(HUNGRY, hungry)
            if port.word(STALLED):
                self._make_room()
            if self._asked_for_wants and hungry & _FOR_USER and not self._session.paused():
                self._tell_wants()

    def pull(self, everything: bool) -> None:
        """Reads the mail ring for as long as a receive waits, or to its end."""
        port, left = self._port, _A_RINGFUL
        while left and (everything or self._hungry()) and port.peek():
            left -= 1
            mail = self._head()
            if port.kind & _A_CALL:
                self.calls.offer(mail)
            elif port.kind & _AN_ANSWER:
                self.answers.offer(mail)
            elif not port.kind & _GROUP_MAIL:
                self.mail.offer(mail)
            elif mail.source.node not in self.left_groups or mail.streamed():
                self.group.offer(mail)
            else:
                self.takings.mark(mail)
            port.skip()

    def _tell_wants(self) -> None:
        self._asked_for_wants = False
        receives = self.mail.posted.all() + self.mail.restless.all()
        keys = list({receive.key: None for receive in receives})
        for start in range(0, len(keys), _KEYS_IN_A_NOTE):
            end = start + _KEYS_IN_A_NOTE
            self._session.tell(Command.WANTS, keys[start:end], end < len(keys))

    def _make_room(self) -> None:
        """Senders wait, and one of them may have what a receive is waiting for."""
        if self.group.posted.count and not self._session.paused():
            self._take_in_early_group_mail()
        if self._reminded_at != self._port.number + self.takings.marks:
            self._reminded_at = self._port.number + self.takings.marks
            self._session.tell(Command.REAP)

    def _take_in_early_group_mail(self) -> None:
        """So that what nobody receives yet does not keep out what is awaited."""
        room = limits.GROUP_EARLY
        for mail in self.group.backlog.all():
            if mail.streamed():
                continue
            if int(mail.source.node or 0) & records.BY_RANK:  # a collective limits itself
                room -= mail.size + limits.BATCH_OVERHEAD
                if room < 0:
                    continue
            if mail.description is not None and (data := self._port.gather(mail.description, None)):
                mail.keep(data)
            self.takings.mark(mail)

    def hand_back(self, error: errors.Error) -> None:
        """Gives the daemon what only we have. Anything taken after that would be lost."""
        self.takings.untaken.clear()
        self.mail.unpost_all()
        for receive in [each for lane in self.lanes for each in lane.gatherers.values()]:
            receive.cancel(error)
        self.takings.hand_back(self.mail.streams.values())

    # What the daemon says.

    def on_wants(self) -> None:
        self._asked_for_wants = True

    def on_piece(self, number: int, offset: int, size: int) -> None:
        for lane in self.lanes:
            if stream := lane.streams.get(number):
                lane.show_piece(stream, offset, size)

    def on_slow(self, number: int) -> None:
        for lane in self.lanes:
            if (stream := lane.streams.get(number)) and not stream.mail.slow:
                lane.set_slow(stream, True)

    def on_withdrawn(self, runs: list[list[int]]) -> bool:
        """True if the pause, or the loss of a stream, has held up a receive."""
        self.pull(True)
        for start, end in runs:
            for number in range(start, end):
                for lane in self.lanes:
                    lane.withdraw(number)
                self.takings.withdraw(number)
        self._session.withdrawals += 1
        held_up, self._session.held_up = self._session.held_up, False
        if held_up:
            for lane in self.lanes:
                lane.resume()
        self.advance(False)
        return held_up
