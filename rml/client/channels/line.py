# cython: nonecheck=False, overflowcheck=False
"""A channel's traffic, once it has a wire: the calls, and which half deals with each frame."""

from collections.abc import Callable

from rml import errors
from rml.client.channels.inbox import Inbox, Receive
from rml.client.channels.outbox import Fate, Outbox, Send
from rml.client.channels.poller import Poller
from rml.client.channels.wire import Wire
from rml.client.core.arguments import Checks
from rml.client.core.session import Session
from rml.client.mail.queues import Source
from rml.formats import channel_frames as frames

HELLO, READY, PING, MESSAGE = frames.HELLO, frames.READY, frames.PING, frames.MESSAGE
BEGIN, PIECE, VOID = frames.BEGIN, frames.PIECE, frames.VOID
ASK, TAKEN, CREDIT = frames.ASK, frames.TAKEN, frames.CREDIT
SYNC, ARRIVED, SOCKET = frames.SYNC, frames.ARRIVED, frames.SOCKET

CLOSED = "the channel is closed"
_FRAMES_A_STEP = 64
_LARGEST = 1 << 60
_TOO_LARGE = "the message has {} bytes, and the limit is {}; see rmld's message_limit"


class Line:
    def __init__(
        self,
        session: Session,
        poller: Poller,
        wire: Wire,
        fate: Fate,
        peer: Source,
        broke: Callable[[BaseException], None],
    ) -> None:
        self.wire = wire
        self.inbox = Inbox(session.agenda, wire, fate, peer)
        self.outbox = Outbox(session.agenda, poller, wire, fate)
        self.heard = 0  # frames
        self.ready = False  # the other end has heard us, and we it
        self.closed = False
        self.reads_on_send = True  # if not, the next message may yet find its receive
        self.exhausted = False  # the latest step read all that there was
        self.after_step: Callable[[], None] | None = None  # while it opens or ends
        self._session, self._poller, self._fate, self._checks = session, poller, fate, Checks()
        self._broke: Callable[[BaseException], None] | None = broke  # None once it has ended
        self._retries = 0
        wire.owner = self

    # Calls.

    def send(self, tag: object, data: object) -> Send:
        send = self.outbox.prepare(self._checks.tag(tag), data)
        if self.closed or self._fate.error is not None or send.size > self._session.message_limit:
            raise self._refusal(send)
        self._poller.heat(self.wire)
        try:
            self.outbox.start(send)
            if not (send.finished or self.reads_on_send):
                self.outbox.push()
        except Exception as error:
            self._break(error)
            raise self._fate.tell() from None
        if not send.finished and self.reads_on_send:
            self.advance()
        return send

    def _refusal(self, send: Send) -> BaseException:
        size, limit, send.data = send.size, self._session.message_limit, None
        if self.closed:
            return errors.Closed(CLOSED)
        if size > limit:
            return ValueError(self._session.shielded(_TOO_LARGE.format, size, limit))
        return self._fate.tell()

    def receive(self, tag: object, into: object, copy: bool, peek: bool) -> Receive:
        return self.post(self.prepare(tag, into, copy, peek))

    def prepare(self, tag: object, into: object, copy: bool, peek: bool) -> Receive:
        checked = 0 if tag is None else self._checks.tag(tag)
        if self.closed:
            raise errors.Closed(CLOSED)
        return self.inbox.prepare(tag is not None, checked, into, copy, peek)

    def take(self, receive: Receive) -> object:
        """Spares a call its wait if the next frame is a small message for it. Otherwise None."""
        wire, receipt = self.wire, None
        if not self._is_idle():
            return None
        try:
            if wire.peek() and wire.kind == MESSAGE:
                receipt = self.inbox.hand_over(receive, wire.word, wire.payload)
            if receipt is not None:
                self._pass_frame(wire)
                self.exhausted, self._poller.unread = False, True
                wire.pay_debts()
                self.inbox.report()
        except Exception as error:
            self._break(error)
        return receipt

    def _is_idle(self) -> bool:
        return self.after_step is None and self.inbox.is_idle() and not self._sends()

    def awaits_frame(self) -> bool:
        """Whether `take` may get the next."""
        if not self._is_idle():
            return False
        self._poller.heat(self.wire)
        return True

    def has_frame(self) -> bool:
        """True also if it is idle no more. A frame may be shown only to be dealt with at once."""
        if self.closed:
            raise errors.Closed(CLOSED)
        try:
            self._refresh_endpoints()
            return not self._is_idle() or self.wire.peek()
        except Exception as error:
            self._break(error)
        return True

    def post(self, receive: Receive) -> Receive:
        if self._broke is not None:
            self._poller.heat(self.wire)
        self._step(receive)
        if not receive.finished:
            receive.enlist()
        return receive

    def isend(self, tag: object, data: object) -> Send:
        return self.send(tag, data)

    def irecv(self, tag: object, into: object, copy: bool) -> Receive:
        return self.receive(tag, into, copy, False)

    def probe(self, tag: object) -> Receive:
        self._look()  # its sender may have taken back what the backlog has
        return self.receive(tag, None, True, True)

    # Progress.

    def advance(self) -> None:
        if self._broke is not None:
            self._step(None)

    def _look(self) -> None:
        """Also at the endpoint, which a call leaves to its wait."""
        try:
            self._refresh_endpoints()
        except Exception as error:
            self._break(error)
        self.advance()

    def _refresh_endpoints(self) -> None:
        for endpoint in self._poller.endpoints:
            endpoint.refresh()

    def _step(self, new: Receive | None) -> None:
        try:
            if new is not None:
                self.inbox.search(new)
                if new.finished:
                    return
            self.wire.refresh()
            self._read()
            self.wire.pay_debts()
            if self.outbox.unfinished:
                self.outbox.push()
            if self.outbox.flushes:
                self._await_confirmation()
        except Exception as error:
            self._break(error)
            if new is not None:
                new.fail(self._fate.copy())
        if self.after_step is not None:
            self.after_step()

    def _read(self) -> None:
        """It stops with the last receive, as the next may spare the next message a copy."""
        wire, wanted = self.wire, self.inbox.wanted()
        for _ in range(_FRAMES_A_STEP):
            self.exhausted = not wire.peek()
            if self.exhausted:
                return
            self._dispatch(wire)
            self._pass_frame(wire)
            if wanted and not self.inbox.wanted():
                break
        self._poller.unread = True

    def _pass_frame(self, wire: Wire) -> None:
        wire.skip()
        self.heard += 1
        self._poller.heat(wire)

    def _dispatch(self, wire: Wire) -> None:
        kind, word = wire.kind, wire.word
        if kind == MESSAGE:
            self.inbox.on_message(word, wire.payload)
        elif kind == PIECE:
            self.inbox.on_piece(word, wire.payload, wire.recalled)
        elif kind == BEGIN and wire.field(0) <= _LARGEST:
            self._begin(wire, wire.field(0), wire.field(1))
        elif kind == VOID:
            self.inbox.on_void(word)
        elif kind == CREDIT:
            self.outbox.on_credit(word)
        elif kind == ASK:
            self.outbox.on_ask(word)
        elif kind == TAKEN:
            self.outbox.on_taken(word)
        elif kind == SYNC:
            wire.tell(ARRIVED, self.inbox.whole)
        elif kind == ARRIVED:
            self.outbox.confirm(word)
        elif kind == HELLO and not self.heard:
            wire.tell(READY, wire.greeted())
        elif kind == READY and not self.ready:
            self.ready = True
            wire.agreed(word)
        elif not (kind == PING or (kind == SOCKET and wire.on_socket(word))):
            raise ValueError("a frame makes no sense")

    def _begin(self, wire: Wire, size: int, address: int) -> None:
        first = wire.beyond_fields()
        if first.size == size and not wire.recalled:
            self.inbox.on_message(wire.word, first)
            return
        number = self.inbox.on_begin(wire.word, size, address)
        if first.size:
            self.inbox.on_piece(number, first, wire.recalled)

    def _await_confirmation(self) -> None:
        if self._retries != self._poller.retries:
            self._retries = self._poller.retries
            self.outbox.look_for_arrival()
        self.look_again()

    def look_again(self) -> None:
        """In a while, even if nothing comes."""
        self._poller.heat(self.wire)
        self._poller.retry_later()

    def waits(self) -> bool:
        return self.inbox.wanted() > 0 or self._sends()

    def _sends(self) -> bool:
        return self.outbox.unfinished > 0 or self.outbox.flushes

    def ping(self) -> None:
        try:
            self.wire.tell(PING, 0)
        except Exception as error:
            self._break(error)

    # The end.

    def _break(self, error: BaseException) -> None:
        if self._broke is not None:
            self._broke(error)

    def close(self) -> None:
        """No more calls, though earlier sends go on."""
        self.closed = True
        for receive in self.inbox.receives():
            receive.cancel(errors.Closed(CLOSED))

    def read_all(self) -> None:
        """Of what is there now. It asks for nothing more."""
        self.wire.mute, heard = True, -1
        while heard != self.heard and self._broke is not None:
            heard = self.heard
            self._look()

    def end(self, arrived: int, cleanly: bool) -> None:
        self._broke = self.after_step = None
        self.wire.mute = True
        self.outbox.end(arrived)
        self.inbox.end()
        self.wire.release(cleanly)

    def forked(self) -> None:
        self._broke = self.after_step = None
        self.wire.forked()
