"""The commands that a client gives for every large message. They have fixed layouts."""

from collections.abc import Callable

from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.staging import Staging
from rml.formats.notes import LAYOUTS, Command
from rml.protocol.flows.copier import Copies
from rml.protocol.flows.route import Route
from rml.protocol.timers import Timers

Locate = Callable[[int, int, int], memoryview]  # from a region's number, an offset and a size


class LargeMessages:
    def __init__(self, reader: Reader, staging: Staging, locate: Locate, timers: Timers) -> None:
        self._routes = reader.routes
        self._mailbox = reader.mailbox
        self._staging = staging
        self._locate = locate
        self._copies = Copies(timers, reader.take_backs)

    def handle(self, command: int, body: bytes) -> None:
        layout = _LAYOUTS[command]
        _HANDLERS[command](*layout.unpack(body, self))

    def close(self) -> None:
        self._copies.close()

    def _route(self, number: int) -> Route:
        return self._routes[number]

    def do_begin(self, route: int, tag: int, size: int) -> None:
        self._route(route).begin(tag, size)

    def do_piece(self, route: int, offset: int, size: int) -> None:
        self._route(route).piece(self._staging.piece(offset, size))

    def do_whole(self, route: int, tag: int, offset: int, size: int) -> None:
        self._route(route).whole(tag, self._staging.piece(offset, size))

    def do_want(self, route: int, size: int) -> None:
        self._route(route).want(size)

    def do_from_region(
        self, route: int, serial: int, tag: int, region: int, offset: int, size: int
    ) -> None:
        self._route(route).copy(serial, tag, self._locate(region, offset, size), self._copies)

    def do_take_back(self, route: int, serial: int) -> None:
        self._copies.hear_take_back()
        self._route(route).take_back(serial)

    def do_consumed(self, number: int) -> None:
        self._mailbox.consumed(number)


HANDLERS: dict[int, Callable[..., None]] = {
    Command.BEGIN: LargeMessages.do_begin,
    Command.PIECE: LargeMessages.do_piece,
    Command.WHOLE: LargeMessages.do_whole,
    Command.WANT: LargeMessages.do_want,
    Command.FROM_REGION: LargeMessages.do_from_region,
    Command.TAKE_BACK: LargeMessages.do_take_back,
    Command.CONSUMED: LargeMessages.do_consumed,
}
_HANDLERS, _LAYOUTS = HANDLERS, LAYOUTS  # as C sees them
