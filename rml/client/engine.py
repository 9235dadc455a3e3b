"""A client's parts, put together. The engine never waits, and reads no clock.

A waiter begins operations or advances them, and then calls `leave`. In between, the gate is shut
to the C fast paths of other threads.
"""

import contextlib
import socket
from collections.abc import Callable
from typing import Any, TypeVar

from rml import address, errors, limits
from rml.client.core import arguments, state
from rml.client.core.operation import Operation
from rml.client.core.session import Session
from rml.client.core.staging import Staging
from rml.client.core.state import Change
from rml.client.groups.groups import Groups
from rml.client.groups.post import Post
from rml.client.mail.events import Events
from rml.client.mail.lane import Receive
from rml.client.mail.receiving import Receiver
from rml.client.mail.sending import Sender
from rml.client.mail.sources import Sources
from rml.client.regions.exposed import Regions
from rml.client.regions.put_get import Transfers
from rml.formats import notes, records
from rml.formats.notes import Command, Notice
from rml.ipc.notes import NoteReader
from rml.ipc.segment import ONLY_COPIES, UNSENT

T = TypeVar("T")

CLOSED = "the client is closed"


class Engine:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.life, self.agenda, self.guard = session.life, session.agenda, session.agenda.guard
        self.port, self.bell = session.port, session.segment.own_bell
        self.staging = Staging(session)
        self.sender = Sender(session, self.staging)
        self.receiver = Receiver(session)
        self.sources = Sources(session, self.receiver)
        self.events = Events(session, self.receiver, self.sources)
        self.regions = Regions(session)
        self.transfers = Transfers(session, self.staging, self.regions)
        self.groups = Groups(Post(session, self.sender, self.receiver))
        self.last_flush: Operation[None] | None = None  # that of `close`
        self._notices = NoteReader(limits.CALL_SIZE)
        self.handlers: dict[int, Callable[..., None]] = {
            Notice.ANSWER: session.on_answer,
            Notice.UNSTAGED: self.staging.release,
            Notice.EVENT: self.events.on_event,
            Notice.SOURCE: self.sources.on_source,
            Notice.WINDOW: self.sender.on_window,
            Notice.FAILED: self.sender.on_failed,
            Notice.SEEK: self.sender.on_seek,
            Notice.WANTS: self.receiver.on_wants,
            Notice.WITHDRAWN: self._on_withdrawn,
            Notice.PIECE: self.receiver.on_piece,
            Notice.SLOW: self.receiver.on_slow,
            Notice.FORMED: self.groups.on_formed,
            Notice.DEPARTED: self.groups.on_departed,
            Notice.REMINDER: self.groups.on_reminder,
        }

    # Beginning operations.

    def enter(self) -> None:
        """Advances, and raises if no new call can be made."""
        self.advance()
        if refusal := self.life.state.refusal:
            raise refusal(self.life.reason)
        if len(self.agenda.pending) + len(self.receiver.takings.uncollected) >= limits.REQUESTS:
            raise errors.Error(
                f"{limits.REQUESTS} requests are unfinished or uncollected; wait for some"
            )

    def begin(self, start: Callable[..., Operation[T]], given: tuple[Any, ...]) -> Operation[T]:
        self.enter()
        begun: list[Operation[T]] = []
        try:
            self.guard.undisturbed(lambda: begun.append(start(*given)))
            self.guard.let_interrupt_through()
        except BaseException as error:
            for operation in begun:
                operation.abandon(error)
            raise
        return begun[0]

    def receive(
        self, tag: object, source: object, into: object = None, peek: bool = False
    ) -> Receive:
        buffer = None if into is None else arguments.writable(into)
        receive = self.receiver.post(
            self.receiver.mail, self.receiver.key(tag, source), buffer, peek
        )
        try:
            if not receive.finished:
                self.sources.check(receive)
        except BaseException as error:
            receive.abandon(error)
            raise
        return receive

    def probe(self, tag: object, source: object) -> Receive:
        return self.receive(tag, source, peek=True)

    def call_off(self, group: object, why: object) -> None:
        text = address.plain_text(why, "reason") if isinstance(why, str) else str(why)
        name = address.check_name(group, "group name")
        self.enter()
        self.groups.call_off(name, text)

    # Making progress.

    @property
    def expects_news(self) -> bool:
        waiting = self.agenda.pending or self.receiver.takings.uncollected
        return self.life.state.attached and bool(waiting or self.session.notes.backlog)

    def advance(self) -> None:
        self.guard.refuse_if_at_work()
        self.port.gate = state.SHUT
        if self.life.state.attached:
            hung_up = self.port.hung_up()
            self._catch_up()
            if hung_up:
                self._daemon_gone()
        self.agenda.run_callbacks()
        self.guard.let_interrupt_through()

    def _catch_up(self) -> None:
        session, whole = self.session, self.agenda.whole
        if session.notes.backlog:
            whole(session.notes.flush)
        if waiting := session.segment.notices.pending():
            whole(self._read_notices, waiting)
        if self.staging.blocked and not session.notes.backlog:  # nothing would get past that
            whole(self.staging.retry)
        self.receiver.advance(self.events.awaited)

    def _read_notices(self, left: int) -> None:
        """Only those that are here now: each piece of a stream calls for another, to its end."""
        read = self.session.segment.notices.read
        while left > 0 and (record := read()):
            left -= records.footprint(len(record[2]))
            if notice := self._notices.feed(record[2]):
                self.handlers[notice[0]](*notes.unpack(*notice))

    def _on_withdrawn(self, runs: list[list[int]]) -> None:
        self.receiver.on_withdrawn(runs)
        for receive in self.receiver.mail.posted:
            self.sources.check(receive)

    def leave(self) -> None:
        if self.guard.at_work:  # this is a signal handler's call, and the work is not done
            return
        try:
            self.agenda.run_callbacks()
        finally:
            if self.life.state is state.BROKEN:
                self.abort()
                self.agenda.run_callbacks()
        self._post_unsent()
        owes_work = self.session.notes.backlog or self.staging.blocked
        self.port.gate = (
            state.SHUT if owes_work or self.life.state.refusal else self.receiver.gate()
        )
        self.guard.let_interrupt_through()

    def _post_unsent(self) -> None:
        """For the daemon's log, should this client end before its caller knows of them."""
        if self.life.state in state.BEFORE_PARTING:
            failures = len(self.sender.failures) + len(self.transfers.failures.untold)
            self.session.words[UNSENT] = self.agenda.open_requests + failures
            self.session.words[ONLY_COPIES] = len(self.receiver.takings.only_copies)

    def woken(self) -> None:
        """Reads the doorbells, and so learns if the daemon has gone."""
        try:
            gone = self.life.state.attached and not self.session.connection.recv(4096)
        except BlockingIOError:
            gone = False
        except OSError:
            gone = True
        if gone:
            self._catch_up()
            self._daemon_gone()

    # The end.

    def begin_closing(self) -> None:
        self.life.move(Change.CLOSE, CLOSED)
        self._abandon_operations(keep_sends=True)

    def _abandon_operations(self, *, keep_sends: bool) -> None:
        # The latest go first, or a send would travel in the place of an earlier one.
        for operation in reversed(list(self.agenda.pending)):
            if not (operation.finished or (keep_sends and operation.held and operation.flushed)):
                operation.abandon(errors.Closed(CLOSED))

    def farewell(self) -> Operation[None]:
        """Ends when the daemon has let go of the mailbox, which it shows by hanging up."""
        self._part()
        self._abandon_operations(keep_sends=False)
        self.session.tell(Command.GOODBYE)
        hang_up = Operation[None](self.agenda)
        if not self.life.state.attached:
            hang_up.finish(None)
        return hang_up

    def _part(self) -> None:
        """The last that the daemon hears before it lets go of the mailbox."""
        if self.life.state is state.BROKEN:  # half a step may have spoilt these
            self.session.notes.backlog.clear()
            self.receiver.mail.streams.clear()
        self._post_unsent()
        if self.life.move(Change.PART) and self.session.mailbox_stays:
            self.receiver.hand_back(errors.Closed(CLOSED))

    def abort(self) -> None:
        self.port.gate = state.SHUT
        self.life.move(Change.CLOSE, CLOSED)
        try:
            self._part()
        finally:
            self._hang_up(Change.HANG_UP, errors.Closed, self.life.reason)

    def _daemon_gone(self) -> None:
        session, stops = self.session, self.session.daemon_stops
        self._post_unsent()
        session.mailbox_stays &= self.life.state not in state.BEFORE_PARTING
        if not stops:  # or it may still be reading them
            session.segment.discard_rings()
        change = Change.DAEMON_STOPS if stops else Change.DAEMON_VANISHES
        self._hang_up(change, errors.DaemonUnavailable, session.gone)

    def _hang_up(self, change: Change, kind: type[errors.Error], text: str) -> None:
        self.port.gate = state.SHUT
        if self.life.state in state.HUNG_UP:
            return
        self.session.notes.flush()
        self.session.segment.forget_socket()
        self.life.move(change, text)
        # Shutting down wakes a thread that sleeps on the socket, and tells the daemon even if a
        # child that was forked behind Python's back holds a copy.
        with contextlib.suppress(OSError):
            self.session.connection.shutdown(socket.SHUT_RDWR)
        for operation in list(self.agenda.pending):
            operation.fail(kind(text))
        for holder in (*self.receiver.lanes, self.receiver.takings, self.regions):
            holder.clear()
        self.session.segment.mapping.detach()

    def forked(self) -> None:
        """In the child. Nothing that the parent can see is touched."""
        text = "this client belongs to the parent process; connect again"
        self.port.gate = state.SHUT
        self.guard.forked()
        if self.life.move(Change.FORK, text):
            self.session.segment.forget_socket()
            self.session.segment.mapping.detach()
            for operation in list(self.agenda.pending):
                operation.callbacks.clear()
                operation.drop(errors.Closed(text))
