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
from rml.fragment import frame
from rml.fragment.multiplexer import Outbox
from rml.protocol.flows import gaps, queue
from rml.protocol.flows.offers import Offers, Staged
from rml.protocol.flows.queue import Abort, Batch, Begin, Item, Part
from rml.protocol.flows.table import FlowKey, FlowTable
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.link import Link
from rml.protocol.links.network import Network
from rml.protocol.shapes import Failure, Natural
from rml.protocol.timers import Alarm

log = logging.getLogger(__name__)

_MERGE_BELOW = 8 * limits.KIB
_ITEM_OVERHEAD = 2 * limits.KIB

Barrier = Callable[[errors.DeliveryError | None], None]


class Writer(Protocol):
    """The client that is using a flow."""

    start_count: int  # of the messages that the flow had accepted before it came

    def update(self) -> None: ...
    def seek(self, round_: int, tags: list[int] | None) -> None: ...
    def fail(self, error: errors.DeliveryError) -> None: ...


def log_unconfirmed(key: FlowKey, count: int, error: errors.DeliveryError) -> None:
    # Whoever needs a collective's message gets PeerLost, and a late answer is needed by nobody.
    if count > 0 and key.lane != records.GROUP:
        log.warning(
            "%d messages from %s to %s/%s are unconfirmed, and their sender has gone: %s",
            *(count, key.source, key.node, key.name, error),
        )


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
        self._link: Link | None = None  # None within the node
        self._conversation: Conversation | None = None
        self._id = 0
        self._outbox: Outbox = deque()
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

    @property
    def covered(self) -> int:
        """The position up to which the mailbox has promised room."""
        return self.dispatched + self._credit + self._allowed

    @property
    def on_link(self) -> bool:
        return self._conversation is not None

    # What the client does.

    def send(self, count: int, data: bytes) -> None:
        size = len(data)
        self.accepted += size
        self.accepted_count += count
        if self._credit >= size + limits.BATCH_OVERHEAD and not self._queue:
            assert self._conversation is not None
            self._credit -= size + limits.BATCH_OVERHEAD
            self.dispatched += size
            self._used = True
            chunk = (frame.RECORDS, self._id, count, data)
            if not (self._link and self._link.send_alone(chunk)):
                self._conversation.outgoing.post(self._outbox, chunk)
            return
        last = self._queue[-1] if self._queue else None
        if isinstance(last, Batch) and len(last.data) + size < _MERGE_BELOW:
            self._dequeue(self._queue.pop())
            data, count = last.data + data, last.messages + count
        self._enqueue(Batch(data, count))

    def begin(self, tag: int, size: int) -> None:
        self.unwritten = size
        self._enqueue(Begin(b"", tag, size))

    def piece(self, piece: Staged) -> None:
        self.accepted += len(piece.view)
        self.unwritten -= len(piece.view)
        self.accepted_count += not self.unwritten
        piece.pages.hold()
        self._enqueue(Part(piece.view, piece))

    def whole(self, tag: int, piece: Staged) -> None:
        """A large message of one piece."""
        size, conversation = len(piece.view), self._conversation
        cost = size + limits.PARCEL_OVERHEAD
        clear = cost <= self._credit and not (self._queue or self._asked)
        path = conversation.path if conversation and clear else None
        offer = path and self.offers.offer(path, self.dispatched, piece)
        if not (conversation and offer):
            self.begin(tag, size)
            self.piece(piece)
            return
        self._credit -= cost
        self.accepted += size
        self.accepted_count += 1
        self.dispatched += size
        self._used = True
        piece.pages.hold()
        self._tell(Call.WHOLE, size, tag, *offer)

    def abort(self) -> None:
        """Takes back a large message that has not been written whole."""
        self.unwritten = skipped = 0
        while self._queue and isinstance(self._queue[-1], Part):
            skipped += self._drop_last()
        if self._queue and isinstance(self._queue[-1], Begin):
            self._dequeue(self._queue.pop())
            if not skipped:
                return
        self._enqueue(Abort(b"", skipped))

    def want(self, size: int) -> None:
        self.wanted = size + limits.BATCH_OVERHEAD if size and not self.unwritten else 0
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
        self._table.queued += len(item.data) + _ITEM_OVERHEAD
        self.wanted = 0
        self.advance()

    def _dequeue(self, item: Item) -> int:
        self._table.queued -= len(item.data) + _ITEM_OVERHEAD
        return len(item.data)

    def _drop_last(self) -> int:
        if isinstance(item := self._queue.pop(), Part):
            item.piece.pages.release()
        return self._dequeue(item)

    # Onto the link.

    def _tell(self, call: Call, *fields: object) -> None:
        assert self._conversation is not None
        self._conversation.call(call, *fields, flow=self._id, outbox=self._outbox)

    def advance(self) -> None:
        queue = self._queue
        conversation = self._conversation or (self._open() if queue or self.wanted else None)
        if conversation is None:
            return
        while queue and self._dispatch(conversation, queue[0]):
            self.dispatched += self._dequeue(queue.popleft())
            self._used = True
        if not queue and self.wanted > self._credit:
            self._ask(self.wanted)
        if self._barriers and self.dispatched > max(self._synced, self.stored):
            self._synced = self.dispatched
            self._tell(Call.SYNC)

    def _open(self) -> Conversation | None:
        key, network = self.key, self._network
        if network.state(key.node) == "expected":
            return None
        try:
            self._link = network.link(key.node, key.providers)
        except errors.DeliveryError as error:
            self.fail(error)
            return None
        conversation = self._link.conversation if self._link else network.loopback
        self._conversation, self._id = conversation, next(conversation.serials)
        self._outbox = deque()
        conversation.outflows[self._id] = self
        conversation.parties[self] = self._ended
        if key.lane == records.MAIL:
            self._untold += self._table.debts.take(key[:3])
        fields = (key.source, key.name, key.lane, (self.stored, self.stored_count), self.debt.flow)
        conversation.call(
            Call.OPEN, self._id, *fields, gaps.claims(self._untold), outbox=self._outbox
        )
        self._idle_alarm.within(limits.FLOW_IDLE)
        return conversation

    def _dispatch(self, conversation: Conversation, item: Item) -> bool:
        if isinstance(item, Batch):
            cost = item.cost
            if cost > self._credit:
                self._ask(cost)
                return False
            self._credit -= cost
            chunk = (frame.RECORDS, self._id, item.messages, item.data)
            conversation.outgoing.post(self._outbox, chunk)
        elif isinstance(item, Part):
            if len(item.data) > self._allowed:
                return False
            self._allowed -= len(item.data)
            self._send_piece(conversation, item.piece)
        elif isinstance(item, Begin):
            self._announce(item)
        else:
            self._serial += 1
            self._allowed = 0
            self._asked = False
            self.dispatched += item.skipped
            self._tell(Call.ABORT, item.skipped)
        return True

    def _send_piece(self, conversation: Conversation, piece: Staged) -> None:
        size = len(piece.view)
        if offer := self.offers.offer(conversation.path, self.dispatched, piece):
            self._tell(Call.OFFER, size, *offer)
            return
        self.offers.keep(self.dispatched, piece)
        for _, part in frame.fragments(piece.view):
            conversation.outgoing.post(self._outbox, (frame.FRAGMENT, self._id, size, part))

    def _ask(self, need: int) -> None:
        if not self._asked:
            returned, self._credit, self._asked = self._credit, 0, True
            self._tell(Call.ASK, need, returned)

    def _announce(self, begin: Begin) -> None:
        cost = begin.size + limits.PARCEL_OVERHEAD
        paid = cost <= self._credit
        returned = 0 if paid else self._credit
        self._credit -= cost if paid else returned
        self._serial += 1
        self._allowed = begin.size if paid else 0
        self._asked = False
        self._tell(Call.BEGIN, self._serial, begin.tag, begin.size, paid, returned)

    # What the receiving end says.

    def grant(self, credit: int) -> None:
        self._credit += credit
        self._asked = False
        self._moved_on()

    def allow(self, serial: int, size: int) -> None:
        if serial == self._serial:
            self._allowed += size
            self._moved_on()

    def recall(self) -> None:
        if self._conversation is not None and self._credit:
            self._tell(Call.GIVE_BACK, self._credit)
            self._credit = 0

    def seek(self, round_: Natural, tags: list[Natural] | None) -> None:
        """A receive waits for such a message, and the mailbox has no room."""
        ahead, found = self._cost_before(None if tags is None else frozenset(tags))
        if found or (self.writer is None and self._barriers):  # the news of a death comes last
            self._found(round_, ahead)
        elif self.writer is not None:
            self.writer.seek(round_, tags)

    def _cost_before(self, tags: queue.Tags) -> tuple[int, bool]:
        items = len(self._queue)
        result = queue.cost_before(self._queue, tags)
        self._table.queued += (len(self._queue) - items) * _ITEM_OVERHEAD
        return result

    def found_by_client(self, round_: int, ahead: int) -> None:
        self._found(round_, self._cost_before(frozenset())[0] + ahead)

    def _found(self, round_: int, ahead: int) -> None:
        if self._conversation is not None:
            need = queue.leading_cost(self._queue, ahead) or self.wanted
            self._tell(Call.FOUND, round_, ahead, need)

    def confirm(self, stored: int, count: int, credit: int) -> None:
        if not self.stored <= stored <= self.dispatched:
            raise frame.MalformedFrame("it confirms mail that was never sent")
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
            raise frame.MalformedFrame("it confirms mail that was never sent")
        if self._untold and count > self.stored_count:
            self._untold = []
        self._table.messages_sent += count - self.stored_count
        self.stored_count = count

    def refused(self, why: Failure, stored_count: Natural) -> None:
        error = errors.from_wire(why)
        if not isinstance(error, errors.DeliveryError):
            raise frame.MalformedFrame("a refusal has no reason")
        self._count_stored(stored_count)
        self.fail(error)

    def _moved_on(self) -> None:
        self.advance()
        if self.writer is not None:
            self.writer.update()

    # The end.

    def _close_if_idle(self) -> None:
        quiet = self.settled and self._idle_mark == self.accepted
        self._idle_mark = self.accepted
        if self._conversation is None:
            return
        if quiet and not self._asked:
            self.close()
        else:
            self._idle_alarm.within(limits.FLOW_IDLE)

    def close(self) -> None:
        """Leaves the link. With no client either, the flow is forgotten."""
        if self._conversation is not None:
            self._tell(Call.CLOSE)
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
        idle = self.settled and not self.wanted
        untouched = self.settled or not self._used
        self._leave(self._conversation)
        if idle:
            self.close()
        elif untouched and self.key.providers is None:
            self.advance()
        else:
            self.fail(error)

    def fail(self, error: errors.DeliveryError) -> None:
        """Drops all that is not stored. Later mail starts a new flow."""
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
            self.writer.fail(error)
        log_unconfirmed(self.key, lost, error)
        while self._barriers:
            count, barrier = self._barriers.popleft()
            barrier(error if count > self.stored_count else None)
