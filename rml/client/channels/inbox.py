# cython: nonecheck=False, overflowcheck=False
"""The receiving half of a channel's end. Receives and messages meet in mail's matcher.

- A large message is matched when it begins. Its bytes go straight to the receive's buffer, and move
  out again if that receive gives up.
- One that the channel's end cuts short stays in its place, so that no later one is taken for it.
"""

from typing import Any

from rml import limits
from rml.client.channels.outbox import Fate
from rml.client.channels.wire import Wire
from rml.client.core.arguments import Buffer, Sink
from rml.client.core.operation import Agenda, Subject
from rml.client.mail import queues
from rml.client.mail.mail import Mail
from rml.client.mail.matching import Asking, Backlog, Posted
from rml.client.mail.queues import Source
from rml.client.mail.receipts import Receipts
from rml.formats import channel_frames as frames

ASK, TAKEN, CREDIT, BY_TAG = frames.ASK, frames.TAKEN, frames.CREDIT, queues.BY_TAG
UNASKED, WINDOW = limits.CHANNEL_UNASKED, limits.CHANNEL_WINDOW
_FULL = ", which is full of others that nobody has received"
_TOO_SMALL = "the buffer holds {} bytes, and the message has {}; it stays in the channel"

_turns = 0


class Arrival:
    """A large message that is not whole yet."""

    mail: Mail
    receive: "Receive | None"
    target: Buffer | None  # that receive's buffer, or else the mail's own bytes
    filled: int
    address: int  # from which it may be copied
    flows: bool


class Receive(Asking):
    """Gives a Message; or an Envelope if it has a buffer to fill, or only peeks."""

    inbox: "Inbox"
    buffer: Buffer
    into: Buffer | None  # that one, while it holds the caller's
    sink: Sink | None  # which a message goes to instead, if it comes in one frame
    mail: Mail | None  # that it can put back
    arrival: Arrival | None
    peek: bool
    borrows: bool
    roams: bool  # it takes a message from any channel of a crowd

    @property
    def under_way(self) -> bool:
        return self.arrival is not None and not (self.held or self.finished)

    def awaited(self) -> str:
        if self.roams and self.arrival is None:
            return self.wanted(False)
        what = self.wanted(False) if self.arrival is None else "the rest of a message"
        full = _FULL if self.arrival is None and self.inbox.is_full() else ""
        return f"{what} on the channel to {self.source.address}{full}"

    def instead(self) -> str:
        return "" if self.roams or self.arrival is not None else self.inbox._backlog.summary()

    def subject(self) -> Subject:
        tag = self.tag if self.shape & BY_TAG else None
        return "channel.recv", tag, None if self.roams else self.source.address

    def fits(self, size: int) -> bool:
        return self.into is None or size <= self.into.size

    def hold(self) -> None:
        self.set_held()
        if self.finished:
            self.let_go()

    def let_go(self) -> None:
        self.mail = self.sink = None
        if self.into is not None:
            self.into.release()
            self.into = None

    def _conclude(self) -> None:
        if self.held or self.error is not None:
            self.let_go()
        self.settle()

    def collect(self) -> Any:
        self.let_go()
        if self.error is not None:
            self.inbox.fate.collected(self.error)
        return self.outcome()

    def withdraw(self) -> bool:
        self.agenda.whole(self.inbox.unpost, self)
        return True

    def abandon(self, error: BaseException) -> None:
        """If it has matched, the message is put back."""
        mail = self.mail
        if not self.cancel(error) and mail is not None:
            self.error, self.result = error, None
            self.agenda.whole(self.inbox.put_back, mail, self)

    def worth_an_echo(self, round_: int) -> bool:
        return False


class Roamers:
    """What an inbox knows of its crowd: the receives that take a message from any of them."""

    ranks: dict[str, int]
    posted: Posted

    def search(self, receive: Receive) -> None:
        raise NotImplementedError

    def thin(self) -> None:
        """One of the inboxes has ended."""
        raise NotImplementedError


class Inbox:
    def __init__(self, agenda: Agenda, wire: Wire, fate: Fate, peer: Source) -> None:
        self.fate = fate
        self.whole = 0  # messages that have arrived
        self._agenda, self._wire, self._peer = agenda, wire, peer
        self._backlog, self._posted, self._receipts = Backlog(), Posted(), Receipts()
        self._arrivals: dict[int, Arrival] = {}
        self._gathering = 0  # receives that have one of those
        self._numbers = 0
        self._crowd: Roamers | None = None
        self._charged = self._taken = self._reported = 0  # of the window
        self._spare: Receive | None = None
        self._spare_mail: Mail | None = None
        self._ended = False

    def wanted(self) -> int:
        wanted = self._posted.count + self._gathering
        return wanted if self._crowd is None else wanted + self._crowd.posted.count

    def prepare(self, by_tag: bool, tag: int, into: object, copy: bool, peek: bool) -> Receive:
        global _turns
        receive, self._spare = self._spare, None
        if receive is None:
            receive = Receive.__new__(Receive)
            receive.agenda, receive.inbox, receive.returnable = self._agenda, self, True
            receive.buffer = Buffer.__new__(Buffer)
        if into is not None:
            receive.buffer.hold_writable(into)
            receive.into = receive.buffer
        receive.shape, receive.tag, receive.source = BY_TAG if by_tag else 0, tag, self._peer
        receive.borrows, receive.peek = not copy, peek
        receive.moved = receive.polled_in_vain = False
        receive.finished = receive.transferred = 0
        receive.turn = _turns = _turns + 1
        return receive

    def reuse(self, receive: Receive) -> None:
        """One whose call has collected it, so that the next call allocates nothing."""
        receive.result = None
        self._spare = None if self._ended else receive

    def is_idle(self) -> bool:
        """Nothing waits here, so the next message is for the next receive if they match."""
        return not (self._backlog.count or self.wanted() or self._ended)

    def hand_over(self, receive: Receive, tag: int, payload: Buffer) -> object:
        """Admits, matches and collects a small message in one. None if it is not for that one.

        The caller has to `report`, once the message is safe from an error of the wire."""
        if not (receive.has_tag(tag) and receive.fits(payload.size)):
            return None
        mail = self._admit_whole(tag, payload)
        self._fill(receive, mail)
        receipt = self._receipt(receive, mail)
        self._taken += self.fate.cost(mail.size)
        receive.let_go()
        mail.keep(b"")
        self._spare_mail = mail
        return receipt

    def search(self, receive: Receive) -> None:
        if receive.roams and self._crowd is not None:
            self._crowd.search(receive)
            return
        mail = self._backlog.oldest(receive.shape, receive.tag, self._peer)
        if mail is not None:
            self._match(receive, mail)
        elif self._ended:
            receive.fail(self.fate.copy())
        else:
            self._posted.add(receive)

    def _offer(self, mail: Mail) -> None:
        """Matches it with a receive that waits, or keeps it."""
        while (receive := self._taker(mail)) is not None:
            self._posted_with(receive).remove(receive)
            if self._match(receive, mail):
                return
        mail.own()
        self._backlog.add(mail)

    def _taker(self, mail: Mail) -> Receive | None:
        receive = self._posted.earliest(mail)
        if self._crowd is not None:
            other = self._crowd.posted.earliest(mail)
            if other is not None and (receive is None or other.turn < receive.turn):
                receive = other
        return receive  # type: ignore[return-value]

    def _posted_with(self, receive: Receive) -> Posted:
        return self._crowd.posted if receive.roams and self._crowd is not None else self._posted

    def oldest(self, tag: int) -> Mail | None:
        return self._backlog.oldest(BY_TAG, tag, self._peer)

    def drop(self, mail: Mail) -> None:
        """A whole one."""
        self._unlist(mail)
        self._give_credit(mail)

    def _match(self, receive: Receive, mail: Mail) -> bool:
        """True if the receive takes the message."""
        arrival = self._arrivals.get(mail.number) if self._arrivals else None
        receive.inbox, receive.source = self, self._peer
        if arrival is not None and self._ended:
            receive.fail(self.fate.copy())
        elif receive.peek:
            self._finish(receive, mail)
        elif not receive.fits(mail.size):
            text = self._agenda.guard.shielded(_TOO_SMALL.format, receive.buffer.size, mail.size)
            receive.fail(ValueError(text))
        elif arrival is not None:
            return self._bind(receive, arrival)
        else:
            self._unlist(mail)
            self._fill(receive, mail)
            self._complete(receive, mail)
            return True
        return False

    def _unlist(self, mail: Mail) -> None:
        if mail.place:
            self._backlog.remove(mail)

    def _fill(self, receive: Receive, mail: Mail) -> None:
        if receive.into is None:
            mail.own()
        elif mail.lent is None:
            receive.into.write(0, mail.data)
        elif receive.sink is not None:
            receive.sink.take(mail.lent)
        else:
            receive.into.fill(mail.lent, mail.size)
            mail.lent = receive.into

    def _complete(self, receive: Receive, mail: Mail) -> None:
        receive.mail, receive.transferred = mail, mail.size
        self._finish(receive, mail)
        self._give_credit(mail)

    def _finish(self, receive: Receive, mail: Mail) -> None:
        receive.result = self._receipt(receive, mail)
        receive._conclude()

    def _receipt(self, receive: Receive, mail: Mail) -> object:
        source, data = self._peer.address, None
        if receive.into is None and not receive.peek:
            data = memoryview(mail.data) if receive.borrows else mail.data  # type: ignore[arg-type]
        if self._crowd is not None:
            return self._receipts.from_member(self._crowd.ranks, source, mail.tag, mail.size, data)
        if data is None:
            return self._receipts.envelope(source, mail.tag, mail.size, 0)
        return self._receipts.message(source, mail.tag, data, 0)

    def put_back(self, mail: Mail, receive: Receive) -> None:
        mail.own()
        receive.let_go()
        self._offer(mail)

    def unpost(self, receive: Receive) -> None:
        arrival = receive.arrival
        if arrival is None:
            self._posted_with(receive).remove(receive)
            return
        self._unbind(arrival)
        if receive.into is not None:
            self._move(arrival, self._allocate(arrival.mail) if arrival.filled else None)
        self._offer(arrival.mail)

    # The window.

    def _admit(self, tag: int, size: int) -> Mail:
        mail, self._spare_mail = self._spare_mail, None
        if mail is None:
            mail = Mail.__new__(Mail)
            mail.source = self._peer
        mail.number = self._numbers = self._numbers + 1
        mail.tag, mail.size = tag, size
        self._charged += self.fate.cost(size)
        if self._charged - self._reported > WINDOW:
            raise ValueError("it sent more than the window allows")
        return mail

    def _admit_whole(self, tag: int, payload: Buffer) -> Mail:
        mail = self._admit(tag, payload.size)
        mail.lent = payload
        self.whole += 1
        return mail

    def _give_credit(self, mail: Mail) -> None:
        if not mail.taken:
            mail.taken = True
            self._taken += self.fate.cost(mail.size)
            self.report()

    def is_full(self) -> bool:
        """So that the sender may be waiting for room."""
        return self._charged + self.fate.cost(UNASKED) - self._reported > WINDOW

    def report(self) -> None:
        if self._taken - self._reported >= (1 if self.is_full() else WINDOW // 4):
            self._reported = self._taken
            self._wire.tell(CREDIT, self._taken)

    # What the sender says.

    def on_message(self, tag: int, payload: Buffer) -> None:
        self._offer(self._admit_whole(tag, payload))
        self.report()

    def on_begin(self, tag: int, size: int, address: int) -> int:
        """Gives the message's number."""
        arrival = Arrival.__new__(Arrival)
        arrival.mail = mail = self._admit(tag, size)
        arrival.address, arrival.flows = address, size <= UNASKED and not address
        self._arrivals[mail.number] = arrival
        self._offer(mail)
        if arrival.address and size <= UNASKED:  # so that its sender need not wait for a receive
            arrival.target = self._allocate(mail)
            self._fetch(arrival)
        self.report()
        return mail.number

    def on_piece(self, number: int, payload: Buffer, recalled: bool) -> None:
        arrival = self._arrivals.get(number)
        if (
            arrival is None
            or not arrival.flows
            or payload.size > arrival.mail.size - arrival.filled
        ):
            raise ValueError("a piece belongs to no message")
        if arrival.target is None:
            arrival.target = self._allocate(arrival.mail)
        arrival.target.fill_at(arrival.filled, payload)
        arrival.filled += payload.size
        if arrival.receive is not None:
            arrival.receive.transferred, arrival.receive.moved = arrival.filled, True
        if arrival.filled == arrival.mail.size and not recalled:
            self._arrived(arrival)

    def on_void(self, number: int) -> None:
        arrival = self._arrivals.pop(number, None)
        if arrival is None:
            raise ValueError("it takes back what is not under way")
        receive = arrival.receive
        self._unlist(arrival.mail)
        self._give_credit(arrival.mail)
        if receive is not None:
            self._unbind(arrival)
            self.search(receive)

    # Large messages.

    def _allocate(self, mail: Mail) -> Buffer:
        target = Buffer()
        mail.data = target.allocate(mail.size)
        return target

    def _move(self, arrival: Arrival, target: Buffer | None) -> None:
        if target is not None and arrival.target is not None:
            target.fill(arrival.target, arrival.filled)
        arrival.target = target

    def _bind(self, receive: Receive, arrival: Arrival) -> bool:
        mail = arrival.mail
        if receive.into is not None:
            self._move(arrival, receive.into)
            mail.data = None
        elif arrival.target is None:
            try:
                arrival.target = self._allocate(mail)
            except MemoryError as error:
                receive.fail(error)
                return False
        self._unlist(mail)
        arrival.receive, receive.arrival, receive.transferred = receive, arrival, arrival.filled
        self._gathering += 1
        self._fetch(arrival)
        return True

    def _unbind(self, arrival: Arrival) -> None:
        receive, arrival.receive = arrival.receive, None
        if receive is not None:
            receive.arrival, receive.transferred = None, 0
            self._gathering -= 1

    def _fetch(self, arrival: Arrival) -> None:
        mail, address, arrival.address = arrival.mail, arrival.address, 0
        if arrival.flows or arrival.target is None:
            return
        if address and self._wire.copy(mail.number, address, arrival.target, mail.size):
            self._wire.tell(TAKEN, mail.number)
            self._arrived(arrival)
        else:
            arrival.flows = True
            self._wire.tell(ASK, mail.number)

    def _arrived(self, arrival: Arrival) -> None:
        mail, receive = arrival.mail, arrival.receive
        if receive is not None and receive.into is not None:
            receive.into.settle()
        del self._arrivals[mail.number]
        self.whole += 1
        if receive is not None:
            self._unbind(arrival)
            mail.lent = receive.into
            self._complete(receive, mail)

    # The end.

    def void_unfinished(self) -> None:
        """Their sender has closed with no send left, so it had taken them back."""
        for number in list(self._arrivals):
            self.on_void(number)

    def end(self) -> None:
        """What has come of unfinished messages is not kept, as the rest will not."""
        self._ended, self._spare = True, None
        for arrival in self._arrivals.values():
            receive, arrival.target, arrival.mail.data = arrival.receive, None, None
            if receive is not None:
                self._unbind(arrival)
                self._backlog.add(arrival.mail)
                self.search(receive) if receive.roams else receive.fail(self.fate.copy())
        for receive in self._posted.all():
            self._posted.remove(receive)
            receive.fail(self.fate.copy())
        if self._crowd is not None:
            self._crowd.thin()

    def receives(self) -> list[Receive]:
        """Those that are unfinished."""
        receives = self._posted.all()
        for arrival in self._arrivals.values():
            if arrival.receive is not None:
                receives.append(arrival.receive)
        return receives
