# cython: nonecheck=False, overflowcheck=False
"""A client's parts, put together. The engine never waits, and reads no clock.

A waiter calls `enter`, begins operations or advances them, and then calls `leave`.
"""

from collections.abc import Callable

from rml import address, errors, limits
from rml.client.calls.caller import Caller
from rml.client.channels.end import End
from rml.client.channels.table import Channels
from rml.client.core import state
from rml.client.core.board import Board
from rml.client.core.hints import Inspect
from rml.client.core.operation import Operation
from rml.client.core.session import Session
from rml.client.core.staging import Staging
from rml.client.core.state import Change
from rml.client.groups.groups import Groups
from rml.client.groups.post import Post
from rml.client.mail.events import Events
from rml.client.mail.lane import Receive
from rml.client.mail.receiving import Receiver
from rml.client.mail.route import Send
from rml.client.mail.sending import Outlet, Sender
from rml.client.mail.sources import Sources
from rml.client.regions.exposed import Regions
from rml.client.regions.put_get import Transfers
from rml.client.topics.publisher import Publisher
from rml.client.topics.subscriptions import Subscriptions
from rml.formats import notes
from rml.formats.notes import Command, Notice
from rml.ipc import segment
from rml.ipc.notes import NoteReader

UNSENT, REQUESTS = segment.UNSENT, limits.REQUESTS
OPEN, BROKEN = state.OPEN, state.BROKEN

CLOSED = "the client is closed"
_AT_WORK = (
    "a signal handler or a finalizer cannot make this call on a client that it has interrupted "
    "at work; set a flag there, and act on it after the call"
)


class Engine:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.life, self.agenda, self.guard = session.life, session.agenda, session.agenda.guard
        self.port = session.port
        self.staging = Staging(session)
        self.regions = Regions(session)
        self.sender = Sender(session, self.staging, self.regions.locate)
        self.receiver = Receiver(session)
        self.sources = Sources(session, self.receiver)
        self.events = Events(session, self.receiver, self.sources)
        self.transfers = Transfers(session, self.staging, self.regions)
        self.channels = Channels(session)
        self.groups = Groups(Post(session, self.sender, self.receiver))
        self.sender.on_cut_off = self.groups.on_cut_off
        self.caller = Caller(session, self.sender, self.receiver)
        self.sender.on_calls_failed = self.caller.on_failed
        self.publisher = Publisher(session, self.staging)
        self.subscriptions = Subscriptions(session)
        self._awaited_feeds = self.subscriptions.awaited
        self.board = Board(session)
        self.last_flush: Operation | None = None  # that of `close`
        self._rings = 0
        self._in_step = False  # so an error that leaves it set has cut one short
        self._notices = NoteReader(limits.CALL_SIZE)
        self._event_waiters = self.events.waiters
        self._unanswered_watches = self.events.watches.unanswered
        self._unanswered_services = self.events.service_watches.unanswered
        self.handlers = _handlers(self)

    def enter(self) -> None:
        if not self.guard.take():
            raise errors.Error(_AT_WORK)

    def leave(self) -> None:
        if self._in_step or self.life.state is not OPEN or self.agenda.callbacks:
            self._tidy_and_leave()
        else:
            self._post_unsent()
            self.guard.give()

    def _tidy_and_leave(self) -> None:
        try:
            if self._in_step:
                self._in_step = False
                self.agenda.cut_short("an error")
            self.agenda.run_callbacks()
        finally:
            try:
                if self.life.state is BROKEN:
                    self.abort()
                    self.agenda.run_callbacks()
                self._post_unsent()
            finally:
                self.guard.give()

    def _post_unsent(self) -> None:
        """For the daemon's log, should this client end before its caller knows of them."""
        if self.life.state.before_parting:
            self.port.set_word(UNSENT, self.agenda.open_requests + self.agenda.untold)

    # Beginning operations.

    def admit(self) -> None:
        """Advances, and raises if no new call can be made."""
        takings = self.receiver.takings
        if takings.uncollected or takings.owes or not self.port.is_quiet() or self._has_news():
            self._advance(False)  # a channel's next message may yet find its receive
        elif self.life.state is OPEN and self.agenda.unfinished < REQUESTS:
            return
        self.refuse()

    def _has_news(self) -> bool:
        """For what is unfinished, since the last time."""
        if not self.agenda.unfinished:
            return False
        seen, self._rings = self._rings, self.port.rings()
        return seen != self._rings or self.staging.blocked() or len(self.agenda.callbacks) > 0

    def refuse(self) -> None:
        if self.life.state.refusal is not None:
            raise self.life.state.refusal(self.life.reason)
        if self.agenda.unfinished + self.receiver.takings.uncollected >= REQUESTS:
            raise errors.Error(f"{REQUESTS} requests are unfinished or uncollected; wait for some")

    def send(
        self, outlet: Outlet, to: object, tag: object, data: object, inspect: Inspect | None
    ) -> Send:
        self.admit()
        send = self.sender.prepare(outlet, to, tag, data)
        send.inspect = inspect
        self._in_step = True
        self.sender.start(send)
        self._in_step = False
        return send

    def send_later(self, outlet: Outlet, to: object, tag: object, data: object) -> Send:
        """For a finalizer that has come in the middle of a step. It starts when that is over."""
        self.refuse()
        send = self.sender.prepare(outlet, to, tag, data)
        send.route = None
        send.enlist()
        send.hold()
        self.agenda.callbacks.append(lambda: self.sender.start(send))
        return send

    def prepare(self, tag: object, source: object, into: object, borrow: bool) -> Receive:
        self.admit()
        receive = self.receiver.prepare(tag, source, into)
        receive.borrows = borrow
        return receive

    def probe(self, tag: object, source: object) -> Receive:
        receive = self.receiver.prepare(tag, source, None)
        receive.peek = True
        return self.post(receive)

    def post(self, receive: Receive) -> Receive:
        self._in_step = True
        self.receiver.post(receive)
        if not receive.finished:
            self.sources.check(receive, False)
        self._in_step = False
        return receive

    def call_off(self, group: object, why: object) -> None:
        text = address.plain_text(why, "reason") if isinstance(why, str) else str(why)
        name = address.check_name(group, "group name")
        self.admit()
        self.groups.call_off(name, text)

    def open_channel(self, number: int, node: str, name: str, single_copy: bool) -> End:
        self.admit()
        return self.channels.open(number, node, name, single_copy)

    # Making progress.

    def has_channels(self) -> bool:
        return self.channels.poller is not None and self.life.state.attached

    def arm(self, seen: int) -> bool:
        """Asks to be woken. False if there is news."""
        return self.port.arm(seen) and (not self.has_channels() or self.channels.arm())

    def expects_news(self) -> bool:
        if not self.life.state.attached:
            return False
        takings = self.receiver.takings
        return self.agenda.unfinished + takings.uncollected > 0 or self.port.owes_notes()

    def advance(self) -> None:
        self._advance(self.channels.poller is not None)

    def _advance(self, channels: bool) -> None:
        if self.life.state.attached:
            if self.staging.blocked() or not self.port.is_quiet():
                hung_up = self.port.hung_up()
                self._catch_up()
                if hung_up:
                    self._daemon_gone()
            else:
                self._in_step = True
                self._read_mail()
                self._in_step = False
        if channels and self.life.state.attached:
            self._in_step = True
            self.channels.advance()
            self._in_step = False
        if self.agenda.callbacks:
            self.agenda.run_callbacks()

    def _catch_up(self) -> None:
        port = self.port
        try:
            self.session.notes.flush()
            self._read_notices(port.notices_waiting())
            if not port.owes_notes():  # nothing would get past those
                self.staging.retry()
            self._read_mail()
        except BaseException as error:
            self.agenda.cut_short(type(error).__name__)
            raise

    def _read_mail(self) -> None:
        """Events come behind the mail, so while one is awaited all of it has to be read."""
        unanswered = len(self._unanswered_watches) + len(self._unanswered_services)
        self.receiver.advance(len(self._event_waiters) + unanswered > 0)
        if self.receiver.answers.backlog.count or self.receiver.answers.slow.count:
            self.caller.drop_late_answers()
        if self._awaited_feeds:
            self.subscriptions.advance()

    def _read_notices(self, left: int) -> None:
        """Only those that are here now: each piece of a stream calls for another, to its end."""
        while left > 0 and (record := self.port.notice()) is not None:
            left -= len(record) + 16
            if (notice := self._notices.feed(record)) is not None:
                self.handlers[notice[0]](*notes.unpack(notice[0], notice[1]))

    def _on_withdrawn(self, runs: list[list[int]]) -> None:
        if self.receiver.on_withdrawn(runs):
            for receive in self.receiver.mail.posted.all():
                self.sources.check(receive, False)
            self.groups.check_receives()
            self.caller.end_drains()
            self.caller.fail_doomed()

    def woken(self) -> None:
        """Reads the doorbells, and so learns if the daemon has gone."""
        if self.has_channels():
            self.channels.woken()
        if self.life.state.attached and not self.port.read_doorbells():
            self._catch_up()
            self._daemon_gone()

    # The end.

    def begin_closing(self) -> None:
        self.life.move(Change.CLOSE, CLOSED)
        self._abandon_operations(keep_sends=True)

    def _abandon_operations(self, *, keep_sends: bool) -> None:
        # The latest go first, or a send would travel in the place of an earlier one.
        for operation in self.agenda.pending():
            if not (operation.finished or (keep_sends and operation.held and operation.flushed)):
                operation.abandon(errors.Closed(CLOSED))

    def farewell(self) -> Operation:
        """Ends when the daemon has let go of the mailbox, which it shows by hanging up."""
        self._part()
        self._abandon_operations(keep_sends=False)
        self.session.tell(Command.GOODBYE)
        hang_up = Operation(self.agenda)
        if not self.life.state.attached:
            hang_up.finish(None)
        return hang_up

    def _part(self) -> None:
        """The last that the daemon hears before it lets go of the mailbox."""
        if self.life.state is BROKEN:  # half a step may have spoilt these
            self.session.notes.backlog.clear()
            self.receiver.mail.streams.clear()
        self._post_unsent()
        if self.life.state.attached:
            self.channels.part(CLOSED)
        if self.life.state.before_parting:
            self.port.count_take_back()
        if self.life.move(Change.PART) and self.session.mailbox_stays:
            self.receiver.hand_back(errors.Closed(CLOSED))

    def abort(self) -> None:
        self.life.move(Change.CLOSE, CLOSED)
        try:
            self._part()
        finally:
            self._hang_up(Change.HANG_UP, errors.Closed, self.life.reason)

    def _daemon_gone(self) -> None:
        session, stops = self.session, self.port.daemon_stops()
        self._post_unsent()
        session.mailbox_stays &= not self.life.state.before_parting
        change = Change.DAEMON_STOPS if stops else Change.DAEMON_VANISHES
        self._hang_up(change, errors.DaemonUnavailable, session.gone)

    def _hang_up(self, change: Change, kind: type[errors.Error], text: str) -> None:
        if self.life.state.hung_up:
            return
        self.session.notes.flush()
        self.session.segment.forget_socket()
        self.life.move(change, text)
        self.session.shut_down()
        self.channels.clear(kind, text)
        for operation in reversed(self.agenda.pending()):
            operation.fail(kind(text))
        for lane in self.receiver.lanes:
            lane.clear()
        self.receiver.takings.clear()
        self.regions.clear()
        self.subscriptions.clear()
        self.session.segment.detach()

    def forked(self) -> None:
        """In the child. Nothing that the parent can see is touched."""
        text = "this client belongs to the parent process; connect again"
        self.guard.forked()
        if self.life.move(Change.FORK, text):
            self.session.segment.forget_socket()
            self.session.segment.detach()
            for operation in self.agenda.pending():
                operation.drop(errors.Closed(text))
            self.agenda.callbacks.clear()
        self.channels.forked()


def _handlers(engine: Engine) -> dict[int, Callable[..., None]]:
    return {
        Notice.ANSWER: engine.session.on_answer,
        Notice.UNSTAGED: engine.staging.release,
        Notice.EVENT: engine.events.on_event,
        Notice.SERVICE: engine.events.on_service,
        Notice.SOURCE: engine.sources.on_source,
        Notice.WINDOW: engine.sender.on_window,
        Notice.FAILED: engine.sender.on_failed,
        Notice.COPIED: engine.sender.on_copied,
        Notice.SEEK: engine.sender.on_seek,
        Notice.WANTS: engine.receiver.on_wants,
        Notice.WITHDRAWN: engine._on_withdrawn,
        Notice.PIECE: engine.receiver.on_piece,
        Notice.SLOW: engine.receiver.on_slow,
        Notice.FORMED: engine.groups.on_formed,
        Notice.DEPARTED: engine.groups.on_departed,
        Notice.REMINDER: engine.groups.on_reminder,
        Notice.GONE: engine.groups.on_gone,
        Notice.INTRODUCED: engine.channels.on_introduced,
        Notice.SAID: engine.channels.on_said,
        Notice.ASKED: engine.channels.on_asked,
        Notice.ENDED: engine.channels.on_ended,
        Notice.PUBLISHED: engine.publisher.on_window,
    }
