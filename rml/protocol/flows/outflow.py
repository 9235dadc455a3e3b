"""The sending end of a flow. It outlives its client, so accepted mail travels on.

Positions count bytes, and messages, since the flow was made: `accepted` from clients, dispatched
to the link, and `stored` in the mailbox. On the link the flow opens for mail and closes when idle.
"""

import logging
from collections import deque
from collections.abc import Callable
from typing import Protocol

from rml import errors, limits
from rml.formats import records
from rml.fragment.codec import Chunk
from rml.fragment.fifo import Fifo
from rml.fragment.frame import FRAGMENT, RECORDS, MalformedFrame
from rml.fragment.multiplexer import Outbox
from rml.limits import (
    BATCH_OVERHEAD,
    FLOW_IDLE,
    FLOW_POSITION,
    FRAME_PAYLOAD,
    PARCEL_OVERHEAD,
    ROUTE_WINDOW,
    WIDEST_WINDOW,
)
from rml.protocol.flows import gaps, queue
from rml.protocol.flows.offers import Offers, Staged
from rml.protocol.flows.queue import Abort, Batch, Begin, Item, Part
from rml.protocol.flows.table import FlowKey, FlowTable
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.link import Link
from rml.protocol.links.network import Network
from rml.protocol.shapes import Failure
from rml.protocol.timers import Alarm

log = logging.getLogger(__name__)

_MERGE_BELOW = 8 * limits.KIB
_ITEM_OVERHEAD = 2 * limits.KIB
# An enum's members are slow to look up.
_ASK, _BEGIN, _OFFER, _WHOLE = Call.ASK, Call.BEGIN, Call.OFFER, Call.WHOLE
_GIVE_BACK, _SYNC = Call.GIVE_BACK, Call.SYNC

Barrier = Callable[[errors.DeliveryError | None], None]


class Writer(Protocol):
    """The client that is using a flow."""

    start_count: int  # of the messages that the flow had accepted before it came

    def update(self) -> None: ...
    def seek(self, round_: int, tags: list[int] | None) -> None: ...
    def fail(self, error: errors.DeliveryError, untaken: list[int] | None) -> None: ...


def log_unconfirmed(key: FlowKey, count: int, error: errors.DeliveryError) -> None:
    # Whoever needs one of the others gets PeerLost.
    if count > 0 and key.lane not in records.FLEETING:
        log.warning(
            "%d messages from %s to %s/%s are unconfirmed, and their sender has gone: %s",
            *(count, key.source, key.node, key.name, error),
        )


def _within_reason(room: int) -> int:
    if room > FLOW_POSITION:
        raise MalformedFrame("it promises more room than there can be")
    return room


class Outflow:
    def __init__(self, network: Network, table: "FlowTable[Outflow]", key: FlowKey) -> None:
        self.key = key
        self.writer: Writer | None = None
        self.accepted = self.accepted_count = 0
        self.stored = self.stored_count = 0
        self.unwritten = 0  # bytes that the client still owes of a large message
        self.wanted = 0  # credit for a message that the client cannot write yet
        self.offers = Offers(network.rma)
        self.debt = gaps.Debt(next(table.debts.flow_numbers), 0, 0)  # should it fail
        self._untold: list[gaps.Debt] = []  # of earlier flows, until a message has carried them
        self._network = network
        self._table = table
        self._totals = table.totals
        self._link: Link | None = None  # None within the node
        self._conversation: Conversation | None = None
        self._id = 0
        self._outbox: Outbox = Fifo()
        self._queue: deque[Item] = deque()  # mail without credit
        self.dispatched = 0
        self._used = False  # something has been dispatched since the flow opened on the link
        self._credit = 0
        self._asked = False
        self._serial = 0  # of the large message under way
        self._allowed = 0  # bytes of it
        self._barriers: deque[tuple[int, Barrier]] = deque()
        self._synced = 0
        self._idle_alarm = Alarm(network.timers, self._close_if_idle)
        self._idle_mark = -1
        self._failure: errors.DeliveryError | None = None
        table.add(key, self)

    @property
    def settled(self) -> bool:
        done = (self.stored, self.stored_count) == (self.accepted, self.accepted_count)
        return done and not self._queue and not self.unwritten

    @property
    def begun_count(self) -> int:
        return self.accepted_count + bool(self.unwritten)

    def covered(self) -> int:
        """The position up to which the mailbox has promised room."""
        return self.dispatched + self._credit + self._allowed

    def window(self) -> int:
        """How much should be under way. The mailbox's report lags behind the link's."""
        link = self._link
        if link is None:
            return ROUTE_WINDOW
        least = ROUTE_WINDOW * link.conversation.cards()
        return min(max(4 * link.sending.volume, least), WIDEST_WINDOW)

    @property
    def on_link(self) -> bool:
        return self._conversation is not None

    # What the client does.

    def send(self, count: int, data: bytes) -> None:
        size = len(data)
        self.accepted += size
        self.accepted_count += count
        if not self._queue and self._pay_and_post(count, data):
            self.dispatched += size
            return
        last = self._queue[-1] if self._queue else None
        if isinstance(last, Batch) and last.size + size < _MERGE_BELOW:
            self._dequeue(self._queue.pop())
            data, count = last.data + data, last.messages + count
        self._enqueue(Batch(data, count))

    def begin(self, tag: int, size: int) -> None:
        self.unwritten = size
        if self._queue or self._conversation is None:
            self._enqueue(Begin(tag, size))
        else:
            self.wanted = 0
            self._announce(tag, size)

    def piece(self, piece: Staged) -> None:
        self.accepted += piece.size
        self.unwritten -= piece.size
        self.accepted_count += not self.unwritten
        piece.pages.hold()
        if self._queue or not self._send_piece(piece):
            self._enqueue(Part(piece))
        else:
            self.dispatched += piece.size

    def whole(self, tag: int, piece: Staged) -> None:
        """A large message of one piece."""
        size, conversation = piece.size, self._conversation
        cost = size + PARCEL_OVERHEAD
        clear = cost <= self._credit and not (self._queue or self._asked)
        offer = None
        if clear and conversation is not None:
            offer = self.offers.offer(conversation, self.dispatched, piece)
        if offer is None:
            self.begin(tag, size)
            self.piece(piece)
            return
        self._credit -= cost
        self.accepted += size
        self.accepted_count += 1
        self.dispatched += size
        self._used = True
        piece.pages.hold()
        self._tell(_WHOLE, (size, tag, *offer))

    def abort(self) -> None:
        """Takes back a large message that has not been written whole."""
        self.unwritten = skipped = 0
        while self._queue and isinstance(self._queue[-1], Part):
            skipped += self._drop_last()
        if self._queue and isinstance(self._queue[-1], Begin):
            self._dequeue(self._queue.pop())
            if not skipped:
                return
        self._enqueue(Abort(skipped))

    def want(self, size: int) -> None:
        self.wanted = size + BATCH_OVERHEAD if size and not self.unwritten else 0
        self.advance()

    def when_stored(self, barrier: Barrier) -> None:
        """Calls `barrier` once the whole messages accepted so far are stored, or have failed."""
        if self._failure or self.stored_count == self.accepted_count:
            barrier(self._failure)
        else:
            self._barriers.append((self.accepted_count, barrier))
            self.advance()

    def _enqueue(self, item: Item) -> None:
        self._queue.append(item)
        self._totals.queued += item.size + _ITEM_OVERHEAD
        self.wanted = 0
        self.advance()

    def _dequeue(self, item: Item) -> int:
        self._totals.queued -= item.size + _ITEM_OVERHEAD
        return item.size

    def _drop_last(self) -> int:
        if isinstance(item := self._queue.pop(), Part):
            item.piece.pages.release()
        return self._dequeue(item)

    # Onto the link.

    def _tell(self, call: Call, fields: tuple[object, ...]) -> None:
        assert self._conversation is not None
        self._conversation.tell(call, self._id, fields, self._outbox)

    def advance(self) -> None:
        if self._conversation is None and (self._queue or self.wanted):
            self._open()
        conversation = self._conversation
        if conversation is None:
            return
        while self._queue and self._dispatch(conversation, self._queue[0]):
            self.dispatched += self._dequeue(self._queue.popleft())
            self._used = True
        if not self._queue and self.wanted > self._credit:
            self._ask(self.wanted)
        if self._barriers and self.dispatched > max(self._synced, self.stored):
            self._synced = self.dispatched
            self._tell(_SYNC, ())

    def _open(self) -> None:
        key, network = self.key, self._network
        if network.state(key.node) == "expected":
            return
        try:
            self._link = network.link(key.node, key.providers)
        except errors.DeliveryError as error:
            self.fail(error)
            return
        conversation = self._link.conversation if self._link else network.loopback
        self._conversation, self._id = conversation, next(conversation.serials)
        self._outbox = Fifo()
        conversation.outflows[self._id] = self
        conversation.parties[self] = self._ended
        if key.lane == records.MAIL:
            self._untold += self._table.debts.take(key[:3])
        fields = (key.source, key.name, key.lane, (self.stored, self.stored_count), self.debt.flow)
        claims = gaps.claims(self._untold)
        conversation.tell(Call.OPEN, 0, (self._id, *fields, claims, key.group), self._outbox)
        self._idle_alarm.within(FLOW_IDLE)

    def _dispatch(self, conversation: Conversation, item: Item) -> bool:
        if isinstance(item, Batch):
            if not self._pay_and_post(item.messages, item.data):
                self._ask(item.cost)
                return False
        elif isinstance(item, Part):
            return self._send_piece(item.piece)
        elif isinstance(item, Begin):
            self._announce(item.tag, item.length)
        elif isinstance(item, Abort):
            self._serial += 1
            self._allowed = 0
            self._asked = False
            self.dispatched += item.skipped
            self._tell(Call.ABORT, (item.skipped,))
        return True

    def _pay_and_post(self, count: int, data: bytes) -> bool:
        cost = len(data) + BATCH_OVERHEAD
        if cost > self._credit or self._conversation is None:
            return False
        self._credit -= cost
        self._used = True
        self._conversation.outgoing.post(self._outbox, Chunk.of(RECORDS, self._id, count, data))
        return True

    def _send_piece(self, piece: Staged) -> bool:
        """False if it is not allowed yet."""
        size, conversation = piece.size, self._conversation
        if size > self._allowed or conversation is None:
            return False
        self._allowed -= size
        if offer := self.offers.offer(conversation, self.dispatched, piece):
            self._tell(_OFFER, (size, *offer))
            return True
        self.offers.keep(self.dispatched, piece)
        start, end, memory = piece.offset, piece.offset + size, piece.memory
        while start < end:
            part = min(end - start, FRAME_PAYLOAD)
            chunk = Chunk.within(FRAGMENT, self._id, size, memory, start, part)
            conversation.outgoing.post(self._outbox, chunk)
            start += part
        return True

    def _ask(self, need: int) -> None:
        if not self._asked:
            returned, self._credit, self._asked = self._credit, 0, True
            self._tell(_ASK, (need, returned))

    def _announce(self, tag: int, size: int) -> None:
        self._used = True
        cost = size + PARCEL_OVERHEAD
        paid = cost <= self._credit
        returned = 0 if paid else self._credit
        self._credit -= cost if paid else returned
        self._serial += 1
        self._allowed = size if paid else 0
        self._asked = False
        self._tell(_BEGIN, (self._serial, tag, size, paid, returned))

    # What the receiving end says.

    def grant(self, credit: int) -> None:
        self._credit = _within_reason(self._credit + credit)
        self._asked = False
        self._moved_on()

    def allow(self, serial: int, size: int) -> None:
        if serial == self._serial:
            self._allowed = _within_reason(self._allowed + size)
            self._moved_on()

    def recall(self) -> None:
        if self._conversation is not None and self._credit:
            self._tell(_GIVE_BACK, (self._credit,))
            self._credit = 0

    def seek(self, round_: int, tags: list[int] | None) -> None:
        """A receive waits for such a message, and the mailbox has no room."""
        round_ = min(round_, FLOW_POSITION)
        ahead, found = self._cost_before(None if tags is None else frozenset(tags))
        if found or (self.writer is None and self._barriers):  # the news of a death comes last
            self._found(round_, ahead)
        elif self.writer is not None:
            self.writer.seek(round_, tags)

    def _cost_before(self, tags: queue.Tags) -> tuple[int, bool]:
        items = len(self._queue)
        result = queue.cost_before(self._queue, tags)
        self._totals.queued += (len(self._queue) - items) * _ITEM_OVERHEAD
        return result

    def found_by_client(self, round_: int, ahead: int) -> None:
        self._found(round_, self._cost_before(frozenset())[0] + ahead)

    def _found(self, round_: int, ahead: int) -> None:
        if self._conversation is not None:
            need = queue.leading_cost(self._queue, ahead) or self.wanted
            self._tell(Call.FOUND, (round_, min(ahead, FLOW_POSITION), need))

    def confirm(self, stored: int, count: int, credit: int) -> None:
        if not self.stored <= stored <= self.dispatched:
            raise MalformedFrame("it confirms mail that was never sent")
        self._count_stored(count)
        self.stored = stored
        assert self._conversation is not None
        self.offers.settle(stored, self._conversation.traffic)
        while self._barriers and self._barriers[0][0] <= count:
            self._barriers.popleft()[1](None)
        if credit:
            self.grant(credit)
        else:
            self._moved_on()

    def _count_stored(self, count: int) -> None:
        if not self.stored_count <= count <= self.accepted_count:
            raise MalformedFrame("it confirms mail that was never sent")
        if self._untold and count > self.stored_count:
            self._untold = []
        self._totals.messages_sent += count - self.stored_count
        self.stored_count = count

    def refused(self, why: Failure, stored_count: int, untaken: list[int]) -> None:
        error = errors.from_wire(why)
        if not isinstance(error, errors.DeliveryError):
            raise MalformedFrame("a refusal has no reason")
        self._count_stored(min(stored_count, FLOW_POSITION))
        self.fail(error, untaken)

    def _moved_on(self) -> None:
        self.advance()
        if self.writer is not None:
            self.writer.update()

    # The end.

    def _close_if_idle(self) -> None:
        still = self._idle_mark == self.accepted
        self._idle_mark = self.accepted
        if self._conversation is None:
            return
        forsaken = self.key.lane == records.CALL and self.writer is None
        if still and self.settled and not self._asked and not self._awaits_answers():
            self.close()
        elif still and forsaken and self.stored == self.dispatched:  # the rest waits for room
            self._tell(Call.CLOSE, ())
            self.fail(errors.PeerLost("the caller has gone"))
        else:
            self._idle_alarm.within(FLOW_IDLE)

    def _awaits_answers(self) -> bool:
        """A flow of calls stays on its link, as its end is how a caller hears of the server's."""
        return self.key.lane == records.CALL and self._used and self.writer is not None

    def close(self) -> None:
        """Leaves the link. With no client either, the flow is forgotten."""
        if self._conversation is not None:
            self._tell(Call.CLOSE, ())
            self._leave(self._conversation)
        self.wanted = 0
        if self.writer is None:
            self._idle_alarm.cancel()
            self._table.forget(self.key, self)

    def _leave(self, conversation: Conversation) -> None:
        del conversation.outflows[self._id]
        conversation.parties.pop(self, None)
        self._table.debts.owe(self.key[:3], self._untold)
        self._untold = []
        self._conversation = self._link = None
        self._credit = self._allowed = 0
        self._asked = self._used = False

    def _ended(self, error: errors.DeliveryError) -> None:
        """Starts again only if that can leave no gap: all has arrived, or nothing has left."""
        assert self._conversation is not None
        settled = self.settled and not self._awaits_answers()
        idle, untouched = settled and not self.wanted, settled or not self._used
        self._leave(self._conversation)
        if idle:
            self.close()
        elif untouched and self.key.providers is None:
            self.advance()
        else:
            self.fail(error)

    def fail(self, error: errors.DeliveryError, untaken: list[int] | None = None) -> None:
        """Drops all that is not stored. Later mail starts a new flow.

        `untaken` comes with a refusal, after which it is known exactly what was stored."""
        self._failure = error
        self.wanted = 0
        if self._conversation is not None:
            self._leave(self._conversation)
        self._idle_alarm.cancel()
        self._table.forget(self.key, self)
        while self._queue:
            self._drop_last()
        self.offers.cancel()
        self.debt.sent, self.debt.confirmed = self.begun_count, self.stored_count
        if self.key.lane == records.MAIL and not isinstance(error, errors.NoSuchAddress):
            self._table.debts.owe(self.key[:3], [self.debt])
        lost = (self.writer.start_count if self.writer else self.accepted_count) - self.stored_count
        if self.writer is not None:
            self.writer.fail(error, untaken)
        log_unconfirmed(self.key, lost, error)
        while self._barriers:
            count, barrier = self._barriers.popleft()
            barrier(error if count > self.stored_count else None)
