"""Sending: a route for each destination, the sends that wait on it, and what has gone wrong."""

from collections import Counter, deque
from collections.abc import Callable, Container
from functools import partial
from itertools import count
from typing import NamedTuple

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation, Steps, outcome
from rml.client.core.session import Session
from rml.client.core.staging import Staging
from rml.formats import records
from rml.formats.notes import Command
from rml.ipc._native import Window

Providers = tuple[str, ...] | None  # a conduit's choice


class Destination(NamedTuple):
    node: str
    name: str
    lane: int
    providers: Providers
    group: int = 0  # each has its own routes, so that one's failure cannot cost another its mail

    def __str__(self) -> str:
        return f"{self.node}/{self.name}"


class Route(Window):
    """`id` is 0 while the route waits for a place among those that the daemon keeps."""

    def __init__(self, destination: Destination, write: Callable[["Route"], None]) -> None:
        self.destination = destination
        self.resume = partial(write, self)
        self.queue: deque[Send] = deque()
        self.opened = False
        self.ahead: list[Send] = []  # written before the daemon had agreed to the route
        self.stored = self.stored_count = 0
        self.staged: deque[tuple[int, int]] = deque()  # the position at its end, its offset
        self.wanted = 0
        self.asked_at = -1  # the position at which we last asked to hear of it being settled
        self.spellings: list[str] = []
        self.retired = False  # it closes once it is settled

    @property
    def settled(self) -> bool:
        stored = self.stored >= self.written and self.stored_count >= self.sent
        return self.opened and stored and not self.queue


class Send(Operation[None]):
    flushed = True
    # Sees each staged piece before the daemon does, and may give an error that cancels the send.
    inspect: Callable[[memoryview], Exception | None] | None = None

    def __init__(
        self,
        sender: "Sender",
        destination: Destination,
        tag: int,
        parts: list[memoryview],
        size: int,
    ) -> None:
        super().__init__(sender.agenda)
        self._sender = sender
        self.destination = destination
        self.tag = tag
        self.parts = deque(parts)
        self.size = size
        self.route: Route | None = None
        self.begun = False  # the daemon has been told of this large message
        self.piece: int | None = None  # staged, but not yet announced

    def awaited(self) -> str:
        return f"room to send to {self.destination}"

    def _conclude(self) -> None:
        self.parts.clear()  # the caller may want to resize or close its buffer
        super()._conclude()

    def collect(self) -> None:
        if self.error is not None:
            self._sender.told(self.error)
        return super().collect()

    def withdraw(self) -> bool:
        return self.agenda.whole(self._sender.withdraw, self)

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error):
            self.finish(None)  # all of it is with the daemon, which is slow to say so

    def worth_an_echo(self, round_: int) -> bool:
        route = self.route
        ring_is_full = route is not None and route.opened and route.wanted <= route.limit
        return not round_ or ring_is_full


class Sender:
    def __init__(self, session: Session, staging: Staging) -> None:
        self.written = 0  # bytes, by way of Python
        self.agenda = session.agenda
        self._session = session
        self._staging = staging
        self._routes: dict[Destination, Route] = {}
        self._by_id: dict[int, Route] = {}
        self._spellings: dict[Providers, dict[str, Route]] = {}
        self._unplaced: deque[Route] = deque()
        self.failures: dict[Destination, errors.DeliveryError] = {}
        self._ids = count()

    def spellings(self, providers: Providers) -> dict[str, Route]:
        """Routes by their addresses as the caller writes them, for the fast path."""
        return self._spellings.setdefault(providers, {})

    def send(self, to: str, tag: int, data: object, providers: Providers = None) -> Send:
        spellings, to = self.spellings(providers), address.plain_text(to, "address")
        if to in spellings:
            destination = spellings[to].destination
        else:
            destination = Destination(
                *address.split(to, self._session.node), records.MAIL, providers
            )
        send = self.start(destination, address.check_tag(tag), arguments.parts(data))
        self._session.plain_buffers.add(type(data))
        if (
            send.route is not None
            and to not in spellings
            and len(send.route.spellings) < limits.SPELLINGS
        ):
            spellings[to] = send.route
            send.route.spellings.append(to)
        return send

    def start(self, destination: Destination, tag: int, parts: list[memoryview]) -> Send:
        size, limit = sum(map(len, parts)), self._session.message_limit
        if size > limit:
            raise ValueError(
                f"a message of {size} bytes is over the limit of {limit}; "
                "split it, or raise the daemon's setting message_limit"
            )
        return self.agenda.whole(self._enqueue, destination, tag, parts, size)

    def _on_any_conduit(self, destination: Destination) -> list[Destination]:
        return [destination._replace(providers=providers) for providers in self._spellings]

    def _failure_at(self, destination: Destination) -> errors.DeliveryError | None:
        """It has to be told before anything more goes to that address."""
        known = map(self.failures.get, self._on_any_conduit(destination) if self.failures else ())
        return next(filter(None, known), None)

    def _enqueue(
        self, destination: Destination, tag: int, parts: list[memoryview], size: int
    ) -> Send:
        send = Send(self, destination, tag, parts, size)
        if failure := self._failure_at(destination):
            send.fail(failure)
            return send
        route = self._routes.get(destination)
        if route is None:
            route = self._routes[destination] = Route(destination, self._write)
            if not self._unplaced and len(self._by_id) >= limits.ROUTES:
                self._make_room()
            self._unplaced.append(route)
            self._place_routes()
        send.route = route
        route.queue.append(send)
        if len(route.queue) == 1:
            self._write(route)
        return send

    def retire_routes(self, group: int) -> None:
        for route in [route for to, route in self._routes.items() if to.group == group]:
            route.retired = True
            if route.settled:
                self._close(route)
            elif route.id:
                self._ask_when_settled(route)
        self._place_routes()

    def _make_room(self) -> None:
        for route in [route for route in self._by_id.values() if route.settled]:
            self._close(route)
        if len(self._by_id) >= limits.ROUTES:
            for route in self._by_id.values():
                self._ask_when_settled(route)

    def _ask_when_settled(self, route: Route) -> None:
        if route.asked_at != route.written:
            route.asked_at = route.written
            self._session.tell(Command.SETTLE, route.id)

    def _place_routes(self) -> None:
        while self._unplaced and len(self._by_id) < limits.ROUTES:
            route = self._unplaced.popleft()
            while not route.id or route.id in self._by_id:
                route.id = next(self._ids) % 2**32
            self._by_id[route.id] = route
            route.limit = 0 if self._session.tight else limits.OPENING_WINDOW
            self._session.tell(Command.OPEN, route.id, *route.destination, route.limit)
            self._write(route)

    def _close(self, route: Route) -> None:
        route.direct = False
        del self._routes[route.destination], self._by_id[route.id]
        for spelling in route.spellings:
            del self._spellings[route.destination.providers][spelling]
        while route.staged:
            self._staging.release(route.staged.popleft()[1])
        self._session.tell(Command.CLOSE, route.id)

    def _write(self, route: Route) -> None:
        """Writes the route's sends in order, as far as there is room."""
        route.direct = False
        while route.queue and route.id and not self._session.daemon_stops:
            send = route.queue[0]
            large = send.size > limits.EAGER_LIMIT
            if not (self._write_pieces if large else self._write_whole)(route, send):
                return
            if self._session.daemon_stops:
                return
            route.queue.popleft()
            send.transferred = send.size
            if route.opened:
                send.finish(None)
            else:
                route.ahead.append(send)
        in_use = route.opened and self._by_id.get(route.id) is route
        route.direct = in_use and not (self.failures and self._failure_at(route.destination))
        if self._unplaced and in_use and not route.settled:
            self._ask_when_settled(route)

    def _has_window(self, route: Route, size: int) -> bool:
        if route.written + size <= route.limit:
            return True
        if route.wanted != route.written + size:
            route.wanted = route.written + size
            self._session.tell(Command.WANT, route.id, size)
        return False

    def _retry_later(self, route: Route) -> bool:
        self._staging.blocked[route.resume] = None
        return False

    def _write_whole(self, route: Route, send: Send) -> bool:
        if not self._has_window(route, records.footprint(send.size)):
            return False
        data = send.parts[0] if len(send.parts) == 1 else b"".join(send.parts)
        if self._session.notes.backlog or not self._session.port.put(route, send.tag, data):
            return self._retry_later(route)
        self.written += send.size + 1
        return True

    def _write_pieces(self, route: Route, send: Send) -> bool:
        session, staging = self._session, self._staging
        while size := min(send.size - send.transferred, limits.PIECE):
            room = route.written + size <= route.limit
            # One piece is announced together with its bytes, unless the mailbox has to make room.
            flowing = room or route.limit >= route.stored + limits.ROUTE_WINDOW
            if not (send.begun or (size == send.size and flowing)):
                send.begun = True
                session.tell(Command.BEGIN, route.id, send.tag, send.size)
            if not (room or self._has_window(route, size)):
                return False
            if send.piece is None:
                send.piece = staging.allocate(size)
                if send.piece is None:
                    return self._retry_later(route)
                place = staging.view[send.piece : send.piece + size]
                self.agenda.guard.copy(_gather, _take(send.parts, size), place)
                if send.inspect and (objection := send.inspect(place)):
                    send.cancel(objection)
                    return False
            command, *tag = (Command.PIECE,) if send.begun else (Command.WHOLE, send.tag)
            if not session.notes.write_now(command, (route.id, *tag, send.piece, size)):
                return self._retry_later(route)
            route.written += size
            route.staged.append((route.written, send.piece))
            send.piece = None
            send.transferred += size
            self.written += size
        route.sent += 1
        return True

    def withdraw(self, send: Send) -> bool:
        route = send.route
        if route is None or send in route.ahead:
            return False
        route.queue.remove(send)
        self._unstage(send)
        if send.begun:
            self._session.tell(Command.ABORT, route.id)
        route.wanted = 0
        self._write(route)
        return True

    def _unstage(self, send: Send) -> None:
        if send.piece is not None:
            self._staging.release(send.piece)
            send.piece = None

    # What the daemon says.

    def on_window(self, number: int, limit: int, stored: int, count: int, tight: bool) -> None:
        route = self._by_id.get(number)
        if route is None:
            return
        route.opened, self._session.tight = True, tight
        route.limit, route.stored, route.stored_count = limit, stored, count
        while route.staged and route.staged[0][0] <= stored:
            self._staging.release(route.staged.popleft()[1])
        for send in route.ahead:
            send.finish(None)
        route.ahead.clear()
        self._write(route)
        if (self._unplaced or route.retired) and route.settled:
            self._close(route)
            self._place_routes()

    def on_seek(self, number: int, tags: list[int] | None) -> None:
        """A receive waits for such a message. Says how much room the sends before it need."""
        if route := self._by_id.get(number):
            self._session.tell(Command.FOUND, number, _cost_before(route.queue, tags and set(tags)))

    def on_failed(self, number: int, reason: list[str], stored_count: int) -> None:
        route = self._by_id.get(number)
        if route is None:
            return
        self._close(route)
        waiting = [send for send in (*route.ahead, *route.queue) if not send.finished]
        accepted = route.sent - sum(not send.finished for send in route.ahead)
        error = errors.from_wire(reason)
        assert isinstance(error, errors.DeliveryError)
        unconfirmed = accepted - max(stored_count, 0)
        doubt = f" ({unconfirmed} earlier messages are unconfirmed)" if unconfirmed else ""
        text = f"cannot send to {route.destination}: {error}{doubt}"
        error = type(error)(text, str(route.destination), unconfirmed)
        route.queue.clear()
        for send in waiting:
            self._unstage(send)
            send.fail(error)
        if (unconfirmed or waiting) and route.destination.lane == records.MAIL:
            self.failures[route.destination] = error
            for other in self._on_any_conduit(route.destination):
                if other in self._routes:
                    self._routes[other].direct = False
        elif unconfirmed and not isinstance(error, errors.PeerLost):  # that is news of its own
            self._session.tell(Command.SPOIL, route.destination.group, 0, text, False)
        self._place_routes()

    def told(self, error: BaseException) -> None:
        self.failures = {to: each for to, each in self.failures.items() if each is not error}

    # Flushing.

    def flush(self, to: tuple[str, str] | None, conduits: list[Providers] | None) -> Steps[None]:
        def covered(destination: Destination) -> bool:
            chosen = conduits is None or destination.providers in conduits
            return chosen and destination.lane == records.MAIL and to in (None, destination[:2])

        routes = [route for route in self._routes.values() if covered(route.destination)]
        yield from [send for route in routes for send in (*route.ahead, *route.queue)]
        self._raise_failure(covered)
        numbers = [r.id for r in routes if self._by_id.get(r.id) is r and not r.settled]
        try:
            if numbers or to:
                yield from outcome(self._session.ask(Command.FLUSH, numbers, to and to[0]))
        except errors.DeliveryError as error:
            self._raise_failure(covered)
            raise type(error)(str(error), "/".join(to or ())) from None
        self._raise_failure(covered)

    def _raise_failure(self, covered: Callable[[Destination], bool]) -> None:
        for destination, error in self.failures.items():
            if covered(destination) and error not in self.agenda.being_told:
                raise error

    def unconfirmed(self) -> tuple[str, int]:
        """One address with mail that is not known to be stored, and the count over all."""
        counts: Counter[str] = Counter()
        for to, route in self._routes.items():
            if to.lane == records.MAIL:
                counts[str(to)] += route.sent - route.stored_count + len(route.queue)
        return max(counts, key=counts.__getitem__, default=""), sum(counts.values())


def _cost_before(queue: deque[Send], tags: Container[int] | None) -> int | None:
    cost = 0
    for send in queue:
        if send.begun:  # the daemons know of that one
            continue
        if tags is None or send.tag in tags:
            return cost
        cost += records.footprint(send.size)
    return None


def _take(parts: deque[memoryview], size: int) -> list[memoryview]:
    taken = []
    while size:
        part = parts.popleft()
        if len(part) > size:
            parts.appendleft(part[size:])
        taken.append(part[:size])
        size -= len(taken[-1])
    return taken


def _gather(parts: list[memoryview], into: memoryview) -> None:
    filled = 0
    for part in parts:
        into[filled : filled + len(part)] = part
        filled += len(part)
