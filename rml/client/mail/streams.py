"""Gathering a stream. What has come of one belongs to the message, not to the receive that matched
it, so a receive that is cancelled, or turns to other mail, loses nothing."""

import io
from collections import deque

from rml.client.core.arguments import Buffer
from rml.client.core.session import Session
from rml.client.mail.mail import Mail
from rml.formats.notes import Command


class Stream:
    def __init__(self, session: Session, mail: Mail) -> None:
        self.mail = mail
        self.copied = 0
        self.own: io.BytesIO | None = None  # those bytes, unless they are in the receive's buffer
        self.shown: deque[tuple[int, int]] = deque()  # pieces in the arena, not yet copied
        self._into: Buffer | None = None  # held from `accept` until `release` or `finish`
        self._session = session

    def accept(self, into: Buffer | None) -> None:
        self._into = into
        if into is None and self.own is None:
            self.own = io.BytesIO()
        self._session.tell(Command.ACCEPT, self.mail.number)

    def release(self) -> bool:
        """It waits for another receive. False if it is lost, for want of memory to wait in."""
        into, self._into = self._into, None
        if self.own is None and self.copied and into is not None:
            try:
                self.own = io.BytesIO(into.copy(self.copied))
            except MemoryError:
                self._session.tell(Command.DISCARD, self.mail.number)
                return False
        self._session.tell(Command.UNMATCHED, self.mail.number)
        return True

    def copy_next(self) -> None:
        offset, size = self.shown[0]
        piece = self._session.segment.arena.part(offset, size)
        if self.own is not None:
            self.own.seek(self.copied)
            self.own.write(piece)
        elif self._into is not None:
            self._into.write_part(self.copied, piece)
        self.shown.popleft()
        self.copied += size
        if self.copied < self.mail.size:  # the last piece is consumed once the mail is taken
            self._session.tell(Command.CONSUMED, self.mail.number)

    def finish(self) -> bytes | None:
        """Its bytes, unless they have gone straight to the receive's buffer."""
        data = None if self.own is None else self.own.getvalue()
        if data is not None and self._into is not None:
            self._into.write(0, data)
        elif self._into is not None:
            self._into.settle()
        self._into = None
        return data
