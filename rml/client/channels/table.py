# cython: nonecheck=False, overflowcheck=False
"""A client's channels: what the daemon says of them, and their progress as a whole."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from rml import errors, limits, stdio
from rml.client.channels.end import End
from rml.client.channels.hatch import Hatch
from rml.client.channels.line import CLOSED, Line
from rml.client.channels.poller import Poller
from rml.client.core.operation import Operation, Steps
from rml.client.core.session import Session
from rml.client.mail.queues import Source
from rml.formats.notes import Command
from rml.ipc import shortage

_TOO_MANY = f"a client may have {limits.CHANNELS} channels; close some"
_NO_ANSWER = "this node's daemon does not answer, and so could not tell of the peer's death"


class Channels:
    def __init__(self, session: Session) -> None:
        self.poller: Poller | None = None  # from the first channel on
        self.ends: dict[int, End] = {}  # until their callers close them
        self.numbers = count(1)
        self._session = session
        self._exchanges: dict[tuple[Any, ...], Any] = {}  # by site
        self._unanswered = 0
        self._check_at = 0.0
        self._echo: Operation | None = None

    # Opening and closing.

    def open(self, number: int, node: str, name: str, single_copy: bool, group: int = 0) -> End:
        session = self._session
        if len(self.ends) >= limits.CHANNELS:
            raise errors.Error(_TOO_MANY)
        if (node, name) == (session.node, session.name):
            raise ValueError(f"a channel joins two clients, and {session.address} is this one")
        session.shielded(stdio.hold_closed_descriptors)
        try:
            if self.poller is None:
                self.poller = Poller(session.port, session.agenda.guard)
            hatch = Hatch(session, single_copy) if node == session.node else None
        except OSError as error:
            raise errors.Error(f"cannot open a channel: {shortage.reason(error)}") from None
        end = End(session, self.poller, number, Source(node, name), hatch)
        self.ends[number], end.of_group = end, group != 0
        session.tell(
            Command.CHANNEL, number, node, name, 0 if hatch is None else hatch.inode, group
        )
        return end

    def connect(self, end: End, fresh: Any) -> bool:
        """Gives it the exchange of its site. False if there is none, and no `fresh` one."""
        site = tuple(end.site or ())
        self._close_spoilt_exchanges()
        if fresh is not None and site not in self._exchanges and not end.over:
            self._exchanges[site] = fresh
            fresh.begin()
        if site in self._exchanges:
            end.use(self._exchanges[site])
        return site in self._exchanges or end.over

    def abort(self, number: int) -> None:
        if (end := self.ends.pop(number, None)) is not None:
            end.abort(CLOSED)
            self._close_spoilt_exchanges()

    def _close_spoilt_exchanges(self) -> None:
        for site, exchange in list(self._exchanges.items()):
            if exchange.is_spoilt():
                self._exchanges.pop(site).close()

    # What the daemon says.

    def on_introduced(self, number: int, *terms: Any) -> None:
        if (end := self._living(number)) is not None:
            end.on_introduced(*terms)

    def on_said(self, number: int, words: bytes) -> None:
        if (end := self._living(number)) is not None:
            end.on_said(words)

    def on_asked(self, number: int) -> None:
        if (end := self._living(number)) is not None:
            end.on_asked()

    def on_ended(self, number: int, error: list[str], tally: Sequence[int] | None) -> None:
        if (end := self._living(number)) is not None:
            end.on_ended(self._session.shielded(errors.from_wire, error), tally)

    def _living(self, number: int) -> End | None:
        end = self.ends.get(number)
        return None if end is None or end.over else end

    # Progress. These are called only once there is a poller.

    def advance(self) -> None:
        poller = self.poller
        assert poller is not None
        ticked = poller.ticked()
        if ticked:
            poller.look_at_descriptors()
        for endpoint in poller.endpoints:
            endpoint.refresh()
        poller.unread = False
        for wire in poller.hot:
            line: Line | None = wire.owner
            if line is not None:
                line.advance()
        if ticked:
            poller.cool()
            self._check_if_due()

    def woken(self) -> None:
        assert self.poller is not None
        self.poller.look_at_descriptors()
        self.poller.tick_again()

    def arm(self) -> bool:
        assert self.poller is not None
        return not self.ends or self.poller.arm(self._check_at)

    def _check_if_due(self) -> None:
        """It counts checks, not seconds: this process may have been stopped with the others."""
        assert self.poller is not None
        if (now := self.poller.now()) < self._check_at:
            return
        self._check_at = now + limits.CHANNEL_CHECK * self._session.peer_timeout
        if not (silent := [end for end in list(self.ends.values()) if end.check()]):
            return
        if self._echo is None or self._echo.finished:
            self._echo, self._unanswered = self._session.ask(Command.ECHO, False), 0
        self._unanswered += 1
        for end in silent if self._unanswered > limits.CHANNEL_CHECKS else ():
            end.break_off(_NO_ANSWER)

    # The client's end.

    def drain(self) -> Steps[None]:
        for end in list(self.ends.values()):
            yield from end.drain()

    def flush(self) -> Steps[None]:
        yield from self.drain()
        for end in list(self.ends.values()):
            if not end.of_group:
                yield from end.flushing(False)

    def unconfirmed(self) -> int:
        return sum([end.unconfirmed() for end in self.ends.values()])

    def told(self, error: BaseException) -> None:
        for end in self.ends.values():
            end.fate.collected(error)

    def untold(self) -> list[BaseException]:
        return [error for end in self.ends.values() if (error := end.untold()) is not None]

    def part(self, text: str) -> None:
        while self.ends:
            self.ends.popitem()[1].abort(text)

    def clear(self, kind: type[errors.Error], text: str) -> None:
        for end in self.ends.values():
            end.conclude(kind(text), None)
        while self._exchanges:
            self._exchanges.popitem()[1].close()

    def forked(self) -> None:
        """The endpoints are dropped unclosed, as they are the parent's."""
        while self.ends:
            self.ends.popitem()[1].forked()
        self._exchanges.clear()
        if self.poller is not None:
            self.poller.close()
