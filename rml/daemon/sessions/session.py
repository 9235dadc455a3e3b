"""One attached client: its rings, its socket, and the end of both.

Nothing that the client writes is trusted. If it breaks a rule, it alone is dropped.
"""

import logging
import os
import select
import socket
import weakref
from functools import partial
from typing import TYPE_CHECKING

from rml import limits
from rml.daemon.progress import Source
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.requests import Requests
from rml.formats.returns import Return
from rml.ipc import handshake, segment
from rml.ipc._native import Mapping
from rml.ipc.notes import NoteReader

if TYPE_CHECKING:
    from rml.daemon.sessions.clients import Clients

log = logging.getLogger(__name__)

_ONE_DESCRIPTOR = socket.CMSG_LEN(4)
_STREAMING = 16  # so many messages in one batch show a client that is in full flow
_DRAINS_OF_A_RING = limits.OUTBOUND_RING // 16 // 256 + 1  # the most that a full one can take


class Staging:
    """The pages from which the client sends. They go when nothing refers to this any more."""

    def __init__(self, mapping: Mapping, view: memoryview) -> None:
        self.view = view
        weakref.finalize(self, mapping.discard, segment.STAGING_START, len(view)).atexit = False


class Session:
    def __init__(
        self, clients: "Clients", connection: socket.socket, mapping: Mapping, name: str, keep: bool
    ) -> None:
        self.name = name
        self.pid = handshake.credentials(connection)[0]
        self.closed = False
        self.said_goodbye = False
        self.handed_back: list[Return] = []
        self._clients = clients
        self._connection = connection
        self._segment = shared = segment.Segment(mapping, connection.fileno(), daemon=True)
        self._outbound = shared.outbound
        self._notes = NoteReader(2 * limits.NOTE_SIZE)
        self._descriptors: list[int | None] = []
        self._source = Source(shared.own_bell, self._work, self._arm)
        self.mailbox = clients.node.office.mailbox(name)
        self.reader = Reader(shared, self.mailbox, self._drop_soon)
        self._requests = Requests(self, clients, Staging(mapping, shared.staging))
        self._routes = self._requests.routes
        clients.node.office.attach(self.mailbox, self.reader, keep)
        clients.progress.add(connection.fileno(), self.read_socket)
        clients.progress.heat(self._source)

    # From the client.

    def _arm(self) -> bool:
        bell = self._segment.own_bell
        return bell.arm(bell.seen)

    def _work(self) -> None:
        if self.closed:
            return
        try:
            self._drain()
            if self.said_goodbye:
                self._close()
                return
            if self._outbound.pending():
                self._segment.own_bell.seen ^= 1 << 63  # so that it looks rung, after the others
            if self.reader.more:
                self.mailbox.show_waiting()
            if self.reader.notices.backlog:
                self.reader.notices.flush()
        except Exception as error:
            self._drop(error)

    def _drain(self) -> None:
        for route, count, data in self._outbound.drain(limits.FRAME_PAYLOAD):
            if route:
                self._routes[route].send(count, data)
                if count > _STREAMING and len(data) < limits.FRAME_PAYLOAD // 2:
                    self._clients.progress.expect_more(self._outbound.pending)
            elif (note := self._notes.feed(data)) is not None:
                self._requests.handle(*note)

    def read_socket(self) -> None:
        try:
            still_there = self._receive()
        except ValueError as error:
            self._drop(error)
            return
        if still_there:
            self._clients.progress.heat(self._source)
            self._segment.own_bell.seen = self._segment.own_bell.count()
            self._work()
        else:
            self._finish_after_client()

    def _receive(self) -> bool:
        try:
            data, attached, _, _ = self._connection.recvmsg(256, _ONE_DESCRIPTOR)
        except BlockingIOError:
            return True
        except OSError:
            return False
        if data == handshake.DOORBELL and not attached:
            return True
        descriptors = [each for _, _, packed in attached for each in memoryview(packed).cast("i")]
        # With no descriptor to spare the kernel drops the one that came, and the request fails.
        announced = data.count(handshake.DESCRIPTOR)
        self._descriptors += descriptors or [None] * announced
        if data.strip(handshake.DOORBELL + handshake.DESCRIPTOR) or len(descriptors) > announced:
            raise ValueError("it wrote garbage to its socket")
        if len(self._descriptors) > limits.REGIONS:
            raise ValueError("it sent descriptors that no request uses")
        return bool(data)

    def take_descriptor(self, inode: int) -> int | None:
        """The client sends it before its request. One whose request never came is passed over."""
        for _ in range(limits.REGIONS):
            if not self._descriptors:
                self._receive()
            if not self._descriptors:
                continue
            descriptor = self._descriptors.pop(0)
            if descriptor is None or os.fstat(descriptor).st_ino == inode:
                return descriptor
            os.close(descriptor)
        raise ValueError("a request came without its descriptor")

    # The end.

    def finish_if_gone(self) -> None:
        poller = select.poll()
        poller.register(self._connection, select.POLLRDHUP)
        if poller.poll(0):
            self._finish_after_client()

    def _finish_after_client(self) -> None:
        shared = self._segment
        self.finish()
        shared.discard_rings()

    def finish(self) -> None:
        """Takes what the client had written, and detaches it."""
        try:
            for _ in range(_DRAINS_OF_A_RING):
                if not self.closed and self._outbound.pending():
                    self._drain()
        except Exception as error:
            self._drop(error)
        self._close()

    def _drop_soon(self, error: Exception) -> None:
        self._clients.node.timers.soon(partial(self._drop, error))

    def _drop(self, error: Exception) -> None:
        if not self.closed:
            reason = str(error) if isinstance(error, ValueError) else repr(error)
            log.warning("dropped the client %s (process %d): %s", self.name, self.pid, reason)
            log.debug("this is where", exc_info=error)
            self._clients.dropped += 1
            self._close()

    def _close(self) -> None:
        if self.closed:
            return
        self.closed = True
        progress, node = self._clients.progress, self._clients.node
        self.reader.silence()
        progress.drop(self._source)
        progress.remove(self._connection.fileno())
        self._segment.forget_socket()
        for descriptor in self._descriptors:
            if descriptor is not None:
                os.close(descriptor)
        self._log_undone()
        self._requests.close()
        node.office.detach(self.mailbox, self.handed_back)
        self.handed_back = []
        self.reader.let_go()
        self._clients.forget(self)
        self._connection.close()  # last: the client takes it to mean that all this is done
        # The mapping goes with its last reference, which must not wait for the collector.
        del self._segment, self._outbound, self._source, self._requests, self._routes

    def _log_undone(self) -> None:
        if unsent := self._segment.words[segment.UNSENT]:
            log.warning(
                "client %s (process %d) has ended with %d sends or puts unfinished or failed",
                *(self.name, self.pid, unsent),
            )
        lost = self._segment.words[segment.ONLY_COPIES] - sum(b.whole for b in self.handed_back)
        self.mailbox.dropped(min(max(lost, 0), 2**32), "lost them with its client's requests")
