"""The life of one end of a channel.

- The daemons introduce it. Then it gets a wire, and is open once frames have gone both ways.
- When they say that it has ended, it writes no more, and reads until nothing more can come.
- While it waits in silence it has the daemons check on its peer. A peer that computes says nothing.
  One that answers through them, while its frames do not come, shows that the path is broken.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rml import errors, limits
from rml.client.channels.hatch import Hatch
from rml.client.channels.line import CLOSED, Line
from rml.client.channels.outbox import Fate
from rml.client.channels.poller import Poller
from rml.client.channels.wire import Wire
from rml.client.core.operation import Agenda, Operation, Steps, Task
from rml.client.core.session import Session
from rml.client.mail.queues import Source
from rml.formats import channel_frames, notes
from rml.formats.notes import Command
from rml.ipc import shortage

_ALIVE, _READY = b"", b"ready"  # what ends say, besides a card
_LAST_LOOKS = 4
_LOST = "{} messages from {} were lost on their way, and it has left the channel"
_UNCONFIRMED = "close gave up after {:g} s with up to {} messages to {} unconfirmed"


class _Introduction(Operation):
    """A class in Python, so that it can be given its own `what`."""


class _Opening(Operation):
    @property
    def under_way(self) -> bool:
        """Both ends have come, so the rest takes only a moment."""
        return not self.finished


class _Flush(Task):
    def __init__(self, agenda: Agenda, steps: Steps[None], fate: Fate) -> None:
        self._fate = fate
        super().__init__(agenda, steps, f"earlier messages to reach {fate.peer}")

    def collect(self) -> None:
        if self.error is not None:
            self._fate.collected(self.error)
        super().collect()


class End:
    def __init__(
        self, session: Session, poller: Poller, number: int, peer: Source, hatch: Hatch | None
    ) -> None:
        self.number = number
        self.fate = Fate(peer.address)
        self.line: Line | None = None
        self.site: Sequence[Any] | None = None  # where the endpoint is, between nodes
        self.sealed = self.closed = False
        self.of_group = False  # whose own calls tell of its failure
        self.deserted = False  # the peer gave up before it was open, and may come again
        self.over = False  # it has let go of its wire, and told the daemon
        self.introduction, self.opening = _Introduction(session.agenda), _Opening(session.agenda)
        self.introduction.what = f"{peer.address} to open its end of the channel"
        self.opening.what, self.opening.moved = f"the channel to {peer.address} to connect", True
        self._session, self._poller, self._peer, self._hatch = session, poller, peer, hatch
        self._wire: Any = None  # between nodes, also before it is connected
        self._card: bytes | None = None  # the other end's
        self._tally: Sequence[int] | None = None  # likewise, once it has closed
        self._heard = self._answers = self._troubles = 0
        self._heard_at, self._retries_then = 0.0, 0
        self._farewell = False  # its caller closes it, rather than aborts

    # Opening.

    def on_introduced(self, hosts: bool, sealed: bool, site: Sequence[Any] | None) -> None:
        self.sealed, self.site = sealed, site
        self.introduction.finish(None)
        if self._hatch is not None and hosts:
            self._attempt(self._host)

    def _host(self) -> None:
        assert self._hatch is not None
        self._begin(self._hatch.host(self._poller))
        self._say(_READY)

    def on_said(self, words: bytes) -> None:
        if words == _ALIVE:
            self._answers += 1
        elif self.line is None:
            self._card = words
            self._attempt(self._connect)

    def use(self, exchange: Any) -> None:
        if self._wire is None:
            self._attempt(self._take_wire, exchange)

    def _take_wire(self, exchange: Any) -> None:
        self._wire = exchange.wire(self.sealed)
        self._say(notes.pack(Command.SAY, self._wire.card()))
        self._connect()

    def _connect(self) -> None:
        if self._hatch is not None:
            self._begin(self._hatch.guest(self._poller))
        elif self._wire is not None and self._card is not None:
            self._wire.connect(*notes.unpack(Command.SAY, self._card))
            self._begin(self._wire)

    def _begin(self, wire: Wire) -> None:
        self.line = Line(self._session, self._poller, wire, self.fate, self._peer, self._broke)
        self.line.after_step = self._look_at_opening
        self._poller.heat(wire)
        wire.greet()

    def _look_at_opening(self) -> None:
        line = self.line
        if line is not None and line.ready and line.wire.departed == line.wire.sent:
            line.after_step = None
            self.opening.finish(None)

    def _say(self, words: bytes) -> None:
        self._session.tell(Command.SAY, self.number, words)

    def _attempt(self, step: Callable[..., None], *arguments: object) -> None:
        if self.fate.error is None:
            try:
                step(*arguments)
            except OSError as error:
                self._broke(
                    errors.Error(shortage.reason(error)) if shortage.remedy(error.errno) else error
                )
            except Exception as error:
                self._broke(error)

    # Checks.

    def on_asked(self) -> None:
        if self.line is not None and self.fate.error is None:
            self._say(_ALIVE)
            self.line.ping()

    def check(self) -> bool:
        """True if it waits in silence."""
        line = self.line
        if self.fate.error is not None:
            return False
        if line is not None and line.wire.problem is not None:
            self._troubles += 1
            if self._troubles > 1:  # by now the daemons would have said that the peer has died
                self.break_off(line.wire.problem)
                return False
        if line is not None and line.heard != self._heard:
            self._heard, self._answers = line.heard, 0
            return False
        if self._answers >= limits.CHANNEL_CHECKS:
            self.break_off(
                "nothing comes over the fabric; open rmld's --fabric-ports for clients too"
            )
            return False
        if self.opening.finished and not (line is not None and line.waits()):
            return False
        if line is not None:
            line.wire.starved()
        if self.introduction.finished:
            self._session.tell(Command.CHECK, self.number)
        return True

    # Flushing and closing.

    def flush(self) -> Operation:
        if self.closed:
            raise errors.Closed(CLOSED)
        return _Flush(self._session.agenda, self.flushing(True), self.fate)

    def flushing(self, again: bool) -> Steps[None]:
        """Raises what a call has raised before only if told to do it `again`."""
        if self.line is not None:
            yield from self.line.outbox.flush()
            if self.line.outbox.has_lost() and (again or not self.fate.told):
                raise self.fate.copy()

    def close(self) -> Operation:
        self.closed = self._farewell = True
        if self.line is not None:
            self.line.close()
        return _Flush(self._session.agenda, self.flushing(False), self.fate)

    def drain(self) -> Steps[None]:
        """As its client closes. Raises nothing."""
        self._farewell = True
        if self.line is not None:
            yield from self.line.outbox.flush()

    def untold(self) -> BaseException | None:
        lost = self.line is not None and self.line.outbox.has_lost()
        return (
            self.fate.error
            if lost and not (self.fate.told or self.closed or self.of_group)
            else None
        )

    def unconfirmed(self) -> int:
        line = self.line
        return 0 if line is None else line.outbox.unconfirmed() + line.outbox.unfinished

    def close_timeout(self, seconds: float) -> errors.CloseTimeout:
        count = self.unconfirmed()
        text = self._session.shielded(_UNCONFIRMED.format, seconds, count, self.fate.peer)
        timeout: errors.CloseTimeout = self._error(errors.CloseTimeout, text, count)
        return timeout

    def abort(self, text: str) -> None:
        self.closed = True
        if self.line is not None:
            self.line.close()
            if not self.over and self.fate.error is None:
                self.line.read_all()  # so that the other end learns how much has arrived
        self.conclude(errors.Closed(text), None)

    # The end.

    def on_ended(self, error: Exception, tally: Sequence[int] | None) -> None:
        if isinstance(error, errors.DeliveryError):
            error.address = self.fate.peer
        if tally is not None and tally[2] == channel_frames.UNOPENED and not self.opening.finished:
            self.deserted = True
            self.introduction.finish(None)
            self.opening.finish(None)
        self._tally = tally
        if self.line is None or self.deserted:
            self.conclude(error, None)
            return
        self.fate.error = error
        self._note_heard(self.line)
        self.line.wire.mute, self.line.after_step = True, self._await_last_frames
        self._poller.heat(self.line.wire)
        self.line.advance()

    def _note_heard(self, line: Line) -> None:
        self._heard, self._heard_at = line.heard, self._poller.now()
        self._retries_then = self._poller.retries
        self._poller.retry_soon()

    def _await_last_frames(self) -> None:
        line, tally = self.line, self._tally
        assert line is not None and self.fate.error is not None
        if line.ready:
            self.opening.finish(None)
        if line.heard != self._heard:
            self._note_heard(line)
        missing = 0 if tally is None else tally[0] - line.inbox.whole
        all_here = line.wire.immediate or (tally is not None and line.ready and missing <= 0)
        more_is_due = missing > 0 and line.wire.problem is None
        if not line.exhausted or not (all_here or self._is_silent(more_is_due)):
            line.look_again()
        elif missing > 0:
            text = self._session.shielded(_LOST.format, missing, self.fate.peer)
            self.conclude(self._error(errors.DeliveryError, text), None)
        else:
            if tally is not None and tally[2] == channel_frames.CLOSED:
                line.inbox.void_unfinished()
            self.conclude(self.fate.error, None)

    def _is_silent(self, more_is_due: bool) -> bool:
        """Time alone shows nothing, as the caller may have computed. Each retry is a look."""
        checks = limits.CHANNEL_CHECKS * limits.CHANNEL_CHECK * self._session.peer_timeout
        patience = checks if more_is_due else limits.CHANNEL_LAST_FRAMES
        looks = self._poller.retries - self._retries_then
        return bool(looks >= _LAST_LOOKS and self._poller.now() > self._heard_at + patience)

    def _broke(self, error: BaseException) -> None:
        self.break_off(self._session.shielded(str, error) or type(error).__name__)

    def break_off(self, why: str) -> None:
        text = f"the channel to {self.fate.peer} is broken: {why}"
        self.conclude(self._error(errors.DeliveryError, text), why)

    def _error(self, kind: type[errors.DeliveryError], text: str, unconfirmed: int = 0) -> Any:
        return self._session.shielded(kind, text, self.fate.peer, unconfirmed)

    def conclude(self, error: BaseException, why: str | None) -> None:
        """The other end hears `why`; or without that, that this one has closed."""
        if self.over:
            return
        line, cleanly = self.line, self._tally is not None or self.fate.error is None is why
        self.over, self.fate.error = True, error
        opened = bool(self.opening.finished) and not self.deserted
        for step in self.introduction, self.opening:
            step.fail(self.fate.copy())
        if line is not None:
            line.end(0 if self._tally is None else self._tally[1], cleanly)
        elif self._wire is not None:
            self._wire.release(True)
        if self._hatch is not None:
            self._hatch.close()
        tally = [0, 0] if line is None else [line.outbox.delivered, line.inbox.whole]
        self._session.tell(Command.END, self.number, [*tally, self._manner(opened)], why)
        self._wire = None

    def _manner(self, opened: bool) -> int:
        if self.line is None or not opened:
            return channel_frames.UNOPENED
        closed = self._farewell and not self.line.outbox.failed
        return channel_frames.CLOSED if closed else channel_frames.ABORTED

    def forked(self) -> None:
        if self.line is not None and not self.over:
            self.line.forked()
        if self._hatch is not None:
            self._hatch.close()
        self.over = self.closed = True
        self.line = self._wire = None
