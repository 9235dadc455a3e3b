# cython: nonecheck=False, overflowcheck=False
"""One route: the sends that wait on it, and how far the daemon lets us write."""

from collections import OrderedDict, deque
from collections.abc import Callable, Container
from typing import Any

from rml import errors, limits
from rml.client.core.arguments import Buffer
from rml.client.core.hints import Inspect
from rml.client.core.operation import Operation, Subject, unattached
from rml.client.core.session import Session
from rml.client.core.staging import Staging
from rml.client.mail.destination import Destination
from rml.formats import records
from rml.formats.notes import Command
from rml.formats.pieces import next_piece

EAGER_LIMIT, _RECORD_HEAD = limits.EAGER_LIMIT, records.RECORD.size
_PIECE, _WHOLE = int(Command.PIECE), int(Command.WHOLE)
_BEGIN, _WANT = Command.BEGIN, Command.WANT  # an enum's members are slow to look up

Locate = Callable[[int, int], tuple[int, int] | None]  # an address and size, as region and offset


class Send(Operation):
    destination: Destination
    tag: int
    data: Buffer
    size: int
    inspect: Inspect | None  # sees each piece before the daemon does, and may raise
    told: Callable[[BaseException], None]  # hears that a caller has had its failure
    route: "Route | None"
    ordinal: int  # its place among those that its route has written, from 1
    begun: bool  # the daemon has been told of this large message
    ahead: bool  # it was written before the daemon had agreed to the route
    piece: int | None  # staged, but not yet announced
    loan: int | None  # its serial number, once the daemon reads it from a region
    cause: BaseException | None  # for which it was asked back from there

    def awaited(self) -> str:
        return f"room to send to {self.destination.node}/{self.destination.name}"

    def subject(self) -> Subject:
        to = self.destination
        if to.lane == records.ANSWER:
            return "reply", None, f"{to.node}/{to.name}"
        return "send", self.tag, f"{to.node}/{to.name}"

    @property
    def under_way(self) -> bool:
        """The daemon has to let go of the memory before the caller has it back."""
        return self.loan is not None and not (self.held or self.finished)

    def succeed(self) -> None:
        self.transferred = self.size
        self.data.release()
        self.settle()

    def _conclude(self) -> None:
        self.data.release()
        self.settle()

    def hold(self) -> None:
        self.set_held()

    def collect(self) -> Any:
        if self.error is not None:
            self.told(self.error)
        return self.outcome()

    def cancel(self, error: BaseException | None = None) -> bool:
        if self.loan is not None and self.cause is None:
            self.cause = error
        return Operation.cancel(self, error)

    def withdraw(self) -> bool:
        return self.route is None or self.agenda.whole(self.route.withdraw, self)

    def abandon(self, error: BaseException) -> None:
        if self.cancel(error) or self.finished:
            return
        if self.route is not None and self.loan is not None:
            self.route.lent[self.loan] = Operation(self.agenda)  # for a flush to wait for
            self.fail(error)
        else:
            self.succeed()  # all of it is with the daemon, which is slow to say so

    def worth_an_echo(self, round_: int) -> bool:
        route = self.route
        if route is None or not round_:
            return not round_
        if self.loan is not None and not self.held:
            route.withdraw(self)
        return route.opened and route.wanted <= route.limit and not route.lent  # the ring is full


class Route:
    """`id` is 0 while the route waits for a place among those that the daemon keeps."""

    def __init__(
        self, session: Session, staging: Staging, locate: Locate, destination: Destination
    ) -> None:
        self.destination = destination
        self.address = f"{destination.node}/{destination.name}"
        self.resume = self._resume
        self.queue: OrderedDict[Send, None] = OrderedDict()
        self.ahead: list[Send] = []
        self.lent: dict[int, Operation] = {}  # sends from a region, by serial number
        self.calls: dict[int, Any] = {}  # that have no answer yet, by their tags
        self.spellings: list[str] = []
        self.opened = self.closed = False
        self.retired = False  # it closes once it is settled
        self.busy = False  # it has been used since a flush last found it settled
        self.id = self.limit = self.wanted = 0
        self.written = self.stored = 0  # bytes
        self.sent = self.stored_count = 0  # messages
        self._staged: deque[tuple[int, int]] = deque()  # the position at its end, its offset
        self._asked_at = -1  # the position at which we last asked to hear of it being settled
        self._loans = 0
        # A collective that times out has to know at once which of its parts to send again.
        self._lends = destination.lane != records.GROUP or destination.group & records.BY_RANK != 0
        self._session, self._port = session, session.port
        self._staging = staging
        self._locate = locate

    def open(self, number: int) -> None:
        self.id = number
        self.limit = 0 if self._session.tight else limits.OPENING_WINDOW
        self._session.tell(Command.OPEN, number, *self.destination, self.limit)
        self.write()

    def settled(self) -> bool:
        stored = self.stored >= self.written and self.stored_count >= self.sent
        return self.opened and stored and not (self.queue or self.lent or self.calls)

    def ask_when_settled(self) -> None:
        if self._asked_at != self.written:
            self._asked_at = self.written
            self._session.tell(Command.SETTLE, self.id)

    def unfinished(self) -> list[Operation]:
        return [*self.ahead, *self.lent.values(), *self.queue]

    # Writing.

    def add(self, send: Send) -> None:
        send.route = self
        if self.queue or not self._write(send):
            self.queue[send] = None

    def write(self) -> None:
        """Writes the sends in order, as far as there is room."""
        while self.queue:
            send = next(iter(self.queue))
            if not self._write(send):
                return
            del self.queue[send]

    def _resume(self) -> None:
        self.write()
        if self._asked_at >= 0:  # the answer to that may have come already
            self.ask_when_settled()

    def _write(self, send: Send) -> bool:
        """True if it no longer waits here."""
        if send.finished:
            return True
        if not self.id or self._port.daemon_stops():
            return False
        large = send.size > EAGER_LIMIT
        if large and self._lends and self._lend(send):
            return True
        if self.lent or not (self._write_pieces(send) if large else self._write_whole(send)):
            return send.finished != 0
        if self._port.daemon_stops():  # its last look may have missed it
            return False
        self.sent += 1
        send.ordinal = self.sent
        if self.opened:
            send.succeed()
        else:
            send.transferred, send.ahead = send.size, True
            self.ahead.append(send)
        return True

    def _has_window(self, size: int) -> bool:
        return self.written + size <= self.limit or self._want(size)

    def _want(self, size: int) -> bool:
        if self.wanted != self.written + size:
            self.wanted = self.written + size
            self._session.tell(_WANT, self.id, size)
        return False

    def _write_whole(self, send: Send) -> bool:
        size = _footprint(send.size)
        if not self._has_window(size):
            return False
        if send.inspect is not None:
            if not self._passes(send, memoryview(send.data.detach())):
                return False
            send.inspect = None
        if self._port.owes_notes() or not self._port.put(self.id, send.tag, send.data):
            self._staging.for_ring.add(self.resume)
            return False
        self.written += size
        return True

    def _write_pieces(self, send: Send) -> bool:
        port, staging = self._port, self._staging
        while send.transferred < send.size:
            size = next_piece(send.size - send.transferred)
            room = self.written + size <= self.limit
            # One piece is announced together with its bytes, unless the mailbox has to make room.
            flowing = room or self.limit >= self.stored + limits.ROUTE_WINDOW
            if not (send.begun or (size == send.size and flowing)):
                send.begun = True
                self._session.tell(_BEGIN, self.id, send.tag, send.size)
            if not self._has_window(size):
                return False
            if send.piece is None:
                try:
                    send.piece = offset = staging.allocate(size)
                except MemoryError as error:
                    self._undo(send)
                    send.fail(unattached(error))
                    return False
                if offset is None:
                    staging.for_pages.add(self.resume)
                    return False
                port.stage(offset, send.data, size)
                if send.inspect and not self._passes(send, staging.area.part(offset, size)):
                    return False
            assert send.piece is not None
            if send.begun:
                told = port.tell_now(_PIECE, 3, self.id, send.piece, size, 0)
            else:
                told = port.tell_now(_WHOLE, 4, self.id, send.tag, send.piece, size)
            if not told:
                staging.for_ring.add(self.resume)
                return False
            self.written += size
            self._staged.append((self.written, send.piece))
            send.piece = None
            send.transferred += size
        return True

    def _passes(self, send: Send, view: memoryview) -> bool:
        """If not, the send has failed."""
        assert send.inspect is not None
        try:
            send.inspect(view.toreadonly())
        except BaseException as error:
            self._undo(send)
            if isinstance(error, Exception):
                send.fail(error)
            else:
                send.agenda.guard.hold_back(error)
                send.fail(errors.Cancelled("the send was interrupted"))
        return not send.finished

    def _lend(self, send: Send) -> bool:
        """Leaves the copying to the daemon, if the message lies in one of our regions."""
        if send.begun or send.piece is not None or send.inspect is not None:
            return False
        if (place := self._locate(send.data.address(), send.size)) is None:
            return False
        self._loans += 1
        send.loan = self._loans
        self.lent[self._loans] = send
        self._session.tell(Command.FROM_REGION, self.id, send.loan, send.tag, *place, send.size)
        return True

    def withdraw(self, send: Send) -> bool:
        if send.loan is not None:  # only the daemon's answer will tell whether that was in time
            self._port.count_take_back()
            self._session.tell(Command.TAKE_BACK, self.id, send.loan)
        if send.ahead or send.loan is not None:
            return False
        first = next(iter(self.queue)) is send
        del self.queue[send]
        if first:
            self._undo(send)
            self.wanted = 0
            self.write()
        return True

    def _undo(self, send: Send) -> None:
        self._unstage(send)
        if send.begun:
            self._session.tell(Command.ABORT, self.id)

    def _unstage(self, send: Send) -> None:
        if send.piece is not None:
            self._staging.release(send.piece)
            send.piece = None

    # What the daemon says.

    def on_window(self, limit: int, stored: int, count: int) -> None:
        self.opened, self.limit, self.stored, self.stored_count = True, limit, stored, count
        while self._staged and self._staged[0][0] <= stored:
            self._staging.release(self._staged.popleft()[1])
        for send in self.ahead:
            if not send.finished:
                send.succeed()
        self.ahead.clear()
        self.write()

    def on_copied(self, serial: int, size: int, whole: int) -> None:
        send = self.lent.pop(serial)
        self.written += size
        self.sent += whole
        if whole:
            send.transferred = size
            send.finish(None)
        elif isinstance(send, Send) and send.cause is not None:
            send.fail(send.cause)
        elif send.held:
            send.fail(errors.Cancelled("the request was cancelled"))
        else:
            send.fail(errors.Timeout(f"the time ran out while waiting for {send.awaited()}"))
        self.write()

    def cost_before(self, tags: Container[int] | None) -> int | None:
        """The room that the sends before the first with such a tag need."""
        cost = 0
        for send in self.queue:
            if send.begun:  # the daemons know of that one
                continue
            if tags is None or send.tag in tags:
                return cost
            cost += _footprint(send.size)
        return None

    def close(self) -> list[Operation]:
        """Gives what was waiting on it."""
        waiting = [each for each in self.unfinished() if not each.finished]
        for send in self.queue:
            self._unstage(send)
        while self._staged:
            self._staging.release(self._staged.popleft()[1])
        self._staging.for_ring.remove(self.resume)
        self._staging.for_pages.remove(self.resume)
        self.queue.clear()
        self.closed, self.resume = True, None  # type: ignore[assignment]
        self._session.tell(Command.CLOSE, self.id)
        return waiting


def _footprint(size: int) -> int:
    return _RECORD_HEAD + (size + 7 & ~7)
