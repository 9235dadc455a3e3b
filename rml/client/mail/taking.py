"""A message stays in its mailbox until it is marked taken here. That happens once the caller has
it, or else sooner, with the duty to hand it back if the client ends first."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable

from rml.client.core.session import Session
from rml.client.mail.matching import Mail
from rml.client.mail.streams import Stream
from rml.formats.notes import Command
from rml.formats.records import Bytes
from rml.formats.returns import Return
from rml.ipc import segment

_MARKS_BETWEEN_REMINDERS = 4096


class Takings:
    def __init__(self, session: Session) -> None:
        self.uncollected: set[Mail] = set()  # of requests that are done
        self.untaken: dict[Mail, None] = {}  # of that, what still fills the mailbox
        self.only_copies: dict[Mail, None] = {}  # taken, and with no caller yet
        self.owed_marks: deque[int] = deque()  # for which the daemon has yet to make room
        self.marks = 0
        self._session = session

    def mark(self, mail: Mail) -> None:
        session = self._session
        if mail.taken or not session.life.state.attached:
            return
        mail.taken = True
        if self.owed_marks or not session.port.take(mail.number):
            self.owed_marks.append(mail.number)
        self.marks += 1
        if not self.marks % _MARKS_BETWEEN_REMINDERS:
            session.tell(Command.REAP)

    def take_early(self, mail: Mail) -> None:
        """Frees the mailbox of a message that no caller has yet."""
        self.untaken.pop(mail, None)
        self.only_copies[mail] = None
        self._session.words[segment.ONLY_COPIES] = len(self.only_copies)
        self.mark(mail)

    def take_uncollected(self) -> None:
        """Their caller may want the senders' next messages first."""
        for mail in list(self.untaken):
            self.take_early(mail)
        self._session.tell(Command.REAP)

    def collected(self, mail: Mail) -> None:
        self.mark(mail)
        if self.uncollected:
            self.uncollected.discard(mail)
            self.untaken.pop(mail, None)
        if self.only_copies:
            self.only_copies.pop(mail, None)
        mail.lent = None

    def hand_back(self, streams: Iterable[Stream]) -> None:
        """If this fails, the daemon tells of the loss: in its log, or to a stream's sender."""
        parts = [part for mail in self.only_copies for part in _encode(mail, True, mail.data)]
        for stream in streams:
            if stream.own is not None and stream.copied:
                parts += _encode(stream.mail, False, stream.own.getbuffer())
        if not (size := sum(map(len, parts))):
            return
        with contextlib.suppress(OSError), open(segment.create("rml:returns", size), "wb") as file:
            file.writelines(parts)
            file.flush()
            self._session.pass_descriptor(file.fileno())
            self._session.tell(Command.HAND_BACK, os.fstat(file.fileno()).st_ino, size)

    def clear(self) -> None:
        for held in (self.uncollected, self.untaken, self.only_copies):
            held.clear()


def _encode(mail: Mail, whole: bool, data: Bytes) -> tuple[bytes, Bytes]:
    message = mail.message
    return Return(mail.number, message.source, message.tag, message.missed, whole, data).encode()
