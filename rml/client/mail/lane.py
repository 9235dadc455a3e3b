# cython: nonecheck=False, overflowcheck=False
"""Where receives meet mail. The user's mail has one lane; groups, calls and answers have theirs."""

from functools import partial
from typing import Any

from rml import errors
from rml.client.core.arguments import Buffer
from rml.client.core.operation import Subject
from rml.client.core.session import Session
from rml.client.mail import queues
from rml.client.mail.mail import Mail
from rml.client.mail.matching import Asking, Backlog, Posted
from rml.client.mail.queues import Source
from rml.client.mail.receipts import Receipts
from rml.client.mail.streams import Stream
from rml.client.mail.taking import Takings
from rml.formats import records
from rml.formats.notes import Command

BY_TAG, _BY_ADDRESS = queues.BY_TAG, queues.BY_NODE | queues.BY_NAME
_TOO_SMALL = "the buffer holds {} bytes, and the message has {}; it stays in the mailbox"


class Receive(Asking):
    """Gives a Message; or an Envelope if it has a buffer to fill, or only peeks."""

    lane: "Lane"
    buffer: Buffer
    into: Buffer | None  # that buffer, from the start until it is collected, withdrawn or put back
    mail: Mail | None  # matched, and with no caller yet
    stream: Stream | None  # that it gathers
    peek: bool
    borrows: bool  # it may take a large message where that lies
    postponed: bool  # its source had gone, but may be back
    unowned: bool  # it has a buffer, and its request is gone
    taken_on_sight: bool  # a filled buffer is collected once its caller knows that it is done

    @property
    def key(self) -> tuple[int | None, str | None, str | None]:
        return self.tag if self.shape & BY_TAG else None, self.source.node, self.source.name

    @property
    def under_way(self) -> bool:
        return self.stream is not None and not (self.held or self.finished)

    def awaited(self) -> str:
        if self.stream is not None:
            return f"the rest of a message from {self.stream.mail.source.address}"
        return "a call" if self.lane.kind == records.CALL else self.wanted(True)

    def instead(self) -> str:
        if self.stream is not None:
            return ""
        return self.lane.backlog.summary(self.source.node if self.source.ranks else None)

    def subject(self) -> Subject:
        _, tag, source = super().subject()
        return "calls" if self.lane.kind == records.CALL else "recv", tag, source

    def succeed(self, result: object) -> None:
        self.result = result
        self.settle()

    def fail(self, error: BaseException) -> None:
        if not self.finished:
            self._let_go()
            self.drop(error)

    def hold(self) -> None:
        self.set_held()
        if self.mail is not None and self.error is None:
            self.lane.await_collection(self, self.mail)

    def noticed(self) -> None:
        if self.taken_on_sight and self.into is not None and self.error is None:
            self._take()

    def dropped(self) -> None:
        self.unowned = self.into is not None
        # The collector may have emptied the lane already.
        if self.unowned and self.finished and self.error is None and self.lane.unowned is not None:
            self.lane.unowned.append(self)

    def collect(self) -> Any:
        if self.error is None:
            self._take()
            self.lane.collect_unowned()
        return self.outcome()

    def _take(self) -> None:
        session, mail = self.lane.session, self.mail
        if mail is None:
            return
        if session.life.closed_here() and self.lane.kind == records.CALL:
            self.error = errors.Closed("the client is closed")  # its caller hears it was not taken
            mail.lent = None
        elif session.life.closed_here() and session.mailbox_stays:
            self.error = errors.Closed("the client is closed, and the message is in its mailbox")
            if session.life.state.before_parting:  # it may yet have to be handed back
                mail.own()
            mail.lent = None
        else:
            self.lane.takings.collected(mail)
        self._let_go()

    def _let_go(self) -> None:
        self.mail = None
        if self.into is not None:
            self.into = None
            self.buffer.release()

    def withdraw(self) -> bool:
        self.lane._unpost(self)
        return True

    def abandon(self, error: BaseException) -> None:
        """If it has matched, the mail is put back."""
        mail = self.mail
        if not self.cancel(error) and mail is not None and self.error is None:
            self.error, self.result = error, None
            self.agenda.whole(lambda: mail.own())
            self._let_go()
            self.agenda.whole(self.lane.offer, mail)


class Lane:
    def __init__(self, session: Session, takings: Takings, kind: int) -> None:
        self.kind = kind
        self.session = session
        self.takings = takings
        self._agenda = session.agenda
        self._hands_back = kind not in records.FLEETING
        self._receipts = Receipts()
        self._spare: Receive | None = None
        self._turns = 0
        self.posted = Posted()
        self.restless = Posted()  # these have a slow stream
        self.clear()

    def clear(self) -> None:
        self.unpost_all()
        self.backlog = Backlog()
        self.slow = Backlog()  # streams that are taken only for want of other mail
        self.unowned: list[Receive] = []  # and done
        self.streams: dict[int, Stream] = {}  # that have begun, by number
        self.gatherers: dict[Stream, Receive] = {}

    def hunger(self) -> int:
        """Its bit, if a receive waits."""
        return 1 << self.kind if self.posted.count or self.restless.count else 0

    def unpost_all(self) -> None:
        for posted in (self.posted, self.restless):
            for receive in posted.all():
                posted.remove(receive)

    def prepare(self, by_tag: bool, tag: int, source: Source, into: object) -> Receive:
        """A receive that has yet to look for mail."""
        receive, self._spare = self._spare, None
        if receive is None:
            receive = Receive.__new__(Receive)
            receive.agenda, receive.lane, receive.returnable = self._agenda, self, True
        if into is not None:
            if receive.buffer is None:
                receive.buffer = Buffer()
            receive.buffer.hold_writable(into)
            receive.into = receive.buffer
        receive.shape = source.shape | (BY_TAG if by_tag else 0)
        receive.tag, receive.source = tag, source
        receive.peek = receive.borrows = receive.moved = receive.postponed = False
        receive.taken_on_sight, receive.polled_in_vain = True, False
        self._turns += 1
        receive.turn = self._turns
        receive.finished = receive.transferred = 0
        return receive

    def reuse(self, receive: Receive) -> None:
        """One whose call has collected it, so that the next call allocates nothing."""
        receive.result = None
        self._spare = receive

    def _backlog_of(self, mail: Mail) -> Backlog:
        return self.slow if mail.slow else self.backlog

    def forget(self, mail: Mail) -> None:
        if mail.place:
            self._backlog_of(mail).remove(mail)

    def _unpost(self, receive: Receive) -> None:
        if receive.stream is None:
            self.posted.remove(receive)
        else:
            self.put_aside(receive.stream)

    def search(self, receive: Receive) -> bool:
        """Matches it with mail that waits. False if there is none."""
        if not self.backlog.count + self.slow.count or self.session.paused():
            return False
        mail = self.backlog.oldest(receive.shape, receive.tag, receive.source)
        if mail is None and receive.stream is None:
            mail = self.slow.oldest(receive.shape, receive.tag, receive.source)
        if mail is None:
            return False
        if self._match(receive, mail):
            self.forget(mail)
        return True

    def offer(self, mail: Mail) -> None:
        """Matches it with a receive that waits, or keeps it."""
        while not self.session.paused():
            receive = self._taker(mail)
            if receive is None:
                break
            if self._match(receive, mail):
                return
        self._backlog_of(mail).take_in(mail)

    def _taker(self, mail: Mail) -> Receive | None:
        receive = self.posted.earliest(mail)
        if self.restless.count and not mail.slow:
            other = self.restless.earliest(mail)
            if other is not None and (receive is None or other.turn < receive.turn):
                receive = other
        return receive  # type: ignore[return-value]

    def _offer_soon(self, mail: Mail) -> None:
        """Not in the middle of another match."""
        mail.own()
        self._backlog_of(mail).add(mail)
        self._agenda.callbacks.append(partial(self._offer_again, mail))

    def _offer_again(self, mail: Mail) -> None:
        if mail.place and self.session.life.state.attached:
            self.forget(mail)
            self.offer(mail)

    def _match(self, receive: Receive, mail: Mail) -> bool:
        """True if the receive takes the mail."""
        self._unpost(receive)
        if receive.peek:
            receive.succeed(self._receipt(receive, mail))
            return False
        if not self._fits(receive, mail):
            text = self.session.shielded(_TOO_SMALL.format, receive.buffer.size, mail.size)
            receive.fail(ValueError(text))
            return False
        if mail.streamed():
            self._bind(receive, mail)
            return True
        if mail.description is not None:
            return self._copy_out(receive, mail)
        self._fill(receive, mail)
        self._complete(receive, mail)
        return True

    def hand_over(self, receive: Receive, mail: Mail) -> object:
        """Matches, completes and collects in one. None if that takes more than a short copy."""
        if mail.description is not None or not self._fits(receive, mail) or mail.taken:
            return None
        self._fill(receive, mail)
        receipt = self._receipt(receive, mail)
        self.takings.collected(mail)
        receive._let_go()
        if self.takings.uncollected:
            self.collect_unowned()
        return receipt

    def _fits(self, receive: Receive, mail: Mail) -> bool:
        return receive.into is None or mail.size <= receive.into.size

    def _fill(self, receive: Receive, mail: Mail) -> None:
        if receive.into is None:
            return
        if mail.lent is None:
            receive.into.write(0, mail.data)
        else:
            receive.into.fill(mail.lent, mail.size)
            mail.lent = receive.into

    def _copy_out(self, receive: Receive, mail: Mail) -> bool:
        """From here on a large message's bytes are ours, as the daemon's may go."""
        data = None
        try:
            borrowed = receive.borrows and self.takings.borrow(mail)
            if not borrowed and mail.description is not None:
                data = self.session.port.gather(mail.description, receive.into)
        except MemoryError as error:
            receive.fail(error)
            return False
        if self.session.paused():  # the pages may have been reused under us
            self.posted.add(receive)
            return False
        if data is not None:
            mail.keep(data)
        elif not borrowed:
            mail.lent, mail.description = receive.into, None
        self._complete(receive, mail)
        return True

    def _complete(self, receive: Receive, mail: Mail) -> None:
        receive.mail, receive.transferred = mail, mail.size
        receive.succeed(self._receipt(receive, mail))
        if receive.held:
            self.await_collection(receive, mail)

    def _receipt(self, receive: Receive, mail: Mail) -> object:
        data: Any = None
        if receive.into is None and not receive.peek:
            mail.own()
            data = mail.data
            if receive.borrows:
                data = memoryview(data)
            elif type(data) is not bytes:  # borrowed for a receive that was interrupted
                data = bytes(data)
        ranks, source = receive.source.ranks, mail.source
        if ranks is not None:
            return self._receipts.from_member(ranks, source.name, mail.tag, mail.size, data)
        if data is None:
            return self._receipts.envelope(source.address, mail.tag, mail.size, mail.missed)
        return self._receipts.message(source.address, mail.tag, data, mail.missed)

    def await_collection(self, receive: Receive, mail: Mail) -> None:
        self.takings.await_collection(mail)
        if receive.unowned:
            self.unowned.append(receive)

    def collect_unowned(self) -> None:
        """Their caller goes by a later receive to know that their buffers are filled."""
        if self.unowned:
            unowned, self.unowned = self.unowned, []
            for receive in unowned:
                receive.noticed()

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
        if receive.source.shape != _BY_ADDRESS:
            self.restless.add(receive)
            self._agenda.callbacks.append(partial(self._look, receive))

    def _look(self, receive: Receive) -> None:
        stream = receive.stream
        if stream is not None and stream in self.gatherers and stream.mail.slow:
            self.search(receive)

    def show_piece(self, stream: Stream, offset: int, size: int) -> None:
        stream.shown.append((offset, size))
        if stream.mail.slow:
            self.set_slow(stream, False)
        self._gather(stream)

    def set_slow(self, stream: Stream, slow: bool) -> None:
        self.forget(stream.mail)
        stream.mail.slow = slow
        if stream not in self.gatherers:
            self._offer_soon(stream.mail)
        elif slow:
            self._look_elsewhere(self.gatherers[stream])
        else:
            self.restless.remove(self.gatherers[stream])

    def _gather(self, stream: Stream) -> None:
        receive = self.gatherers.get(stream)
        if receive is None:
            return
        try:
            while stream.shown:
                stream.copy_next()
                receive.transferred, receive.moved = stream.copied, True
        except MemoryError as error:
            receive.cancel(error)
            return
        mail = stream.mail
        if stream.copied != mail.size or self.session.paused():
            return
        mail.data, mail.description, mail.slow = stream.finish(), None, False
        if mail.data is None:
            mail.lent = receive.into
        self._unbind(self.streams.pop(mail.number))
        self._complete(receive, mail)
        # At once, as its sender's later mail waits for that.
        self.takings.take_early(mail) if self._hands_back else self.takings.mark(mail)
        self.session.tell(Command.CONSUMED, mail.number)

    # Mail that the daemon takes back.

    def withdraw(self, number: int) -> None:
        mail = self.backlog.numbered(number) or self.slow.numbered(number)
        if mail is not None:
            self.forget(mail)
            if mail.taken:
                self.takings.revoke(mail)
        stream = self.streams.pop(number, None) if self.streams else None
        if stream is not None and stream in self.gatherers:
            receive = self.gatherers[stream]
            self._unbind(stream)
            receive.transferred = 0
            self.posted.add(receive)
            self.session.held_up = True

    def resume(self) -> None:
        """Every receive sees what gathered during the pause before any of them sees newer mail."""
        for stream in list(self.streams.values()):
            self._gather(stream)
        if self.backlog.count + self.slow.count:
            for receive in self.posted.all() + self.restless.all():
                if not receive.finished:
                    self.search(receive)
