"""One attached client: its rings, its socket, and the end of both.

Nothing that the client writes is trusted. If it breaks a rule, it alone is dropped.
"""

import logging
import os
import select
import socket
import weakref
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from rml import limits
from rml.daemon.progress import Source
from rml.daemon.requests import Requests
from rml.fragment.extents import whole_pages
from rml.ipc import handshake, segment
from rml.ipc._native import Mapping
from rml.ipc.notes import NoteReader, NoteWriter
from rml.protocol.arena import Arena

if TYPE_CHECKING:
    from rml.daemon.clients import Clients

log = logging.getLogger(__name__)

_ONE_DESCRIPTOR = socket.CMSG_LEN(4)
_STREAMING = 16  # so many messages in one batch show a client that is in full flow
_RUN_NUMBERS = 1 << 48  # a run holds only the low bits of a message's number
_DRAINS_OF_A_RING = limits.OUTBOUND_RING // 16 // 256 + 1  # the most that a full one can take


class Staging:
    """The pages from which the client sends. They go when nothing refers to this any more."""

    def __init__(self, mapping: Mapping, view: memoryview) -> None:
        self.view = view
        weakref.finalize(self, mapping.discard, segment.STAGING_START, len(view)).atexit = False

    def part(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.view):
            raise ValueError("it names memory outside its staging area")
        return self.view[offset : offset + size]


class Session:
    def __init__(
        self, clients: "Clients", connection: socket.socket, mapping: Mapping, name: str, keep: bool
    ) -> None:
        self.name = name
        self.pid = handshake.credentials(connection)[0]
        self.closed = False
        self.said_goodbye = False
        self._clients = clients
        self._connection = connection
        self._segment = shared = segment.Segment(mapping, connection.fileno(), daemon=True)
        self._words = shared.words
        self._outbound = shared.outbound
        self._notices = NoteWriter(shared.notices)
        self._notes = NoteReader(2 * limits.NOTE_SIZE)
        self._descriptors: list[int | None] = []
        self._open_run = (0, 0)
        self._more = False
        self._source = Source(shared.own_bell, self._work, self._arm)
        self.show = shared.mail.write
        self.arena = Arena(shared.arena, partial(_discard_arena, mapping))
        self.mailbox = clients.node.office.mailbox(name)
        self._requests = Requests(self, clients, Staging(mapping, shared.staging))
        self._routes = self._requests.routes
        clients.node.office.attach(self.mailbox, self, keep)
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
            if self._more:
                self.mailbox.show_waiting()
            if self._notices.backlog:
                self._notices.flush()
        except Exception as error:
            self._drop(error)

    def _drain(self) -> None:
        for route, count, data in self._outbound.drain(limits.FRAME_PAYLOAD):
            if route:
                self._routes[route].send(count, data)
                if count > _STREAMING and len(data) < limits.FRAME_PAYLOAD // 2:
                    self._clients.progress.expect_more(self._outbound.pending)
            elif (note := self._notes.feed(data)) is not None:
                self._requests.handle(note)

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

    def take_descriptor(self) -> int | None:
        """The client sends it before the request that needs it."""
        for _ in range(limits.CONTROL_RECORD // 4096):
            if not self._descriptors:
                self._receive()
        if not self._descriptors:
            raise ValueError("a request came without its descriptor")
        return self._descriptors.pop(0)

    # To the client: this is the mailbox's Reader.

    @property
    def hungry(self) -> bool:
        return bool(self._words[segment.HUNGRY])

    def taken(self) -> Iterator[tuple[int, int]]:
        # The open run is read first: if the client closes it meanwhile, it is in the ring.
        runs = [self._words[segment.RUN]]
        try:
            while len(runs) <= limits.TAKEN_RING // 16 and (record := self._segment.taken.read()):
                runs.append(record[1])
        except ValueError as error:
            self._clients.node.timers.soon(partial(self._drop, error))
        shown = self.mailbox.shown
        known_start, known_end = self._open_run
        spans = []
        for run in runs:
            start = shown - (shown - (run >> 16)) % _RUN_NUMBERS
            spans.append((start, min(start + (run & 0xFFFF), shown)))
        self._open_run = spans[0]
        for start, end in spans:
            if (start := known_end if start == known_start else start) < end:
                yield start, end

    def notify(self, *notice: Any) -> None:
        if not self.closed:
            self._notices.write(notice)
            if len(self._notices.backlog) >= limits.NOTICES:
                error = ValueError(f"it has left {limits.NOTICES} notices unread")
                self._clients.node.timers.soon(partial(self._drop, error))

    def withdraw(self, runs: list[tuple[int, int]]) -> None:
        self._words[segment.WITHDRAWALS] = (self._words[segment.WITHDRAWALS] + 1) % 2**64
        self.notify("withdrawn", runs)

    def set_more(self, more: bool) -> None:
        self._words[segment.MORE] = self._more = more

    def set_stalled(self, stalled: bool) -> None:
        self._words[segment.STALLED] = stalled
        self.ring()

    def ring(self) -> None:
        self._segment.peer_bell.ring()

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
        self.withdraw([])  # a client that is still copying a message must not trust the copy
        progress.drop(self._source)
        progress.remove(self._connection.fileno())
        self._segment.forget_socket()
        for descriptor in self._descriptors:
            if descriptor is not None:
                os.close(descriptor)
        self._requests.close()
        node.office.detach(self.mailbox)
        self.arena.retire()
        self._clients.forget(self)
        self._connection.close()  # last: the client takes it to mean that all this is done
        # The mapping goes with its last reference, which must not wait for the collector.
        del self._segment, self._words, self._outbound, self._notices, self._source
        del self._requests, self._routes, self.show, self.arena


def _discard_arena(mapping: Mapping, offset: int, size: int) -> None:
    mapping.discard(segment.ARENA_START + offset, whole_pages(size))
