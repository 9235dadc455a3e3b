"""The receiving end of a flow: the messages from one address to one mailbox over one conduit.

Chunks are dealt with as they come, but reach the mailbox in order: whatever follows a piece that
is still being read, or a stream that is still being received, waits as a step.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from rml import errors, limits
from rml.formats.batches import Batches
from rml.formats.records import CALL, MAIL
from rml.fragment.codec import Chunk
from rml.fragment.frame import MalformedFrame
from rml.limits import (
    BATCH_OVERHEAD,
    FLOW_POSITION,
    FRAME_PAYLOAD,
    PARCEL_OVERHEAD,
    PIECE,
    ROUTE_WINDOW,
)
from rml.protocol.flows.brake import Brake
from rml.protocol.flows.fetch import Fetch
from rml.protocol.flows.gaps import Gap
from rml.protocol.flows.reassembly import Reassembly
from rml.protocol.flows.room import Room
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.rma import Rma
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.directory import Mailboxes
from rml.protocol.mailboxes.mail import Entry, Origin, Parcel
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.mailboxes.search import Search
from rml.protocol.timers import Alarm

REPORT_DELAY = 0.05  # seconds until the sender hears what has been stored
_REPORT_BYTES = PIECE
_REPORT_WHILE_BUSY = limits.ROUTE_WINDOW // 2  # more pieces are being read
_STORED = Call.STORED  # an enum's members are slow to look up


class _Step:
    def __init__(
        self,
        action: Callable[[], None],
        ready: bool = True,
        piece: Piece | Fetch | None = None,
        message: Reassembly | None = None,
    ) -> None:
        self.action = action
        self.ready = ready
        # What to release if it is never taken.
        self.piece = piece
        self.message = message


class Inflow:
    def __init__(
        self,
        rma: Rma,
        mailboxes: Mailboxes,
        mailbox: Mailbox,
        conversation: Conversation,
        flow: int,
        origin: Origin,
        position: tuple[int, int],
        gap: Gap,
    ) -> None:
        self.origin = origin
        self._rma = rma
        self._mailboxes = mailboxes
        self._totals = mailboxes.store
        self._mailbox = mailbox
        self._conversation = conversation
        self._id = flow
        self._gap = gap
        self._after_gap = gap.untold
        self._account = origin.account
        self._stored, self._stored_count = position
        self._announced = self._stored  # bytes, up to and with the latest whole piece or batch
        self._reported = self._stored
        self._report_due = False
        self._report_alarm = Alarm(rma.timers, self.report)
        self._brake = Brake(rma.timers, mailbox, self._report_in_time)
        self._prepaid = 0  # the size of the latest large message, if it did not ask for room
        self._room = Room(mailbox, origin.account, conversation, flow)
        self._steps: deque[_Step] = deque()
        self._streams: dict[Parcel, _Step | None] = {}  # with the step that waits for the client
        self._overdrawn = self._closed = False
        conversation.inflows[flow] = self
        conversation.parties[self] = self._ended
        mailbox.senders[self] = None

    def records(self, chunk: Chunk) -> None:
        batch, size, count = chunk.copy(), chunk.size, chunk.argument
        if size > FRAME_PAYLOAD or not 0 < count == Batches.count(batch):
            raise MalformedFrame("a batch does not hold its messages")
        cost = size + BATCH_OVERHEAD
        entry = Entry.__new__(Entry)
        entry.fill(self.origin, count, batch, cost, None)
        self._room.spend(cost)
        self._announced += size
        if self._steps:
            self._room.reserved += cost
            self._then(_Step(partial(self._store_reserved, entry, size)))
        else:
            self._store(entry, size)

    def _store(self, entry: Entry, size: int) -> None:
        if self._after_gap:
            self._mark_gap(entry)
            self._tell_gap()
        self._mailbox.deliver(entry)
        if self._overdrawn:
            self._end_overdraft()
        self._totals.messages_delivered += entry.count
        self._stored_count += entry.count
        self._stored += size
        self._report_in_time()
        self._mailbox.reap_in_time()

    def _tell_gap(self) -> None:
        self._gap.told()
        self._after_gap = False

    def _mark_gap(self, entry: Entry) -> None:
        for other in self._mailbox.senders:
            if other.origin.address == self.origin.address:
                other.leave_receipt()  # on another conduit, it may not know yet that it has failed
        if missed := self._gap.size():
            entry.follow_gap(missed)

    def _report_in_time(self) -> None:
        unreported = self._stored - self._reported
        ripe = unreported >= (_REPORT_WHILE_BUSY if self._steps else _REPORT_BYTES)
        if (ripe or self._room.credit < self._room.appetite >> 2) and not self._braked():
            self.report()
        elif not self._report_due:
            self._report_due = True
            self._report_alarm.within(REPORT_DELAY)

    def _braked(self) -> bool:
        """A report opens the sender's window, and so lets the next messages begin unasked."""
        size = self._prepaid
        return size > 0 and self._brake.holds(max(size, ROUTE_WINDOW), 3 * size)

    def _store_reserved(self, entry: Entry, size: int) -> None:
        self._room.reserved -= entry.cost
        self._store(entry, size)

    def _then(self, step: _Step) -> _Step:
        self._steps.append(step)
        self._take_steps()
        return step

    def _ready(self, step: _Step) -> None:
        step.ready = True
        self._take_steps()

    def _take_steps(self) -> None:
        while self._steps:
            step = self._steps[0]
            if not step.ready:
                return
            self._steps.popleft()
            step.action()

    # Credit.

    def report(self) -> None:
        """Tells the sender what is in the mailbox, and tops up its credit."""
        if self._closed:
            return
        self._report_due = False
        self._reported = self._stored
        advance = self._room.advance(0) if self._room.credit < self._room.appetite >> 1 else 0
        self._conversation.tell(
            _STORED, self._id, (self._stored, self._stored_count, advance), None
        )

    def sync(self) -> None:
        self._then(_Step(self.report))

    def give_back(self, credit: int) -> None:
        self._room.give_back(credit)

    def ask(self, need: int, returned: int) -> None:
        if self._room.arriving is not None:
            raise MalformedFrame("it asks for room in the middle of a message")
        self.give_back(returned)
        self._account.request(self._room, need)
        self._note_wait()

    # When a receive waits and there is no room.

    @property
    def _search(self) -> Search | None:
        return self._mailboxes.searches.get(self._mailbox)

    def _note_wait(self) -> None:
        if self.need is not None and self._search:
            self._search.note(self)

    @property
    def need(self) -> int | None:
        """The room for want of which this flow stands still."""
        parcel = self._room.arriving.parcel if self._room.arriving else None
        if parcel and not parcel.asked and self._mailbox.unmatched(parcel):
            return parcel.size + PARCEL_OVERHEAD
        return self._account.need_of(self._room)

    def seek(self, round_: int, tags: list[int] | None) -> None:
        parcel = self._room.arriving.parcel if self._room.arriving else None
        if parcel is None or not (tags is None or parcel.tag in tags):
            self._conversation.tell(Call.SEEK, self._id, (round_, tags), None)
        elif not parcel.streamed and self._search and self.need:
            self._search.found(self, round_, 0, self.need)

    def found(self, round_: int, ahead: int, need: int) -> None:
        waited_for = self.need
        if self._room.arriving is not None and waited_for:
            ahead, need = ahead + waited_for, waited_for
        if self._search and waited_for and need:
            self._search.found(self, round_, ahead, need)

    def overdraw(self, amount: int) -> None:
        arriving = self._room.arriving
        if arriving is not None and arriving.parcel.streamed:  # it waits in the mailbox after all
            stream, arriving.parcel = arriving.parcel, Parcel(arriving.parcel.tag, arriving.left)
            self._withdraw_stream(stream)
        self._overdrawn = True
        self._room.overdraw(amount)

    def _end_overdraft(self) -> None:
        self._overdrawn = False
        if self._search:
            self._search.stored(self)

    # Large messages.

    def begin(self, serial: int, tag: int, size: int, paid: bool, returned: int) -> None:
        if self._room.arriving is not None or not size:
            raise MalformedFrame("a message began out of turn")
        self._prepaid = size if paid else 0
        streamed = not paid and size > self._account.limit
        parcel = Parcel(tag, size, self if streamed else None)
        self._room.begin(Reassembly(serial, parcel, self._mailbox), paid, returned)
        if streamed:
            self._streams[parcel] = None
            self._then(_Step(partial(self._announce, parcel)))
        elif not paid:
            self._note_wait()

    def _announce(self, parcel: Parcel) -> None:
        entry = Entry(self.origin, 1, b"", 0, parcel)
        if self._after_gap:
            self._mark_gap(entry)
        self._mailbox.announce(entry, parcel)
        self._note_wait()

    def allow(self, parcel: Parcel, size: int) -> None:
        self._room.allow(parcel, size)

    def _arriving(self) -> Reassembly:
        if self._room.arriving is None:
            raise MalformedFrame("a piece came that belongs to no message")
        return self._room.arriving

    def fragment(self, chunk: Chunk) -> None:
        arriving = self._arriving()
        self._conversation.traffic.message_bytes += chunk.size
        piece = arriving.fill(chunk)
        if piece is None:
            return
        if self._steps or arriving.parcel.streamed:
            self._ready(self._expect(arriving, piece.size, piece))
        else:
            self._make_way(arriving, piece.size)
            self._store_piece(arriving, piece, not arriving.left)

    def offer(self, size: int, way: int, key: int, base: int) -> None:
        arriving = self._arriving()
        fetch = self._fetch(arriving.next_piece(size))
        step = self._expect(arriving, size, fetch)
        fetch.take_up(way, key, base, partial(self._ready, step))

    def whole(self, size: int, tag: int, way: int, key: int, base: int) -> None:
        """`begin` and `offer` at once, for a message of one piece whose sender had the credit."""
        if self._room.arriving is not None or not 0 < size <= PIECE:
            raise MalformedFrame("a message began out of turn")
        cost = size + PARCEL_OVERHEAD
        self._room.spend(cost)
        self._room.reserved += cost
        self._prepaid = size
        fetch = self._fetch(self._mailbox.allocate(size))
        self._announced += size
        step = _Step(partial(self._store_whole, fetch, tag, size, cost), False, fetch)
        self._steps.append(step)
        fetch.take_up(way, key, base, partial(self._ready, step))

    def _store_whole(self, fetch: Fetch, tag: int, size: int, cost: int) -> None:
        parcel = Parcel(tag, size)
        parcel.pieces.append(fetch.piece)
        entry = Entry.__new__(Entry)
        entry.fill(self.origin, 1, b"", cost, parcel)
        self._store_reserved(entry, size)

    def _fetch(self, piece: Piece) -> Fetch:
        place = (self._id, self._announced)
        return Fetch(self._rma, self._conversation, self._mailbox, piece, place)

    def _expect(self, arriving: Reassembly, size: int, piece: Piece | Fetch) -> _Step:
        """The step that stores a piece, with those that follow from it being the last."""
        last = not arriving.left
        step = _Step(partial(self._store_piece, arriving, piece, last), False, piece, arriving)
        self._then(step)
        self._make_way(arriving, size)
        if last and arriving.parcel in self._streams:
            self._streams[arriving.parcel] = self._then(_Step(self._count_stream, ready=False))
        return step

    def _make_way(self, arriving: Reassembly, size: int) -> None:
        self._announced += size
        if self._room.make_way(arriving):
            self._note_wait()

    def _store_piece(self, arriving: Reassembly, brought: Piece | Fetch, last: bool) -> None:
        parcel, piece = arriving.parcel, brought if isinstance(brought, Piece) else brought.piece
        self._stored += piece.size
        if not parcel.streamed:
            parcel.pieces.append(piece)
            self._mailbox.landed += piece.size
        elif parcel in self._streams:
            parcel.ahead.append(piece)
            if self._mailbox.streams is not None:
                self._mailbox.streams.arrived(parcel)
        else:
            piece.release()
        if last and not parcel.streamed:
            entry = Entry.__new__(Entry)
            entry.fill(self.origin, 1, b"", arriving.cost, parcel)
            self._store_reserved(entry, 0)
        else:
            self._report_in_time()

    def consumed(self, parcel: Parcel) -> None:
        if step := self._streams.pop(parcel, None):
            self._ready(step)

    def _count_stream(self) -> None:
        if self._after_gap:
            self._tell_gap()
        self._totals.messages_delivered += 1
        self._stored_count += 1
        self.report()

    def abort(self, skipped: int) -> None:
        """The sender has taken back its latest message, of which `skipped` bytes never left."""
        if self._announced + skipped > FLOW_POSITION:
            raise MalformedFrame("it takes back more than it can have written")
        arriving = self._room.end_arrival()
        self._announced += skipped
        self._account.withdraw(self._room)

        def forget() -> None:
            self._stored += skipped
            if arriving is not None:
                arriving.release()
                self._room.release(arriving)
                self._withdraw_stream(arriving.parcel)
            self.report()

        self._then(_Step(forget, message=arriving))

    def _withdraw_stream(self, parcel: Parcel) -> None:
        if parcel in self._streams:
            del self._streams[parcel]
            self._mailbox.withdraw_stream(parcel)

    def discard(self, parcel: Parcel, reason: str) -> None:
        if parcel in self._streams:
            text = f"a message of {parcel.size} bytes was discarded: {reason}"
            self.refuse(errors.DeliveryError(text))

    # The end.

    def leave_receipt(self) -> None:
        self._gap.leave_receipt(self._stored_count)

    def refuse(self, error: errors.DeliveryError) -> None:
        self.end(error, [])()

    def end(self, error: errors.DeliveryError, untaken: list[int]) -> Callable[[], None]:
        """Gives what tells the sender. `untaken` has the tags of calls that nobody will serve."""
        if self.origin.lane == MAIL and not isinstance(error, errors.NoSuchAddress):
            self.leave_receipt()  # no flow follows any other
        # A call that has streamed to its end may be with its server by now.
        ended = [parcel for parcel in self._streams if parcel.forwarded == parcel.size]
        count = self._stored_count + (self.origin.lane == CALL and len(ended) > 0)
        fields = errors.to_wire(error), count, untaken
        self.close()
        return partial(_tell_refused, self._conversation, self._id, fields)

    def _ended(self, error: errors.DeliveryError) -> None:
        coming = bool(self._steps or self._room.arriving or self.need)
        self._gap.leave_receipt(self._stored_count, coming and self.origin.lane == MAIL)
        self.close()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._report_alarm.cancel()
        self._brake.cancel()
        while self._steps:
            step = self._steps.pop()
            for holder in step.piece, step.message:
                if holder is not None:
                    holder.release()
        del self._conversation.inflows[self._id], self._mailbox.senders[self]
        self._conversation.parties.pop(self, None)
        self._room.close()
        for parcel in list(self._streams):
            self._withdraw_stream(parcel)
        if self.origin.lane == CALL and self._mailbox.reader is None:
            self._mailbox.drop_calls(self.origin)
        self._mailboxes.tidy(self._mailbox)


def _tell_refused(conversation: Conversation, flow: int, fields: tuple[object, ...]) -> None:
    conversation.tell(Call.REFUSED, flow, fields, None)
