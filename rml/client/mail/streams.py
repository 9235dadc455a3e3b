"""Gathering streams. What has come of one belongs to the message, not to the receive that matched
it, so a receive that is cancelled, or turns to other mail, loses nothing."""

import io
from collections import deque
from typing import TYPE_CHECKING

from rml.client.core.guard import write_at
from rml.client.mail.matching import Mail
from rml.formats.notes import Command, Notice
from rml.ipc._native import copy_piece

if TYPE_CHECKING:
    from rml.client.engine import Core
    from rml.client.mail.receiving import Lane, Receive, Receiver


class Stream:
    def __init__(self, mail: Mail, lane: "Lane") -> None:
        self.mail = mail
        self.lane = lane
        self.receive: Receive | None = None
        self.copied = 0
        self.own: io.BytesIO | None = None  # those bytes, unless they are in the receive's buffer
        self.shown: deque[tuple[int, int]] = deque()  # pieces in the arena, not yet copied


class Streams:
    def __init__(self, core: "Core", receiver: "Receiver") -> None:
        self.begun: dict[int, Stream] = {}
        self._core = core
        self._receiver = receiver
        core.handlers.update({Notice.PIECE: self._piece, Notice.SLOW: self._slow})

    def bind(self, receive: "Receive", mail: Mail) -> None:
        stream = self.begun.setdefault(mail.number, Stream(mail, receive.lane))
        stream.receive = receive
        receive.transferred, receive.gathering = stream.copied, True
        if receive.into is None and stream.own is None:
            stream.own = io.BytesIO()
        self._core.tell(Command.ACCEPT, mail.number)
        if mail.slow:
            self._receiver.look_elsewhere(receive)
        self._core.callbacks.append(lambda: self._copy_shown(stream))  # once it is off the backlog

    def unbind(self, receive: "Receive") -> None:
        """The stream waits for another receive."""
        mail, receive.mail, receive.gathering = receive.mail, None, False
        stream = self.begun.get(mail.number) if mail else None
        if stream is None or stream.receive is not receive:
            return
        receive.lane.restless.remove(receive)
        stream.receive = None
        if stream.own is None and stream.copied and receive.into is not None:
            try:
                stream.own = self._core.guard.copy(io.BytesIO, receive.into[: stream.copied])
            except MemoryError:
                del self.begun[stream.mail.number]
                self._core.tell(Command.DISCARD, stream.mail.number)
                return
        self._core.tell(Command.UNMATCHED, stream.mail.number)
        self._receiver.offer_soon(stream.lane, stream.mail)

    def _piece(self, number: int, offset: int, size: int) -> None:
        if stream := self.begun.get(number):
            stream.shown.append((offset, size))
            self._set_slow(stream, False)
            self._copy_shown(stream)

    def _slow(self, number: int) -> None:
        if stream := self.begun.get(number):
            self._set_slow(stream, True)

    def _set_slow(self, stream: Stream, slow: bool) -> None:
        mail, receive = stream.mail, stream.receive
        if mail.slow == slow:
            return
        if receive is None:
            stream.lane.forget(mail.number)
        mail.slow = slow
        if receive is None:
            self._receiver.offer_soon(stream.lane, mail)
        elif slow:
            self._receiver.look_elsewhere(receive)
        else:
            stream.lane.restless.remove(receive)

    def _copy_shown(self, stream: Stream) -> None:
        core, receive = self._core, stream.receive
        if receive is None or self.begun.get(stream.mail.number) is not stream:
            return
        try:
            while stream.shown:
                offset, size = stream.shown[0]
                self._copy(stream, receive, core.segment.arena[offset : offset + size])
                stream.shown.popleft()
                receive.transferred = stream.copied = stream.copied + size
                receive.moved = True
                if stream.copied < stream.mail.size:
                    core.tell(Command.CONSUMED, stream.mail.number)
        except MemoryError as error:
            receive.cancel(error)
            return
        if stream.copied == stream.mail.size and not self._receiver.paused:
            self._finish(stream, receive)

    def _copy(self, stream: Stream, receive: "Receive", piece: memoryview) -> None:
        if stream.own is not None:
            self._core.guard.copy(write_at, stream.own, stream.copied, piece)
        elif receive.into is not None:
            self._core.guard.copy(copy_piece, receive.into[stream.copied :], piece)

    def _finish(self, stream: Stream, receive: "Receive") -> None:
        """It is taken at once, as its sender's later mail waits for that."""
        data = None if stream.own is None else stream.own.getvalue()
        if data is not None and receive.into is not None:
            self._core.guard.copy(copy_piece, receive.into, data)
        del self.begun[stream.mail.number]
        stream.lane.restless.remove(receive)
        stream.mail.slow = receive.gathering = False
        self._receiver.complete(receive, stream.mail, data)
        self._receiver.take_early(receive)
        self._core.tell(Command.CONSUMED, stream.mail.number)

    def resume(self) -> None:
        """After a pause."""
        for stream in list(self.begun.values()):
            self._copy_shown(stream)

    def withdrawn(self, number: int) -> None:
        stream = self.begun.pop(number, None)
        if stream is not None and (receive := stream.receive):
            stream.lane.restless.remove(receive)
            receive.mail, receive.transferred, receive.gathering = None, 0, False
            stream.lane.posted.add(receive)
