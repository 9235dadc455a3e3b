"""One client's use of a flow: how far it may write, and what it is told.

A client only writes what the daemon has agreed to hold. So its ring can always be drained, and
a destination that does not read holds up no other.
"""

from collections.abc import Callable
from functools import partial

from rml import errors, limits
from rml.formats.notes import Notice
from rml.formats.pieces import next_piece
from rml.limits import FLOW_POSITION, FRAME_PAYLOAD, PIECE, ROUTE_WINDOW
from rml.protocol.flows.copier import Copier, Copies
from rml.protocol.flows.gaps import Debt
from rml.protocol.flows.offers import Staged
from rml.protocol.flows.outflow import Outflow, log_unconfirmed
from rml.protocol.flows.table import FlowKey, FlowTable

_WORTH_TELLING = 256 * limits.KIB
_WINDOW = Notice.WINDOW  # an enum's members are slow to look up


class Route:
    """Positions that the client sees start at zero, although the flow may be older.

    A ValueError means that the client broke the rules.
    """

    def __init__(
        self,
        flows: FlowTable[Outflow],
        key: FlowKey,
        number: int,
        message_limit: int,
        notify: Callable[..., None],
    ) -> None:
        self._totals = flows.totals
        self._message_limit = message_limit
        self._key = key
        self._failure: errors.DeliveryError | None = None
        self._unconfirmed = 0  # at the failure, and written since
        self._debt = Debt(0, 0, 0)
        self._seeking: int | None = None
        self._flow: Outflow | None = None  # without one, what the client writes is dropped
        self._copier: Copier | None = None
        self._number = number
        self._notify = notify

    def open(self, flow: Outflow, ahead: int) -> None:
        """The client may have written `ahead` bytes without waiting for its first window."""
        if flow.writer is not None:
            raise ValueError("it opened a route twice")
        self._flow, self._debt = flow, flow.debt
        self._start, self.start_count = flow.accepted, flow.accepted_count
        self._limit = flow.accepted + ahead
        self._wanted: int | None = None  # a limit for which the client waits
        self._staged = 0  # the position of the last piece, whose pages the client wants back
        self._tell_when_settled = False
        self._told_stored = flow.stored
        flow.writer = self
        self._tell(flow)

    @property
    def waits(self) -> bool:
        """Whether the client has more to write."""
        return self._flow is not None and bool(self._flow.unwritten or self._flow.wanted)

    def send(self, count: int, data: bytes) -> None:
        flow = self._flow
        if flow is None:
            self._dropped(count)
        elif flow.accepted + len(data) > self._limit or flow.unwritten:
            raise ValueError("it wrote beyond its window")
        else:
            flow.send(count, data)

    def _dropped(self, count: int) -> None:
        self._unconfirmed += count
        self._debt.sent += count

    def begin(self, tag: int, size: int) -> None:
        if self._flow is None:
            self._dropped(1)
        elif self._flow.unwritten or not 0 < size <= self._message_limit:
            raise ValueError("it began a message out of turn, or one over the limit")
        else:
            self._flow.begin(tag, size)

    def piece(self, piece: Staged) -> None:
        flow = self._flow
        if flow is not None:
            if self._copying or not 0 < piece.size == next_piece(flow.unwritten):
                raise ValueError("a piece has the wrong size")
            self._stage(flow.accepted + piece.size)
            flow.piece(piece)

    def whole(self, tag: int, piece: Staged) -> None:
        flow, size = self._flow, piece.size
        if flow is None:
            self._dropped(1)
        elif flow.unwritten or not 0 < size <= min(self._message_limit, PIECE):
            raise ValueError("it began a message out of turn, or one over the limit")
        else:
            self._stage(flow.accepted + size)
            flow.whole(tag, piece)

    def _stage(self, position: int) -> None:
        if position > self._limit:
            raise ValueError("it wrote beyond its window")
        self._staged = position

    @property
    def _copying(self) -> bool:
        return self._copier is not None and bool(self._copier.sends)

    def copy(self, serial: int, tag: int, memory: memoryview, copies: Copies) -> None:
        """Sends from one of the client's regions."""
        flow = self._flow
        if flow is None:
            self._dropped(1)
            return
        if (flow.unwritten and not self._copying) or not 0 < len(memory) <= self._message_limit:
            raise ValueError("it began a message out of turn, or one over the limit")
        if self._copier is None:
            reach = partial(self._reach, flow)
            self._copier = Copier(flow, copies, reach, self._notify, self._number)
        self._copier.add(serial, tag, memory)

    def take_back(self, serial: int) -> None:
        if self._copier is not None:
            self._copier.take_back(serial)

    def _stop_copying(self) -> None:
        copier, self._copier = self._copier, None
        if copier is not None:
            copier.end()

    def abort(self) -> None:
        if self._copying:
            raise ValueError("it took back a message out of turn")
        if self._flow is not None and self._flow.unwritten:
            self._flow.abort()

    def want(self, size: int) -> None:
        flow = self._flow
        if flow is not None:
            if not 0 < size <= PIECE:
                raise ValueError("it asked for too much room")
            self._wanted = flow.accepted + size
            self.update()
            if self._wanted is not None and size <= FRAME_PAYLOAD:
                flow.want(size)

    def seek(self, round_: int, tags: list[int] | None) -> None:
        """Among the sends that wait in the client. One that makes no call is asked only once."""
        ahead, found = (0, False) if self._copier is None else self._copier.cost_before(tags)
        if found and self._flow is not None:
            self._flow.found_by_client(round_, ahead)
        elif (self._wanted is not None or self._copying) and self._seeking is None:
            self._seeking = round_
            self._notify(Notice.SEEK, self._number, tags)

    def found(self, ahead: int | None) -> None:
        round_, self._seeking = self._seeking, None
        if self._flow is not None and round_ is not None and ahead is not None:
            ahead += 0 if self._copier is None else self._copier.cost_before([])[0]
            self._flow.found_by_client(round_, min(ahead, FLOW_POSITION))

    def tell_when_settled(self) -> None:
        self._tell_when_settled = True
        self.update()

    def when_stored(self, done: Callable[[], None]) -> None:
        """By the time of `done` the client has been told of the outcome."""

        def tell(error: errors.DeliveryError | None) -> None:
            if self._flow is not None:
                self._tell(self._flow)
            done()

        if self._flow is None:
            done()
        else:
            self._flow.when_stored(tell)

    def _reach(self, flow: Outflow) -> int:
        room = flow.covered() + self._totals.allowance()
        return max(min(room, flow.stored + flow.window()), self._limit)

    def update(self) -> None:
        if self._copier is not None:
            self._copier.advance()
        flow = self._flow
        if flow is None:
            return
        reach = self._reach(flow)
        # While plenty is under way the window opens in big steps, so that all work in batches.
        under_way = flow.dispatched - flow.stored
        step = ROUTE_WINDOW // 2 if under_way >= ROUTE_WINDOW // 2 else 0
        opened = reach - self._limit
        if (
            opened >= max(step, _WORTH_TELLING)
            or (self._wanted is not None and reach >= self._wanted and opened >= step)
            or self._told_stored < min(self._staged, flow.stored - step)
            or (self._tell_when_settled and flow.settled)
        ):
            self._tell(flow)

    def _tell(self, flow: Outflow) -> None:
        self._limit, self._told_stored = self._reach(flow), flow.stored
        if self._wanted is not None and self._limit >= self._wanted:
            self._wanted, flow.wanted = None, 0
        self._tell_when_settled = self._tell_when_settled and not flow.settled
        stored = max(flow.stored - self._start, 0)
        count = max(flow.stored_count - self.start_count, 0)
        tight = not self._totals.allowance()  # so new routes should wait for their first window
        self._notify(_WINDOW, self._number, self._limit - self._start, stored, count, tight)

    def fail(self, error: errors.DeliveryError, untaken: list[int] | None = None) -> None:
        flow, self._flow, self._failure = self._flow, None, error
        self._stop_copying()
        stored = 0
        if flow is not None:
            stored = flow.stored_count - self.start_count
            self._unconfirmed = flow.begun_count - max(flow.stored_count, self.start_count)
        self._notify(Notice.FAILED, self._number, errors.to_wire(error), stored, untaken)

    def abandon(self) -> None:
        """The client has gone. It closes a route when it reads of its failure, so it has not."""
        if self._failure is not None:
            log_unconfirmed(self._key, self._unconfirmed, self._failure)
        self.close()

    def close(self) -> None:
        self._stop_copying()
        self.abort()
        flow, self._flow = self._flow, None
        if flow is not None:
            flow.writer = None
            flow.want(0)
            if flow.settled:
                flow.close()
