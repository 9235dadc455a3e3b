# cython: nonecheck=False, overflowcheck=False
"""A message stays in its mailbox until it is marked taken here. That happens once the caller has
it, or else sooner, with the duty to hand it back if the client ends first."""

import os
from collections import deque
from collections.abc import Iterable

from rml.client.core.session import Session
from rml.client.mail.loans import Loan
from rml.client.mail.mail import Mail
from rml.client.mail.streams import Stream
from rml.formats import records
from rml.formats.notes import Command
from rml.formats.records import Bytes
from rml.formats.returns import Return
from rml.ipc import segment

ONLY_COPIES, STALLED, WITHDRAWALS = segment.ONLY_COPIES, segment.STALLED, segment.WITHDRAWALS
KEEP, LET_GO = records.KEEP, records.LET_GO
_RUNS_BETWEEN_REMINDERS = 4096


class Takings:
    def __init__(self, session: Session) -> None:
        self.uncollected = 0  # messages of requests that are done
        self.untaken: dict[int, Mail] = {}  # of those, what still fills the mailbox, by number
        self.only_copies: dict[Mail, None] = {}  # taken, and with no caller yet
        self._loans: set[int] = set()  # the numbers of messages that are read in the arena
        self.marks = 0
        self.owes = False  # marks for which the daemon has yet to make room, or the end of a loan
        self._owed_marks: deque[int] = deque()
        self._ended_loans: deque[int] = deque()
        self._remind_at = _RUNS_BETWEEN_REMINDERS
        self._session = session
        self._port = session.port

    def mark(self, mail: Mail) -> None:
        if mail.taken or not self._session.life.state.attached:
            return
        mail.taken = True
        self.marks += 1
        if self.owes or not self._port.take(mail.number):
            self._owed_marks.append(mail.number)
            self.owes = True
            self._port.set_word(segment.OWED_MARKS, True)
            self.pay()
        elif self._port.runs >= self._remind_at:
            self._remind()

    def _remind(self) -> None:
        self._remind_at = self._port.runs + _RUNS_BETWEEN_REMINDERS
        self._session.tell(Command.REAP)

    def pay(self) -> None:
        """Writes what is owed, as far as there is room."""
        port, marks, ended = self._port, self._owed_marks, self._ended_loans
        while marks and port.take(marks[0]):
            marks.popleft()
        port.set_word(segment.OWED_MARKS, len(marks) > 0)
        freed = False
        while ended and port.mark(LET_GO, ended[0]):
            ended.popleft()
            freed = True
        self.owes = len(marks) + len(ended) > 0
        if port.runs >= self._remind_at or (freed and port.word_after_writing(STALLED)):
            self._remind()

    def await_collection(self, mail: Mail) -> None:
        mail.uncollected = True
        self.uncollected += 1
        if not mail.taken:
            self.untaken[mail.number] = mail

    def take_early(self, mail: Mail) -> None:
        """Frees the mailbox of a message that no caller has yet."""
        self.untaken.pop(mail.number, None)
        if "/" not in (mail.source.name or ""):  # a group's mail ends with its member
            self.only_copies[mail] = None
            self._port.set_word(ONLY_COPIES, len(self.only_copies))
        self.mark(mail)

    def take_uncollected(self) -> None:
        """Their caller may want the senders' next messages first."""
        for mail in list(self.untaken.values()):
            self.take_early(mail)
        self._session.tell(Command.REAP)

    def collected(self, mail: Mail) -> None:
        if mail.uncollected:
            self.uncollected -= 1
            self.untaken.pop(mail.number, None)
        if not mail.taken:
            self.mark(mail)
        elif mail in self.only_copies:
            del self.only_copies[mail]
            if self._session.life.state.before_parting:
                self._port.set_word(ONLY_COPIES, len(self.only_copies))
        mail.lent = None

    def borrow(self, mail: Mail) -> bool:
        """Takes a large message where it lies, if that is in one piece.

        If the session is paused afterwards, the daemon may have withdrawn it first."""
        assert mail.description is not None
        memory = self._port.in_place(mail.description)
        if memory is None:
            return False
        view = memoryview(Loan(memory, mail.number, self._end_loan))
        if len(view) != mail.size or not self._port.mark(KEEP, mail.number):
            return False
        self._loans.add(mail.number)
        mail.keep(view)
        mail.taken = True
        self.marks += 1
        self.take_early(mail)
        self._port.word_after_writing(WITHDRAWALS)
        return True

    def _end_loan(self, number: int) -> None:
        """Any thread may call this, at any moment."""
        session = self._session
        if number not in self._loans or session.life.state.hung_up:
            return
        self._loans.remove(number)
        self._ended_loans.append(number)
        self.owes = True
        if session.life.state.attached and session.agenda.guard.take_if_free():
            try:
                self.pay()
            finally:
                session.agenda.guard.give()

    def withdraw(self, number: int) -> None:
        """Its request may have it, but not hand it back."""
        if self.untaken:
            self.untaken.pop(number, None)

    def revoke(self, mail: Mail) -> None:
        """It was withdrawn while it waited for a receive."""
        self._loans.discard(mail.number)
        self.only_copies.pop(mail, None)
        self._port.set_word(ONLY_COPIES, len(self.only_copies))

    def hand_back(self, streams: Iterable[Stream]) -> None:
        """If this fails, the daemon tells of the loss: in its log, or to a stream's sender."""
        parts: list[Bytes] = []
        for mail in self.only_copies:
            mail.own()
            parts += self._session.shielded(_encode, mail, True, mail.data)
        for stream in streams:
            if stream.own is not None and stream.copied:
                parts += self._session.shielded(_encode, stream.mail, False, stream.own.getbuffer())
        if not (size := sum(map(len, parts))):
            return
        try:
            descriptor = segment.create("rml:returns", size)
            try:
                for part in parts:
                    rest = memoryview(part)
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]
                inode = self._session.pass_descriptor(descriptor)
                self._session.tell(Command.HAND_BACK, inode, size)
            finally:
                os.close(descriptor)
        except OSError:
            return

    def clear(self) -> None:
        self.untaken.clear()
        self.only_copies.clear()


def _encode(mail: Mail, whole: bool, data: Bytes) -> tuple[bytes, Bytes]:
    return Return(mail.number, mail.source.address, mail.tag, mail.missed, whole, data).encode()
