"""The non-blocking core of a client: the rings to its daemon, and the operations under way.

A face begins or looks at operations, and then calls `leave`. In between, the C fast
paths of other threads stand aside.
"""

import contextlib
import os
import socket
import weakref
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

from rml import errors, limits
from rml.client.core.attachment import Attachment
from rml.client.core.guard import Guard
from rml.client.core.operation import Operation, Query
from rml.client.core.results import ProviderInfo
from rml.client.core.staging import Staging
from rml.client.groups.groups import Groups
from rml.client.mail import returning
from rml.client.mail.events import Events
from rml.client.mail.receiving import Receiver
from rml.client.mail.sending import Sender
from rml.client.mail.sources import Sources
from rml.client.regions.regions import Regions
from rml.formats import notes, records
from rml.formats.notes import Command, Notice
from rml.ipc._native import Port
from rml.ipc.notes import NoteReader, NoteWriter
from rml.ipc.segment import ONLY_COPIES, STOPPING, UNSENT

T = TypeVar("T")

Answered = Callable[[Exception | None, Any], None]

CLOSED = "the client is closed"

_open_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()


class Core:
    def __init__(self, attachment: Attachment) -> None:
        welcome = attachment.welcome
        self.segment = shared = attachment.map()
        self.connection = attachment.connection
        self.node: str = welcome["node"]
        self.name: str = welcome["name"]
        self.message_limit: int = welcome["message_limit"]
        self.hot_window: float = welcome["hot_window"]
        self.providers = [ProviderInfo.of(*fields) for fields in welcome["providers"]]
        self.known_providers: list[str] = welcome["known_providers"]  # open here or not
        self.bell = shared.own_bell
        self.pending: dict[Operation[Any], None] = {}
        self.callbacks: deque[Callable[[], None]] = deque()
        self.concluded = False  # an operation has finished since the face last cleared this
        self.refusal: tuple[type[errors.Error], str] | None = None  # why no call is possible
        self.detached = False
        self.mailbox_stays = attachment.keep  # with what no caller has had, when we end
        self.daemon_vanished = False  # without the orderly stop in which it sends on our mail
        self.last_flush: Operation[None] | None = None  # that of `close`
        self.open_requests = 0  # isends and iputs
        self._parted = False
        self.guard = Guard(self._break_down)
        self.being_told: set[BaseException] = set()  # failures that a flush is about to raise
        self.on_detach: Callable[[], None] = self.connection.close
        self.on_fork: Callable[[], None] = lambda: None
        self.notes = NoteWriter(shared.outbound)
        self.handlers: dict[int, Callable[..., None]] = {Notice.ANSWER: self._answer}
        self.patterns: dict[str, tuple[str, str]] = {}
        self.plain_buffers: set[type] = {bytes}  # types that `arguments.flat` has let through
        self.port = Port(
            *(shared.outbound, shared.mail, shared.notices, shared.taken),
            self.bell,
            shared.words,
            shared.arena,
            self.patterns,
            self.plain_buffers,
            min(limits.EAGER_LIMIT, self.message_limit),
            self.hot_window,
        )
        self.port.bulk_window = self.hot_window * limits.BULK_PATIENCE
        self._gone = f"the daemon at {attachment.path} has stopped, or has dropped this client"
        self._notices = NoteReader(limits.CALL_SIZE)
        self._serials = count(1)
        self._asked: dict[int, Answered] = {}
        self.staging = Staging(self)
        self.sender = Sender(self, tight=welcome["tight"])
        self.receiver = Receiver(self)
        self.events = Events(self)
        self.sources = Sources(self)
        self.regions = Regions(self)
        self.groups = Groups(self)
        _open_cores.add(self)

    # Talking to the daemon.

    def tell(self, command: Command, *arguments: Any) -> None:
        if not self.detached:
            self.notes.write(command, arguments)

    def call(self, answered: Answered, command: Command, *arguments: Any) -> None:
        if len(self._asked) >= limits.QUERIES:
            raise errors.Error(f"the daemon has {limits.QUERIES} requests of this client to answer")
        serial = next(self._serials)
        self.notes.write(command, (serial, *arguments))
        self._asked[serial] = answered

    def query(self, convert: Callable[[Any], T], command: Command, *arguments: Any) -> Query[T]:
        query = Query(self, convert)
        try:
            if self.detached:
                raise errors.DaemonUnavailable(self._gone)
            self.call(query.answered, command, *arguments)
        except errors.Error as error:
            query.fail(error)
        return query

    def ask(self, command: Command, *arguments: Any) -> Query[Any]:
        return self.query(lambda answer: answer, command, *arguments)

    def _answer(self, serial: int, error: list[str] | None, result: Any) -> None:
        self._asked.pop(serial)(errors.from_wire(error) if error else None, result)

    # Making progress.

    def enter(self) -> None:
        """Advances, and raises if no new call can be made."""
        self.advance()
        if self.refusal is not None:
            raise self.refusal[0](self.refusal[1])
        if len(self.pending) + len(self.receiver.uncollected) >= limits.REQUESTS:
            raise errors.Error(
                f"{limits.REQUESTS} requests are unfinished or uncollected; wait for some"
            )

    @property
    def expects_news(self) -> bool:
        return bool(self.pending or self.notes.backlog or self.receiver.uncollected)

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

    def advance(self) -> None:
        self.guard.refuse_if_at_work()
        self.port.busy = True
        if not self.detached:
            hung_up = self.port.hung_up()
            self._catch_up()
            if hung_up:
                self._daemon_gone()
        self.run_callbacks()
        self.guard.let_interrupt_through()

    def _catch_up(self) -> None:
        if self.notes.backlog:
            self.guard.whole(self.notes.flush)
        if waiting := self.segment.notices.pending():
            self.guard.whole(self._read_notices, waiting)
        if self.staging.blocked:
            self.guard.whole(self.staging.retry)
        self.receiver.advance()

    def _read_notices(self, left: int) -> None:
        """Only those that are here now: each piece of a stream calls for another, to its end."""
        read = self.segment.notices.read
        while left > 0 and (record := read()):
            left -= records.footprint(len(record[2]))
            if notice := self._notices.feed(record[2]):
                self.handlers[notice[0]](*notes.unpack(*notice))

    def run_callbacks(self) -> None:
        while self.callbacks:
            self.guard.whole(self._run_next_callback)

    def _run_next_callback(self) -> None:
        self.callbacks.popleft()()

    def leave(self) -> None:
        if self.guard.at_work:  # this is a signal handler's call, and the work is not done
            return
        self.run_callbacks()
        self._post_unsent()
        unfinished = self.notes.backlog or self.staging.blocked
        self.port.busy = self.receiver.unsettled() or bool(unfinished or self.refusal)
        self.guard.let_interrupt_through()

    def _post_unsent(self) -> None:
        """For the daemon's log, should this client end before its caller knows of them."""
        if not self._parted:
            failures = len(self.sender.failures) + len(self.regions.untold)
            self.segment.words[UNSENT] = self.open_requests + failures
            self.segment.words[ONLY_COPIES] = len(self.receiver.only_copies)

    def woken(self) -> None:
        """Reads the doorbells, and so learns if the daemon has gone."""
        try:
            gone = not self.detached and not self.connection.recv(4096)
        except BlockingIOError:
            gone = False
        except OSError:
            gone = True
        if gone:
            self._catch_up()
            self._daemon_gone()

    def progress(self) -> tuple[int, int]:
        """Changes while the daemon is feeding us mail or taking ours."""
        return self.port.number, self.sender.written

    # The end.

    def _daemon_gone(self) -> None:
        if not self._parted:
            self.mailbox_stays, self.daemon_vanished = False, not self.daemon_stops
        if not self.daemon_stops:  # or it may still be reading them
            self.segment.discard_rings()
        self.detach(errors.DaemonUnavailable, self._gone)

    @property
    def daemon_stops(self) -> bool:
        """What is written after this turns true may never be read."""
        return bool(self.segment.words[STOPPING])

    def _break_down(self, cause: BaseException) -> None:
        self.notes.backlog.clear()
        self.receiver.streams.begun.clear()  # half a step may have spoilt them
        text = f"{type(cause).__name__} cut a step of this client short; connect again"
        for operation in list(self.pending):
            operation.drop(errors.Closed(text))
        self.detach(errors.Closed, text)

    @property
    def closing(self) -> bool:
        """The user has closed the client, or begun to."""
        return self.refusal is not None and self.refusal[0] is errors.Closed

    def begin_closing(self) -> None:
        self.refusal = errors.Closed, CLOSED
        self.abandon_operations(keep_sends=True)

    def abandon_operations(self, *, keep_sends: bool) -> None:
        # The latest go first, or a send would travel in the place of an earlier one.
        for operation in reversed(list(self.pending)):
            if not (operation.finished or (keep_sends and operation.held and operation.flushed)):
                operation.abandon(errors.Closed(CLOSED))

    def say_goodbye(self) -> None:
        self._part()
        self.abandon_operations(keep_sends=False)
        self.tell(Command.GOODBYE)

    def _part(self) -> None:
        """The last that the daemon hears before it lets go of the mailbox."""
        if not self._parted:
            self._post_unsent()
            self._parted = True
            if self.mailbox_stays:
                self.receiver.take_no_more(errors.Closed(CLOSED))
                returning.hand_back(self)

    def abort(self) -> None:
        self.detach(errors.Closed, CLOSED)

    def detach(self, kind: type[errors.Error], text: str) -> None:
        self.port.busy = True
        if self.refusal is None or kind is errors.Closed:
            self.refusal = kind, text
        if self.detached:
            return
        try:
            self._part()
        finally:
            self._hang_up(kind, text)

    def _hang_up(self, kind: type[errors.Error], text: str) -> None:
        self.notes.flush()
        self.detached = True
        self.segment.forget_socket()
        # Shutting down wakes a thread that sleeps on the socket, and tells the daemon even if a
        # child that was forked behind Python's back holds a copy.
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.on_detach()
        _open_cores.discard(self)
        for operation in list(self.pending):
            operation.fail(kind(text))
        self._let_go_of_memory()

    def _let_go_of_memory(self) -> None:
        self.receiver.clear()
        self.regions.clear()
        self.segment.mapping.detach()

    def drop_after_fork(self) -> None:
        """In the child. Nothing that the parent can see is touched."""
        self.port.busy = self.detached = self._parted = True
        self.refusal = errors.Closed, "this client belongs to the parent process; connect again"
        self.guard.forked()
        self.on_fork()
        self.segment.forget_socket()
        self.connection.close()
        self.segment.mapping.detach()
        for operation in list(self.pending):
            operation.callbacks.clear()
            operation.drop(errors.Closed(self.refusal[1]))


def _after_fork() -> None:
    for core in list(_open_cores):
        core.drop_after_fork()
    _open_cores.clear()


os.register_at_fork(after_in_child=_after_fork)
