"""Where receives meet mail. The user's mail has one lane, and that of collectives another."""

from collections import deque
from functools import partial
from itertools import count
from typing import Any

from rml import errors
from rml.address import Key
from rml.client.core.operation import Operation
from rml.client.core.results import envelope_of
from rml.client.core.session import Session
from rml.client.mail.matching import Backlog, Mail, Posted, shape_of
from rml.client.mail.streams import Stream
from rml.client.mail.taking import Takings
from rml.formats.notes import Command


class Receive(Operation[Any]):
    """Gives a Message; or an Envelope if it has a buffer to fill, or only peeks."""

    what = "a matching message"
    mail: Mail | None = None  # matched, and with no caller yet
    stream: Stream | None = None  # that it gathers
    postponed = False  # its source had gone, but may be back
    unowned = False  # it has a buffer, and its request is gone
    taken_on_sight = True  # a filled buffer is collected once its caller knows that it is done

    def __init__(self, lane: "Lane", key: Key, into: memoryview | None, peek: bool) -> None:
        self.lane = lane
        self.key, self.shape = key, shape_of(key)
        self.turn = next(lane.turns)
        self.into = into  # held until it is collected, withdrawn or put back
        self.peek = peek
        super().__init__(lane.session.agenda)  # last: from then on, `close` may withdraw it

    @property
    def streaming(self) -> bool:
        return self.stream is not None and not (self.held or self.finished)

    def awaited(self) -> str:
        if self.stream is None:
            return self.what
        return f"the rest of a message from {self.stream.mail.message.source}"

    def hold(self) -> None:
        super().hold()
        if self.mail is not None and self.finished and self.error is None:
            self.lane.await_collection(self, self.mail)

    def noticed(self) -> None:
        if self.taken_on_sight and self.into is not None and self.error is None:
            self._take()

    def dropped(self) -> None:
        self.unowned = self.into is not None
        if self.unowned and self.finished and self.error is None:
            self.lane.unowned.append(self)

    def collect(self) -> Any:
        if self.error is None:
            self._take()
            # Their caller goes by a later receive to know that their buffers are filled.
            while self.lane.unowned:
                self.lane.unowned.popleft().noticed()
        self.mail = self.into = None
        return super().collect()

    def _take(self) -> None:
        session, mail = self.lane.session, self.mail
        if mail is None:
            return
        if session.life.closed_here and session.mailbox_stays:
            self.error = errors.Closed("the client is closed, and the message is in its mailbox")
            return
        self.mail = self.into = None
        self.lane.takings.collected(mail)

    def withdraw(self) -> bool:
        self.lane.posted.remove(self)
        if self.stream is not None:
            self.lane.put_aside(self.stream)
        self.into = None
        return True

    def abandon(self, error: BaseException) -> None:
        """If it has matched, the mail is put back."""
        if not self.cancel(error) and self.mail is not None and self.error is None:
            mail, self.mail, self.into, self.error = self.mail, None, None, error
            if mail.lent is not None:
                mail.keep_copy(bytes(mail.lent))
            self.lane.offer(mail)


class Lane:
    def __init__(self, session: Session, takings: Takings, *, hands_back: bool) -> None:
        self.session = session
        self.takings = takings
        self.turns = count()
        self._agenda = session.agenda
        self._take_early = takings.take_early if hands_back else takings.mark
        self.clear()

    def clear(self) -> None:
        self.backlog = Backlog()
        self.slow = Backlog()  # streams that are taken only for want of other mail
        self.posted: Posted[Receive] = Posted()
        self.restless: Posted[Receive] = Posted()  # these have such a stream
        self.unowned: deque[Receive] = deque()  # and done
        self.streams: dict[int, Stream] = {}  # that have begun, by number
        self.gatherers: dict[Stream, Receive] = {}

    @property
    def waits(self) -> bool:
        return bool(self.posted.shapes or self.restless.shapes)

    def _keep(self, mail: Mail) -> None:
        (self.slow if mail.slow else self.backlog).add(mail)

    def forget(self, number: int) -> None:
        self.backlog.remove(number)
        self.slow.remove(number)

    def search(self, receive: Receive) -> bool:
        """Matches it with mail that waits. False if there is none."""
        if self.session.paused:
            return False
        key = receive.key
        mail = self.backlog.oldest(key) or (None if receive.stream else self.slow.oldest(key))
        if mail is not None:
            self._agenda.whole(self._match_waiting, receive, mail)
        return mail is not None

    def _match_waiting(self, receive: Receive, mail: Mail) -> None:
        if self._match(receive, mail):
            self.forget(mail.number)

    def offer(self, mail: Mail) -> None:
        """Matches it with a receive that waits, or keeps it."""
        while not self.session.paused and (receive := self._taker(mail)):
            self.posted.remove(receive)
            if self._match(receive, mail):
                return
        self._keep(mail)

    def _taker(self, mail: Mail) -> Receive | None:
        receive = self.posted.earliest(mail)
        if self.restless.shapes and not mail.slow and (other := self.restless.earliest(mail)):
            return other if receive is None or other.turn < receive.turn else receive
        return receive

    def _offer_soon(self, mail: Mail) -> None:
        """Not in the middle of another match."""

        def offer() -> None:
            if mail.number in self.backlog.all or mail.number in self.slow.all:
                self.forget(mail.number)
                self.offer(mail)

        self._keep(mail)
        self._agenda.callbacks.append(offer)

    def _match(self, receive: Receive, mail: Mail) -> bool:
        """True if the receive takes the mail."""
        message, into = mail.message, receive.into
        if receive.stream is not None:
            self.put_aside(receive.stream)
        if receive.peek:
            receive.finish(envelope_of(message, mail.size))
            return False
        if into is not None and len(into) < mail.size:
            text = f"the buffer holds {len(into)} bytes, and the message has {mail.size}"
            receive.fail(ValueError(f"{text}; it stays in the mailbox"))
            return False
        if not mail.large:
            if into is not None:
                into[: mail.size] = message.data
            self._complete(receive, mail, None)
        elif not mail.streamed:
            return self._copy_out(receive, mail)
        else:
            self._bind(receive, mail)
        return True

    def _copy_out(self, receive: Receive, mail: Mail) -> bool:
        gather = partial(self._agenda.guard.copy, self.session.port.gather, mail.message.data)
        try:
            data = gather() if receive.into is None else gather(receive.into)
        except MemoryError as error:
            receive.fail(error)
            return False
        if self.session.paused:  # the pages may have been reused under us
            self.posted.add(receive)
            return False
        self._complete(receive, mail, data)
        return True

    def _complete(self, receive: Receive, mail: Mail, data: bytes | None) -> None:
        """From here on a large message's bytes are ours, as the daemon's may go."""
        receive.mail, receive.transferred = mail, mail.size
        if receive.into is not None:
            mail.lent = receive.into[: mail.size] if mail.large else None
            receive.finish(envelope_of(mail.message, mail.size))
        else:
            if data is not None:
                mail.keep_copy(data)
            receive.finish(mail.message)
        if receive.held:
            self.await_collection(receive, mail)

    def await_collection(self, receive: Receive, mail: Mail) -> None:
        self.takings.uncollected.add(mail)
        self.takings.untaken[mail] = None
        if receive.unowned:
            self.unowned.append(receive)

    # Streams.

    def _bind(self, receive: Receive, mail: Mail) -> None:
        stream = self.streams.setdefault(mail.number, Stream(self.session, mail))
        self.gatherers[stream] = receive
        receive.stream, receive.transferred = stream, stream.copied
        stream.accept(receive.into)
        if mail.slow:
            self._look_elsewhere(receive)
        self._agenda.callbacks.append(partial(self._gather, stream))  # once it is off the backlog

    def _unbind(self, stream: Stream) -> None:
        receive = self.gatherers.pop(stream)
        receive.stream = None
        self.restless.remove(receive)

    def put_aside(self, stream: Stream) -> None:
        self._unbind(stream)
        if stream.release():
            self._offer_soon(stream.mail)
        else:
            del self.streams[stream.mail.number]

    def _look_elsewhere(self, receive: Receive) -> None:
        """Its stream is slow, so it takes another sender's mail if there is any."""

        def look() -> None:
            if receive.stream in self.gatherers and receive.stream.mail.slow:
                self.search(receive)

        if None in receive.key[1:]:
            self.restless.add(receive)
            self._agenda.callbacks.append(look)

    def show_piece(self, stream: Stream, offset: int, size: int) -> None:
        stream.shown.append((offset, size))
        if stream.mail.slow:
            self.set_slow(stream, False)
        self._gather(stream)

    def set_slow(self, stream: Stream, slow: bool) -> None:
        stream.mail.slow = slow
        if stream not in self.gatherers:
            self.forget(stream.mail.number)
            self._offer_soon(stream.mail)
        elif slow:
            self._look_elsewhere(self.gatherers[stream])
        else:
            self.restless.remove(self.gatherers[stream])

    def _gather(self, stream: Stream) -> None:
        if (receive := self.gatherers.get(stream)) is None:
            return
        try:
            while stream.shown:
                stream.copy_next()
                receive.transferred, receive.moved = stream.copied, True
        except MemoryError as error:
            receive.cancel(error)
            return
        mail = stream.mail
        if stream.copied == mail.size and not self.session.paused:
            data, mail.slow = stream.finish(), False
            self._unbind(self.streams.pop(mail.number))
            self._complete(receive, mail, data)
            self._take_early(mail)  # as its sender's later mail waits for that
            self.session.tell(Command.CONSUMED, mail.number)

    # Mail that the daemon takes back.

    def withdraw(self, number: int) -> None:
        self.forget(number)
        stream = self.streams.pop(number, None)
        if stream is not None and (receive := self.gatherers.get(stream)):
            self._unbind(stream)
            receive.transferred = 0
            self.posted.add(receive)

    def resume(self) -> None:
        """Every receive sees what gathered during the pause before any of them sees newer mail."""
        for stream in list(self.streams.values()):
            self._gather(stream)
        for receive in self.posted:
            self.posted.remove(receive)
            if not self.search(receive):
                self.posted.add(receive)
        for receive in self.restless:
            self.search(receive)
