"""One attached client: its rings, its socket, and the end of both.

Nothing that the client writes is trusted. If it breaks a rule, it alone is dropped.
"""

import logging
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

from rml import limits
from rml.daemon.progress import Progress
from rml.daemon.sessions import large
from rml.daemon.sessions.connection import Connection
from rml.daemon.sessions.large import LargeMessages
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.requests import Requests
from rml.daemon.sessions.staging import Staging
from rml.daemon.spinner import Source
from rml.formats.topics import PUBLISHING
from rml.ipc import _native, segment, shortage
from rml.ipc.notes import NoteReader
from rml.limits import FRAME_PAYLOAD, NOTE_SIZE
from rml.protocol.node import Node
from rml.providers.quirks import registrations_cached

log = logging.getLogger(__name__)

_LARGE = large.HANDLERS
_BATCH_LIMIT = limits.FRAME_PAYLOAD  # as an object
_STREAMING = 16  # so many messages in one batch show a client that is in full flow
_DRAINS_OF_A_RING = limits.OUTBOUND_RING // 16 // 256 + 1  # the most that a full one can take


class Sessions(dict[str, "Session"]):
    """Each is here, under its name, until it has ended."""

    dropped = 0  # for breaking a rule


class Session:
    def __init__(
        self,
        node: Node,
        progress: Progress,
        sessions: Sessions,
        connected: socket.socket,
        shared: segment.Segment,
        name: str,
        keep: bool,
        clock: Callable[[], float],
    ) -> None:
        self.name = name
        self.closed = self._leaving = False
        self._node = node
        self._progress = progress
        self._sessions = sessions
        self._connection = Connection(connected)
        self.pid = self._connection.pid
        self._segment = shared
        shared.words[segment.PINNED] = registrations_cached()
        self._take_batches = shared.outbound.drain
        self._outbound, self._bell = shared.outbound, shared.own_bell
        self._notes = NoteReader(2 * NOTE_SIZE)
        self._source = Source(shared.own_bell, self._work, self._arm)
        self.mailbox = node.mailboxes.open(name)
        self.reader = Reader(shared, self.mailbox, self._drop_soon)
        self._source.polls_on = self.reader.polls_on
        staging = Staging(shared.staging, node.timers)
        self._requests = Requests(node, self.reader, self._connection, staging, clock)
        self._large = LargeMessages(self.reader, staging, self._requests.locate, node.timers)
        self._routes = self.reader.routes
        self._unshown = self._requests.unshown
        node.mailboxes.attach(self.mailbox, self.reader, keep)
        progress.add(connected.fileno(), self._read_socket)
        progress.heat(self._source)
        sessions[name] = self
        node.watches.client_came(name)

    # From the client.

    def _arm(self) -> bool:
        return _native.bell_arm(self._bell, self._bell.seen)

    def _work(self) -> None:
        if self.closed:
            return
        try:
            self._drain()
            if self._leaving:
                self._close()
                return
            if _native.ring_pending(self._outbound):
                self._source.come_again()
            if self.reader.more:
                self.mailbox.show_waiting()
            if self._unshown:
                for subscription in list(self._unshown):
                    subscription.show()
            if self.reader.notices.backlog:
                self.reader.notices.flush()
        except Exception as error:
            self._drop(error)

    def _drain(self) -> None:
        batches = self._take_batches(_BATCH_LIMIT)
        for batch in batches:
            number, count, data = batch
            if number:
                if number == PUBLISHING and self._requests.publisher is not None:
                    self._requests.publisher.take(data)
                else:
                    route = self._routes[number]
                    route.send(count, data)
                if count > _STREAMING and len(data) < FRAME_PAYLOAD // 2:
                    self._progress.expect_more(self._outbound.pending)
            elif (note := self._notes.feed(data)) is not None:
                command, body = note
                if command in _LARGE:
                    self._large.handle(command, body)
                else:
                    self._requests.handle(command, body)
                    self._leaving = self._requests.said_goodbye

    def _read_socket(self) -> None:
        try:
            still_there = self._connection.receive()
        except ValueError as error:
            self._drop(error)
            return
        if still_there:
            self._progress.heat(self._source)
            self._bell.seen = _native.bell_count(self._bell)
            self._work()
        else:
            self.finish()

    # The end.

    def finish_if_gone(self) -> None:
        if self._connection.hung_up():
            self.finish()

    def finish(self) -> None:
        """Takes what the client had written, and detaches it."""
        try:
            for _ in range(_DRAINS_OF_A_RING):
                if not self.closed and _native.ring_pending(self._outbound):
                    self._drain()
        except Exception as error:
            self._drop(error)
        self._close()

    def _drop_soon(self, error: Exception) -> None:
        self._node.timers.soon(partial(self._drop, error))

    def _drop(self, error: Exception) -> None:
        if not self.closed:
            reason = (
                str(error)
                if isinstance(error, ValueError)
                else shortage.explain(error) or repr(error)
            )
            log.warning("dropped the client %s (process %d): %s", self.name, self.pid, reason)
            log.debug("this is where", exc_info=error)
            self._sessions.dropped += 1
            self._requests.dropped = True
            self._close()

    def _close(self) -> None:
        if self.closed:
            return
        self.closed = True
        requests = self._requests
        self.reader.silence()
        self.reader.ended = requests.said_goodbye or self._connection.hung_up()
        self._progress.drop(self._source)
        self._progress.remove(self._connection.socket.fileno())
        self._segment.forget_socket()
        self._log_undone()
        requests.close()
        self._large.close()
        handed_back, requests.handed_back = requests.handed_back, []
        self._node.office.detach(self.mailbox, handed_back, requests.said_goodbye)
        self.reader.let_go()
        del self._sessions[self.name]
        self._node.watches.client_went(self.name, requests.said_goodbye)
        self._connection.close()  # last: the client takes it to mean that all this is done
        # The mapping goes with its last reference, which must not wait for the collector.
        gone: Any = None
        self._segment = self._take_batches = self._outbound = self._bell = gone
        self._source.let_go()
        self._source = self._requests = self._large = gone

    def _log_undone(self) -> None:
        words = self._segment.words
        if unsent := words[segment.UNSENT]:
            log.warning(
                "client %s (process %d) has ended with %d sends or puts unfinished or failed",
                *(self.name, self.pid, unsent),
            )
        lost = words[segment.ONLY_COPIES] - sum(back.whole for back in self._requests.handed_back)
        self.mailbox.dropped(min(max(lost, 0), 2**32), "lost them with its client's requests")
