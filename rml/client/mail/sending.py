# cython: nonecheck=False, overflowcheck=False
"""Sending: a route for each destination, what has gone wrong, and flushing."""

from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from rml import address, errors, limits
from rml.client.core.arguments import Buffer, Checks
from rml.client.core.operation import Operation, Steps, outcome
from rml.client.core.session import Session
from rml.client.core.staging import Staging
from rml.client.mail.destination import Destination, Providers
from rml.client.mail.route import Locate, Route, Send
from rml.formats import records
from rml.formats.notes import Command

Address = tuple[str, str]

_ENDED_NAMES = Destination("", "", records.MAIL, None)  # for failures beyond the limit


class Outlet:
    """One choice of providers, and of a lane."""

    def __init__(self, providers: Providers, lane: int) -> None:
        self.providers, self.lane = providers, lane
        self.routes: dict[str, Route] = {}  # by their addresses, as callers spell them
        self.latest: Route | None = None
        self.spelling: object = None  # of that one


class Sender:
    def __init__(self, session: Session, staging: Staging, locate: Locate) -> None:
        self.routes: dict[Destination, Route] = {}
        # Each has to be told before anything more goes to that address.
        self.failures: OrderedDict[BaseException, Destination] = OrderedDict()
        self.on_cut_off: Callable[[int, str, errors.DeliveryError, bool], None] | None = None
        self.on_calls_failed: Callable[..., None] | None = None
        self.calling = 0  # routes with unanswered calls, which have places beyond the limit
        self._failures_at: dict[Address, list[Any]] = {}
        self._agenda = session.agenda
        self._session = session
        self._staging = staging
        self._locate = locate
        self._checks = Checks()
        self._told = self.told
        self._outlets: dict[tuple[Providers, int], Outlet] = {}
        self._by_id: dict[int, Route] = {}
        self._busy: dict[Address, dict[Route, None]] = {}  # for a flush to look at
        self._of_groups: dict[int, dict[Route, None]] = {}
        self._unplaced: deque[Route] = deque()
        self._crowded = False  # there are such routes
        self._spare: Send | None = None
        self._last_id = 0

    def outlet(self, providers: Providers, lane: int = records.MAIL) -> Outlet:
        return self._outlets.setdefault((providers, lane), Outlet(providers, lane))

    # Beginning a send.

    def prepare(self, outlet: Outlet, to: object, tag: object, data: object) -> Send:
        """Checks a user's arguments, and changes no route."""
        route = outlet.latest
        if route is None or to is not outlet.spelling or route.closed:
            route = outlet.latest = outlet.routes.get(self._checks.text(to, "address"))
            outlet.spelling = to
        destination = self._parse(outlet, to) if route is None else route.destination
        send = self._prepare(destination, self._checks.tag(tag), data)
        send.route = route
        return send

    def _parse(self, outlet: Outlet, to: object) -> Destination:
        spelling = self._checks.text(to, "address")
        node, name = address.split(spelling, self._session.node)
        destination = Destination(node, name, outlet.lane, outlet.providers)
        route = self.routes.get(destination)
        if route is not None and len(route.spellings) < limits.SPELLINGS:
            route.spellings.append(spelling)
            outlet.routes[spelling] = route
        return destination

    def _prepare(self, destination: Destination, tag: int, data: object) -> Send:
        send, self._spare = self._spare, None
        if send is None:
            send = Send.__new__(Send)
            send.agenda = self._agenda
            send.data, send.told, send.flushed = Buffer.__new__(Buffer), self._told, True
        send.data.hold(data)
        if send.data.size > self._session.message_limit:
            raise _too_large(send.data.size, self._session.message_limit)
        send.destination, send.tag, send.size = destination, tag, send.data.size
        send.finished = send.transferred = send.ordinal = 0
        return send

    def reuse(self, send: Send) -> None:
        """One whose call has collected it, so that the next call allocates nothing."""
        if not (send.ahead or send.begun) and send.loan is None and send.error is None:
            send.route = None
            self._spare = send

    def start(self, send: Send) -> None:
        route, send.route = send.route, None
        if send.finished:  # its client has ended before its turn
            return
        if self._agenda.untold and send.destination.lane == records.MAIL:
            for failure in self._failures_at.get(send.destination[:2], ()):
                send.fail(failure)
                return
        if route is None or route.closed:
            route = self._route_to(send.destination)
        if not route.busy:
            route.busy = True
            self._busy.setdefault(route.destination[:2], {})[route] = None
        route.add(send)
        if not send.finished:
            send.enlist()
        if self._crowded and route.opened:
            route.ask_when_settled()

    def post(self, destination: Destination, tag: int, data: object) -> Send:
        """Begins one of the client's own."""
        send = self._prepare(destination, tag, data)
        self._agenda.whole(self.start, send)
        return send

    # The table of routes.

    def _route_to(self, destination: Destination) -> Route:
        route = self.routes.get(destination)
        if route is None:
            route = Route(self._session, self._staging, self._locate, destination)
            self.routes[destination] = route
            self._of_groups.setdefault(destination.group, {})[route] = None
            if not self._unplaced and self._is_full():
                self._make_room()
            self._unplaced.append(route)
            self._place_routes()
        return route

    def _is_full(self) -> bool:
        return len(self._by_id) >= limits.ROUTES + self.calling

    def count_calling(self, change: int) -> None:
        self.calling += change
        if self._crowded:
            self._place_routes()

    def retire_routes(self, group: int) -> None:
        for route in list(self._of_groups.get(group, ())):
            route.retired = True
            self.consider(route)

    def consider(self, route: Route) -> None:
        """Closes it, now or once it is settled, if its place is wanted."""
        if not route.id or not (route.retired or self._crowded):
            return
        if route.settled():
            self._close(route)
            self._place_routes()
        else:
            route.ask_when_settled()

    def _make_room(self) -> None:
        for route in list(self._by_id.values()):
            if route.settled():
                self._close(route)
        if self._is_full():
            for route in self._by_id.values():
                route.ask_when_settled()

    def _place_routes(self) -> None:
        while self._unplaced and not self._is_full():
            self._last_id = self._last_id + 1 if self._last_id < 0x7FFFFFFF else 1
            if self._last_id not in self._by_id:
                route = self._by_id[self._last_id] = self._unplaced.popleft()
                route.open(self._last_id)
        self._crowded = len(self._unplaced) > 0

    def _close(self, route: Route) -> list[Operation]:
        del self.routes[route.destination], self._by_id[route.id]
        for spelling in route.spellings:
            outlet = self._outlets[route.destination.providers, route.destination.lane]
            del outlet.routes[spelling]
        _strike(self._of_groups, route.destination.group, route)
        _strike(self._busy, route.destination[:2], route)
        return route.close()

    # What the daemon says.

    def on_window(self, number: int, limit: int, stored: int, count: int, tight: bool) -> None:
        route = self._by_id.get(number)
        if route is not None:
            self._session.tight = tight
            route.on_window(limit, stored, count)
            self.consider(route)

    def on_copied(self, number: int, serial: int, size: int, whole: int) -> None:
        if route := self._by_id.get(number):
            route.on_copied(serial, size, whole)
            self.consider(route)

    def on_seek(self, number: int, tags: list[int] | None) -> None:
        """A receive waits for such a message. Says how much room the sends before it need."""
        if route := self._by_id.get(number):
            self._session.tell(Command.FOUND, number, route.cost_before(tags and set(tags)))

    def on_failed(
        self, number: int, reason: list[str], stored_count: int, untaken: list[int] | None
    ) -> None:
        route = self._by_id.get(number)
        if route is None:
            return
        accepted = route.sent - sum([not send.finished for send in route.ahead])
        unconfirmed = max(accepted - max(stored_count, 0), 0)
        error = self._session.shielded(_delivery_error, reason, route.address, unconfirmed)
        waiting, to = self._close(route), route.destination
        for send in waiting:
            send.fail(error)
        if (unconfirmed or waiting) and to.lane == records.MAIL:
            self._note_failure(error, to)
        elif to.lane == records.GROUP and self.on_cut_off is not None:
            left = isinstance(error, errors.PeerLost) and not reason[2]  # that is news of its own
            self.on_cut_off(to.group, route.address, error, unconfirmed > 0 and not left)
        self._place_routes()
        if route.calls and self.on_calls_failed is not None:
            self.on_calls_failed(route, reason, stored_count, untaken)

    def _note_failure(self, error: errors.DeliveryError, to: Destination) -> None:
        if len(self.failures) >= limits.FAILURES and self._has_ended(to[:2], error):
            to = _ENDED_NAMES
            for first in self._failures_at.get(to[:2], ()):
                self._session.shielded(_tell_of_more, first, first.unconfirmed + error.unconfirmed)
                return
        self.failures[error] = to
        self._failures_at.setdefault(to[:2], []).append(error)
        self._agenda.untold += 1

    def _has_ended(self, to: Address, error: errors.DeliveryError) -> bool:
        """For good, so that a later send fails without this."""
        ended = isinstance(error, errors.NoSuchAddress)
        return ended and self._session.shielded(address.is_generated, to[1])

    def told(self, error: BaseException) -> None:
        if to := self.failures.pop(error, None):
            self._agenda.untold -= 1
            self._failures_at[to[:2]].remove(error)
            if not self._failures_at[to[:2]]:
                del self._failures_at[to[:2]]

    # Flushing.

    def _unsettled(self, to: Address | None) -> list[Route]:
        """Of the user's mail, and messages by rank."""
        unsettled = []
        for routes in [self._busy.get(to, {})] if to else list(self._busy.values()):
            for route in list(routes):
                if route.settled():
                    route.busy = False
                    _strike(self._busy, route.destination[:2], route)
                elif (
                    route.destination.lane == records.MAIL
                    or route.destination.group & records.BY_RANK
                ):
                    unsettled.append(route)
        return unsettled

    def flush(self, to: Address | None, conduits: list[Providers] | None) -> Steps[None]:
        routes = [route for route in self._unsettled(to) if _covers(conduits, route.destination)]
        yield from [send for route in routes for send in route.unfinished()]
        self._raise_failure(to, conduits)
        numbers = [
            route.id for route in routes if route.id and not (route.closed or route.settled())
        ]
        try:
            if numbers or to:
                yield from outcome(self._session.ask(Command.FLUSH, numbers, to and to[0]))
        except errors.DeliveryError as error:
            self._raise_failure(to, conduits)
            raise self._session.shielded(type(error), *error.args, "/".join(to or ())) from None
        self._raise_failure(to, conduits)

    def _raise_failure(self, to: Address | None, conduits: list[Providers] | None) -> None:
        for error in self._failures_at.get(to, ()) if to else self.failures:
            if _covers(conduits, self.failures[error]) and error not in self._agenda.being_told:
                raise error
        for error in self._failures_at.get(_ENDED_NAMES[:2], ()):
            if to and self._has_ended(to, error) and error not in self._agenda.being_told:
                raise error

    def unconfirmed(self) -> tuple[str, int]:
        """One address with mail that is not known to be stored, and the count over all."""
        counts: dict[str, int] = {}
        for route in self._unsettled(None):
            count = route.sent - route.stored_count + len(route.queue) + len(route.lent)
            counts[route.address] = counts.get(route.address, 0) + count
        return max(counts, key=counts.__getitem__, default=""), sum(counts.values())


def _covers(conduits: list[Providers] | None, destination: Destination) -> bool:
    return conduits is None or destination.providers in conduits


def _strike(table: dict[Any, dict[Route, None]], key: object, route: Route) -> None:
    if route in table.get(key, ()):
        del table[key][route]
        if not table[key]:
            del table[key]


def _tell_of_more(error: errors.DeliveryError, unconfirmed: int) -> None:
    text = f"cannot send to {error.address} and to other generated names: they have ended"
    error.args = (f"{text} ({unconfirmed} earlier messages are unconfirmed)",)
    error.unconfirmed = unconfirmed


def _too_large(size: int, limit: int) -> ValueError:
    return ValueError(
        f"a message of {size} bytes is over the limit of {limit}; "
        "split it, or raise the daemon's setting message_limit"
    )


def _delivery_error(reason: list[str], to: str, unconfirmed: int) -> errors.DeliveryError:
    error = errors.from_wire(reason)
    assert isinstance(error, errors.DeliveryError)
    doubt = f" ({unconfirmed} earlier messages are unconfirmed)" if unconfirmed else ""
    return type(error)(f"cannot send to {to}: {error}{doubt}", to, unconfirmed)
