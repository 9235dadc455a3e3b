"""Reading the mail ring into the lanes, and telling the daemon what their receives wait for."""

from itertools import chain, starmap, takewhile

from rml import address, errors, limits
from rml.address import Key
from rml.client.core import state
from rml.client.core.session import Session
from rml.client.mail.lane import Lane, Receive
from rml.client.mail.matching import Mail, Posted
from rml.client.mail.taking import Takings
from rml.formats import records
from rml.formats.notes import Command
from rml.ipc.segment import HUNGRY, MORE, STALLED

_A_RINGFUL = limits.MAIL_RING // records.RECORD.size
_KEYS_IN_A_NOTE = 128


class Receiver:
    def __init__(self, session: Session) -> None:
        self.takings = Takings(session)
        self.mail = Lane(session, self.takings, hands_back=True)
        self.group = Lane(session, self.takings, hands_back=False)
        self.lanes = self.mail, self.group
        self._session = session
        self._agenda = session.agenda
        self._port = session.port
        self._words = session.words
        self._asked_for_wants = False
        self._reminded_at = -1

    @property
    def behind(self) -> bool:
        """The daemon has mail that it could not show yet, or notices that we have not read."""
        return bool(self._words[MORE] or self._session.segment.notices.pending())

    @property
    def owes_mail(self) -> bool:
        """It may have something for `hand_back`."""
        return bool(self.takings.only_copies or self.mail.streams)

    def key(self, tag: object, source: object) -> Key:
        """Checks a user's match, and teaches the fast path its source."""
        checked = None if tag is None else address.check_tag(tag)
        if source is None:
            return checked, None, None
        source, patterns = address.plain_text(source, "source"), self._session.patterns
        node, name = address.pattern(source, self._session.node)
        if source not in patterns:
            if len(patterns) >= limits.PATTERNS:
                patterns.clear()
            patterns[source] = f"{node}/" if node else "", f"/{name}" if name else ""
        return checked, node, name

    def post(self, lane: Lane, key: Key, into: memoryview | None, peek: bool = False) -> Receive:
        receive = Receive(lane, key, into, peek)
        try:
            if not lane.search(receive):
                lane.posted.add(receive)
                self.advance()
        except BaseException as error:
            receive.abandon(error)
            raise
        return receive

    def advance(self, everything: bool = False) -> None:
        session, takings, whole = self._session, self.takings, self._agenda.whole
        while takings.owed_marks and self._port.take(takings.owed_marks[0]):
            takings.owed_marks.popleft()
        if not (everything or self.mail.waits or self.group.waits or takings.untaken):
            return
        if session.segment.mail.pending():
            whole(self.pull, everything)
        if takings.untaken and self._words[STALLED]:
            whole(takings.take_uncollected)
        for_user, for_group = self.mail.waits, self.group.waits
        if for_user or for_group:
            self._words[HUNGRY] = for_user << records.MAIL | for_group << records.GROUP
            if self._words[STALLED]:
                self._make_room()
        if for_user and self._asked_for_wants and not session.paused:
            whole(self._tell_wants)

    def pull(self, everything: bool) -> None:
        """Reads the mail ring for as long as a receive waits, or to its end."""
        pull, for_user, for_group = self._port.pull, self.mail, self.group
        for _ in range(_A_RINGFUL):
            if not (everything or for_user.waits or for_group.waits) or not (pulled := pull()):
                return
            number, kind, message = pulled
            if kind & records.LARGE:
                mail = Mail(number, message, records.described_size(message.data), large=True)
            else:
                mail = Mail(number, message, len(message.data))
            (for_group if kind & records.FOR_GROUP else for_user).offer(mail)

    def _tell_wants(self) -> None:
        self._asked_for_wants = False
        keys = list(dict.fromkeys([*self.mail.posted.keys(), *self.mail.restless.keys()]))
        for start in range(0, len(keys), _KEYS_IN_A_NOTE):
            end = start + _KEYS_IN_A_NOTE
            self._session.tell(Command.WANTS, keys[start:end], end < len(keys))

    def _make_room(self) -> None:
        """Senders wait, and one of them may have what a receive is waiting for."""
        if self.group.posted.shapes and not self._session.paused:
            self._agenda.whole(self._take_in_early_group_mail)
        if self._reminded_at != self._port.number + self.takings.marks:
            self._reminded_at = self._port.number + self.takings.marks
            self._session.tell(Command.REAP)

    def _take_in_early_group_mail(self) -> None:
        """Each group runs only a little ahead, but many together can fill their lane."""
        newest_first = reversed(self.group.backlog.all.values())
        for mail in reversed(list(takewhile(lambda mail: not mail.taken, newest_first))):
            if mail.large:
                mail.keep_copy(self._agenda.guard.copy(self._port.gather, mail.message.data))
            self.takings.mark(mail)

    def gate(self) -> int:
        """How far the fast paths may go, as far as receiving is concerned."""
        if self.takings.owed_marks or (self.takings.untaken and self._words[STALLED]):
            return state.SHUT
        if self.mail.waits or self.group.waits:
            return state.SEND_UNTIL_MAIL
        holds_mail = self.mail.backlog.all or self.mail.slow.all
        return state.SEND_ONLY if holds_mail else state.SEND_AND_RECV

    def hand_back(self, error: errors.Error) -> None:
        """Gives the daemon what only we have. Anything taken after that would be lost."""
        self.takings.untaken.clear()
        self.mail.posted = Posted()
        for receive in [*self.mail.gatherers.values(), *self.group.gatherers.values()]:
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

    def on_withdrawn(self, runs: list[list[int]]) -> None:
        self.pull(everything=True)
        numbers = dict.fromkeys(chain.from_iterable(starmap(range, runs)))
        for number in numbers:
            self.mail.withdraw(number)
            self.group.withdraw(number)
        for mail in [mail for mail in self.takings.untaken if mail.number in numbers]:
            del self.takings.untaken[mail]  # its request may have it, but not hand it back
        self._port.withdrawals += 1
        self.mail.resume()
        self.group.resume()
        self.advance()
