# cython: nonecheck=False, overflowcheck=False
"""The sending half of a channel's end.

- Messages begin in the order of their calls, each once the receiver's window has room for its cost.
- The pieces of a large one follow at once, unless the receiver has to ask or may copy for itself.
- The last piece makes a message count. Until the wire has read that, its sender may give up.
- A send is done when its last frame needs no further call of ours.
"""

from collections import deque
from typing import Any

from rml import errors, limits
from rml.client.channels.poller import Poller
from rml.client.channels.wire import Wire
from rml.client.core.arguments import Buffer
from rml.client.core.operation import Agenda, Operation, Steps, Subject, outcome, unattached
from rml.formats import channel_frames as frames
from rml.formats.pieces import cut

MESSAGE, BEGIN, PIECE = frames.MESSAGE, frames.BEGIN, frames.PIECE
VOID, SYNC = frames.VOID, frames.SYNC
SMALL, UNASKED, WINDOW = limits.CHANNEL_SMALL, limits.CHANNEL_UNASKED, limits.CHANNEL_WINDOW
OVERHEAD = limits.CHANNEL_OVERHEAD
_FRAMES_A_STEP = 64
# A provider may copy a shorter one at once, and so read it before those that go ahead of it.
_LEAST_LAST_PIECE = SMALL // 2


class Fate:
    """Why a channel has ended, once it has."""

    def __init__(self, peer: str) -> None:
        self.peer = peer
        self.error: BaseException | None = None
        self.told = False  # a call has raised it

    def copy(self) -> BaseException:
        assert self.error is not None
        return unattached(self.error)

    def tell(self) -> BaseException:
        self.told = True
        return self.copy()

    def cost(self, size: int) -> int:
        """What a message takes of the window."""
        return OVERHEAD + (size if size <= UNASKED else 0)

    def collected(self, error: BaseException) -> None:
        self.told |= self.error is not None and error.args == self.error.args


class Send(Operation):
    outbox: "Outbox"
    tag: int
    data: Buffer | None
    size: int
    number: int  # once it has begun
    queued: bool  # it has been in a queue, which may still hold it
    offered: bool
    flows: bool
    frames: int  # that the wire had sent, once all of this was with it

    def awaited(self) -> str:
        wish = "receive" if self.number and not self.flows else "make room for"
        return f"{self.outbox.fate.peer} to {wish} a message on its channel"

    def subject(self) -> Subject:
        return "channel.send", self.tag, self.outbox.fate.peer

    def succeed(self) -> None:
        if not self.finished:
            self.transferred = self.size
            self._conclude()

    def _conclude(self) -> None:
        if self.flows:  # the wire may still be reading it
            self.data = None
        elif self.data is not None:
            self.data.release()
        self.outbox.unfinished -= 1
        self.settle()

    def collect(self) -> Any:
        if self.error is not None:
            self.outbox.fate.collected(self.error)
        return self.outcome()

    def withdraw(self) -> bool:
        return self.agenda.whole(self.outbox.withdraw, self)

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error):
            self.succeed()

    def worth_an_echo(self, round_: int) -> bool:
        return False


class Outbox:
    def __init__(self, agenda: Agenda, poller: Poller, wire: Wire, fate: Fate) -> None:
        self.fate = fate
        self.unfinished = 0
        self.delivered = 0  # messages that are wholly with the wire, or were copied
        self.confirmed = 0  # of those
        self.failed = 0  # sends, with the channel
        self.flushes = False  # wait for confirmations
        self._confirmations: deque[tuple[int, Operation]] = deque()  # for so many messages
        self._agenda, self._poller, self._wire = agenda, poller, wire
        self._numbers = self._spent = self._synced = 0
        self._limit = WINDOW
        self._queue: deque[Send] = deque()  # not begun. Some may have been withdrawn
        self._begun: dict[int, Send] = {}
        self._flowing: deque[Send] = deque()  # of those
        self._leaving: deque[Send] = deque()
        self._spare: Send | None = None
        self._ended = False

    def prepare(self, tag: int, data: object) -> Send:
        send, self._spare = self._spare, None
        if send is None:
            send = Send.__new__(Send)
            send.agenda, send.outbox, send.flushed = self._agenda, self, True
        if send.data is None:
            send.data = Buffer.__new__(Buffer)
        send.data.hold(data)
        send.tag, send.size = tag, send.data.size
        send.finished = send.frames = send.transferred = 0
        return send

    def reuse(self, send: Send) -> None:
        """One whose call has collected it, so that the next call allocates nothing."""
        if not (self._ended or send.number or send.queued):
            self._spare = send

    def start(self, send: Send) -> None:
        self.unfinished += 1
        if self.unfinished > 1 or not self._begin(send):
            self._queue.append(send)
            send.queued = True
        if not send.finished:
            send.enlist()

    def push(self) -> None:
        for _ in range(_FRAMES_A_STEP):
            if not (self._flow(self._flowing[0]) if self._flowing else self._begin_next()):
                break
        else:
            self._poller.unread = True
            self._poller.heat(self._wire)
        while self._leaving:
            send = self._leaving[0]
            if send.frames > self._wire.departed:
                return
            self._leaving.popleft()
            send.succeed()

    def _begin_next(self) -> bool:
        if not self._queue:
            return False
        send = self._queue[0]
        if send.finished or self._begin(send):
            self._queue.popleft()
            return True
        return False

    def _begin(self, send: Send) -> bool:
        wire, number, cost = self._wire, self._numbers + 1, self.fate.cost(send.size)
        if self._spent + cost > self._limit or send.data is None:
            return False
        if send.size <= SMALL:
            if not wire.put(MESSAGE, send.tag, send.data, send.size):
                return False
            self._handed_over(send)
        elif not self._announce(send, number, wire.offer(number, send.data)):
            return False
        self._numbers, self._spent = number, self._spent + cost
        return True

    def _announce(self, send: Send, number: int, address: int) -> bool:
        send.flows = send.size <= UNASKED and not address
        if send.flows:
            announced = self._put_piece(BEGIN, send.tag, send)
        else:
            announced = self._wire.put_words(BEGIN, send.tag, send.size, address)
        if not announced:
            send.flows = False
            self._wire.retract(number)
            return False
        send.number, send.offered, self._begun[number] = number, address != 0, send
        if send.flows:
            self._let_flow(send)
        return True

    def _let_flow(self, send: Send) -> None:
        send.flows = True
        self._flowing.append(send)

    def _flow(self, send: Send) -> bool:
        if send.transferred < send.size:
            return self._put_piece(PIECE, send.number, send)
        if self._wire.lent or self._wire.problem is not None:
            return False
        self._end_flow()
        return True

    def _end_flow(self) -> None:
        send = self._flowing.popleft()
        del self._begun[send.number]
        self._handed_over(send)

    def _recall(self, send: Send) -> None:
        """Keeps its last piece from counting, or finds that it is too late and hands it over."""
        if send.transferred == send.size and not self._wire.recall() and self._wire.problem is None:
            self._end_flow()

    def _put_piece(self, kind: int, word: int, send: Send) -> bool:
        size = cut(send.size - send.transferred, self._wire.piece, _LEAST_LAST_PIECE)
        if send.data is None or not self._wire.put_piece(kind, word, send.data, size):
            return False
        send.transferred += size
        return True

    def _handed_over(self, send: Send) -> None:
        self.delivered += 1
        send.frames = self._wire.sent
        if send.frames <= self._wire.departed:
            send.succeed()
        else:
            self._leaving.append(send)
            send.queued = True

    def withdraw(self, send: Send) -> bool:
        if self._flowing and self._flowing[0] is send:
            self._recall(send)
        if send.frames or (send.offered and not self._wire.retract(send.number)):
            return False
        if send.number:
            del self._begun[send.number]
            if send.flows:
                self._flowing.remove(send)
            self._wire.tell(VOID, send.number)
        elif self._queue and self._queue[-1] is send:
            self._queue.pop()
        return True

    # What the receiver says.

    def on_credit(self, taken: int) -> None:
        self._limit = WINDOW + min(taken, self._spent)

    def on_ask(self, number: int) -> None:
        send = self._begun.get(number)
        if send is not None and not send.flows:
            self._wire.retract(number)
            send.offered = False
            self._let_flow(send)

    def on_taken(self, number: int) -> None:
        send = self._begun.get(number)
        if send is not None and send.offered:
            del self._begun[number]
            self.delivered += 1
            send.succeed()

    def confirm(self, count: int) -> None:
        self.confirmed = max(self.confirmed, min(count, self.delivered))
        waiting = self._confirmations
        while waiting and (
            waiting[0][0] <= self.confirmed or waiting[0][1].finished or self._ended
        ):
            waiting.popleft()[1].finish(None)
        self.flushes = len(waiting) > 0

    # Flushing, and the end.

    def unconfirmed(self) -> int:
        return 0 if self._wire.immediate else self.delivered - self.confirmed

    def flush(self) -> Steps[None]:
        """A peer that computes does not answer, but the wire may know that all has arrived."""
        yield from [*self._leaving, *self._begun.values(), *self._queue]
        count = self.delivered
        if self.unconfirmed() and not self._ended:
            if count > self._synced:
                self._synced = count
                self._wire.tell(SYNC, 0)
            self._confirmations.append((count, confirmation := Operation(self._agenda)))
            self.flushes = True
            self._poller.heat(self._wire)
            self._poller.retry_soon()
            yield from outcome(confirmation)

    def has_lost(self) -> bool:
        return self._ended and bool(self.failed or self.unconfirmed())

    def look_for_arrival(self) -> None:
        self.confirm(self.delivered if self._wire.arrived() else 0)

    def end(self, arrived: int) -> None:
        """So many messages are known to have."""
        if self._flowing:
            self._recall(self._flowing[0])
        for send in list(self._begun.values()):
            if send.offered and not self._wire.retract(send.number):
                self.on_taken(send.number)
        self._ended, self._spare = True, None
        self.confirm(arrived)
        if isinstance(self.fate.error, errors.DeliveryError):
            self.fate.error.unconfirmed = self.unconfirmed()
        for send in self._leaving if not self.unconfirmed() else ():
            send.succeed()
        for send in [*self._leaving, *self._begun.values(), *self._queue]:
            self.failed += not send.finished
            send.fail(self.fate.copy())
        for sends in self._leaving, self._begun, self._flowing, self._queue:
            sends.clear()
