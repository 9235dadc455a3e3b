"""The sending end of a flow. It outlives its client, so accepted mail travels on.

Positions count bytes, and messages, since the flow was made: `accepted` from clients, and
`stored` in the mailbox. On the link the flow opens when there is mail and closes when idle.
"""

import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from rml import errors, limits
from rml.fragment import frame
from rml.protocol.carrier import Registration
from rml.protocol.conversation import Conversation
from rml.protocol.multiplexer import Outbox
from rml.protocol.timers import Alarm

if TYPE_CHECKING:
    from rml.protocol.post import PostOffice
    from rml.protocol.route import Route

log = logging.getLogger(__name__)

IDLE = 1.0  # seconds without mail, after which credit goes back
_MERGE_BELOW = 8 * limits.KIB
_SMALLEST_OFFER = 64 * limits.KIB
_ITEM_OVERHEAD = 2 * limits.KIB

Barrier = Callable[[errors.DeliveryError | None], None]


class FlowKey(NamedTuple):
    source: str  # a name on this node
    node: str
    name: str
    lane: int
    providers: tuple[str, ...] | None  # the conduit


class _Batch(NamedTuple):
    data: bytes
    messages: int


class _Begin(NamedTuple):
    data: bytes  # always empty: every item has the `data` that it takes up
    tag: int
    size: int


class _Piece(NamedTuple):
    data: memoryview
    owner: object  # keeps the pages from being discarded


class _Abort(NamedTuple):
    data: bytes
    skipped: int


_Item = _Batch | _Begin | _Piece | _Abort


class Outflow:
    def __init__(self, office: "PostOffice", key: FlowKey) -> None:
        self.key = key
        self.route: Route | None = None
        self.accepted = self.accepted_count = 0
        self.stored = self.stored_count = 0
        self.unwritten = 0  # bytes that the client still owes of a large message
        self._office = office
        self._conversation: Conversation | None = None
        self._id = 0
        self._outbox: Outbox = deque()
        self._queue: deque[_Item] = deque()  # mail without credit
        self._queued = 0
        self._credit = 0
        self._asked = False
        self._wanted = 0  # credit for a message that the client cannot write yet
        self._serial = 0  # of the large message under way
        self._allowed = 0  # bytes of it
        self._lent: dict[int, tuple[_Piece, Registration | None]] = {}  # by position
        self._barriers: deque[tuple[int, Barrier]] = deque()
        self._synced = 0
        self._idle_alarm = Alarm(office.timers, self._close_if_idle)
        self._idle_mark = -1
        self._failure: errors.DeliveryError | None = None

    @property
    def settled(self) -> bool:
        done = (self.stored, self.stored_count) == (self.accepted, self.accepted_count)
        return done and not self._queue and not self.unwritten

    @property
    def covered(self) -> int:
        """The position up to which the mailbox has promised room."""
        return self.accepted - self._queued + self._credit + self._allowed

    # What the client does.

    def send(self, count: int, data: bytes) -> None:
        size = len(data)
        self.accepted += size
        self.accepted_count += count
        if self._credit >= size + limits.BATCH_OVERHEAD and not self._queue:
            assert self._conversation is not None
            self._credit -= size + limits.BATCH_OVERHEAD
            self._conversation.outgoing.post(self._outbox, (frame.RECORDS, self._id, count, data))
            return
        last = self._queue[-1] if self._queue else None
        if isinstance(last, _Batch) and len(last.data) + size < _MERGE_BELOW:
            self._dequeue(self._queue.pop())
            data, count = last.data + data, last.messages + count
        self._enqueue(_Batch(data, count))

    def begin(self, tag: int, size: int) -> None:
        self.unwritten = size
        self._enqueue(_Begin(b"", tag, size))

    def piece(self, view: memoryview, owner: object) -> None:
        self.accepted += len(view)
        self.unwritten -= len(view)
        self.accepted_count += not self.unwritten
        self._enqueue(_Piece(view, owner))

    def abort(self) -> None:
        """Takes back a large message that has not been written whole."""
        self.unwritten = skipped = 0
        while self._queue and isinstance(self._queue[-1], _Piece):
            skipped += self._dequeue(self._queue.pop())
        if self._queue and isinstance(self._queue[-1], _Begin):
            self._dequeue(self._queue.pop())
            if not skipped:
                return
        self._enqueue(_Abort(b"", skipped))

    def want(self, size: int) -> None:
        self._wanted = size + limits.BATCH_OVERHEAD if size and not self.unwritten else 0
        self.advance()

    def when_stored(self, barrier: Barrier) -> None:
        """Calls `barrier` once the whole messages accepted so far are stored, or have failed."""
        if self._failure or self.stored_count == self.accepted_count:
            barrier(self._failure)
        else:
            self._barriers.append((self.accepted_count, barrier))
            self.advance()

    def _enqueue(self, item: _Item) -> None:
        self._queue.append(item)
        self._queued += len(item.data)
        self._office.outbound += len(item.data) + _ITEM_OVERHEAD
        self._wanted = 0
        self.advance()

    def _dequeue(self, item: _Item) -> int:
        self._queued -= len(item.data)
        self._office.outbound -= len(item.data) + _ITEM_OVERHEAD
        return len(item.data)

    # Onto the link.

    def advance(self) -> None:
        queue = self._queue
        conversation = self._conversation or (self._open() if queue or self._wanted else None)
        if conversation is None:
            return
        while queue and self._dispatch(conversation, queue[0]):
            self._dequeue(queue.popleft())
        if not queue and self._wanted > self._credit:
            self._ask(conversation, self._wanted)
        dispatched = self.accepted - self._queued
        if self._barriers and dispatched > max(self._synced, self.stored):
            self._synced = dispatched
            conversation.call("sync", self._id, outbox=self._outbox)

    def _open(self) -> Conversation | None:
        key, network = self.key, self._office.network
        if network.state(key.node) == "expected":
            return None
        try:
            conversation = self._conversation = network.conversation(key.node, key.providers)
        except errors.DeliveryError as error:
            self.fail(error)
            return None
        self._id = next(conversation.serials)
        self._outbox = deque()
        conversation.outflows[self._id] = self
        conversation.parties[self] = None
        position = (self.stored, self.stored_count)
        conversation.call(
            "open", self._id, key.source, key.name, key.lane, position, outbox=self._outbox
        )
        self._idle_alarm.within(IDLE)
        return conversation

    def _dispatch(self, conversation: Conversation, item: _Item) -> bool:
        if isinstance(item, _Batch):
            cost = len(item.data) + limits.BATCH_OVERHEAD
            if cost > self._credit:
                self._ask(conversation, cost)
                return False
            self._credit -= cost
            chunk = (frame.RECORDS, self._id, item.messages, item.data)
            conversation.outgoing.post(self._outbox, chunk)
        elif isinstance(item, _Piece):
            if len(item.data) > self._allowed:
                return False
            self._allowed -= len(item.data)
            self._send_piece(conversation, item)
        elif isinstance(item, _Begin):
            self._announce(conversation, item)
        else:
            self._serial += 1
            self._allowed = 0
            self._asked = False
            conversation.call("abort", self._id, item.skipped, outbox=self._outbox)
        return True

    def _ask(self, conversation: Conversation, need: int) -> None:
        if not self._asked:
            returned, self._credit, self._asked = self._credit, 0, True
            conversation.call("ask", self._id, need, returned, outbox=self._outbox)

    def _announce(self, conversation: Conversation, begin: _Begin) -> None:
        cost = begin.size + limits.PARCEL_OVERHEAD
        paid = cost <= self._credit
        returned = 0 if paid else self._credit
        self._credit -= cost if paid else returned
        self._serial += 1
        self._allowed = begin.size if paid else 0
        self._asked = False
        fields = (self._id, self._serial, begin.tag, begin.size, paid, returned)
        conversation.call("begin", *fields, outbox=self._outbox)

    def _send_piece(self, conversation: Conversation, piece: _Piece) -> None:
        size, path = len(piece.data), conversation.path
        offer = self._office.mover.lend(path, piece.data) if size >= _SMALLEST_OFFER else None
        self._lent[self.accepted - self._queued + size] = (piece, offer)
        if path is not None and offer is not None:
            fields = (self._id, size, path.carrier.name, offer.key, offer.base)
            conversation.call("offer", *fields, outbox=self._outbox)
            return
        for _, part in frame.fragments(piece.data):
            conversation.outgoing.post(self._outbox, (frame.FRAGMENT, self._id, size, part))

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
            self._conversation.call("give_back", self._id, self._credit, outbox=self._outbox)
            self._credit = 0

    def confirm(self, stored: int, count: int, credit: int) -> None:
        self._office.messages_sent += count - self.stored_count
        self.stored, self.stored_count = stored, count
        for position in [position for position in self._lent if position <= stored]:
            piece, offer = self._lent.pop(position)
            if self._conversation is not None:
                self._conversation.bulk_bytes["rma" if offer else "messages"] += len(piece.data)
            if offer is not None:
                offer.close()
        while self._barriers and self._barriers[0][0] <= count:
            self._barriers.popleft()[1](None)
        if credit:
            self.grant(credit)
        else:
            self._moved_on()

    def reclaim(self, start: int) -> memoryview:
        """The piece that the receiver could not read for itself."""
        position = min(position for position in self._lent if position > start)
        piece, offer = self._lent[position]
        self._lent[position] = (piece, None)
        if offer is not None:
            self._office.mover.bury(piece.data, offer)
        return piece.data

    def _moved_on(self) -> None:
        self.advance()
        if self.route is not None:
            self.route.update()

    # The end.

    def _close_if_idle(self) -> None:
        quiet = self.settled and self._idle_mark == self.accepted
        self._idle_mark = self.accepted
        if self._conversation is None:
            return
        if quiet and not self._asked:
            self.close()
        else:
            self._idle_alarm.within(IDLE)

    def close(self) -> None:
        """Leaves the link. With no client either, the flow is forgotten."""
        if self._conversation is not None:
            self._conversation.call("close", self._id, outbox=self._outbox)
            self._leave(self._conversation)
        if self.route is None:
            self._idle_alarm.cancel()
            self._office.forget_flow(self)

    def _leave(self, conversation: Conversation) -> None:
        del conversation.outflows[self._id]
        conversation.parties.pop(self, None)
        self._conversation = None
        self._credit = self._allowed = self._wanted = 0
        self._asked = False

    def ended(self, error: errors.DeliveryError) -> None:
        assert self._conversation is not None
        untouched = self.accepted - self._queued == self.stored and not self._began()
        if not untouched or self.stored_count + self._waiting_count() != self.accepted_count:
            self.fail(error)
            return
        # Nothing was on the link, so nothing is in doubt: the flow can start again.
        wanted = self._wanted
        self._leave(self._conversation)
        self._wanted = wanted
        if self.key.providers is not None and (self._queue or wanted):
            self.fail(error)
        elif self.settled and not wanted:
            self.close()
        else:
            self.advance()

    def _began(self) -> bool:
        head = self._queue[0] if self._queue else None
        return isinstance(head, _Piece | _Abort) or (head is None and self.unwritten > 0)

    def _waiting_count(self) -> int:
        begun = sum(isinstance(item, _Begin) - isinstance(item, _Abort) for item in self._queue)
        small = sum(item.messages for item in self._queue if isinstance(item, _Batch))
        return small + begun - bool(self.unwritten)

    def fail(self, error: errors.DeliveryError, stored_count: int | None = None) -> None:
        """Drops all that is not stored. Later mail starts a new flow."""
        self._failure = error
        if stored_count is not None:
            self.stored_count = stored_count
        if self._conversation is not None:
            self._leave(self._conversation)
        self._idle_alarm.cancel()
        self._office.forget_flow(self)
        while self._queue:
            self._dequeue(self._queue.pop())
        for piece, offer in self._lent.values():
            if offer is not None:
                self._office.mover.bury(piece.data, offer)
        self._lent.clear()
        lost = self.accepted_count - self.stored_count
        if self.route is not None:
            self.route.fail(error)
        elif lost:
            key = self.key
            log.warning(
                "%d messages from %s to %s/%s are unconfirmed, and their sender has gone: %s",
                *(lost, key.source, key.node, key.name, error),
            )
        while self._barriers:
            count, barrier = self._barriers.popleft()
            barrier(error if count > self.stored_count else None)
