# cython: nonecheck=False, overflowcheck=False
"""Publishing. All of a client's topics share one queue and one window, and so keep their order.

A small message is a record in the outbound ring. For a large one the daemon first reserves room,
and then gets the descriptor of a sealed copy, which is the only one on this node.
"""

import os
from collections import OrderedDict
from typing import Any

from rml import errors, limits
from rml.client.core.arguments import Buffer, Checks
from rml.client.core.operation import Operation, Subject, unattached
from rml.client.core.session import Session
from rml.client.core.staging import Staging
from rml.formats import records, topics
from rml.formats.notes import Command
from rml.formats.topics import MESSAGE, PUBLISHING, RETAINED, TOPIC
from rml.ipc import shortage, values

EAGER_LIMIT, _RECORD_HEAD = limits.EAGER_LIMIT, records.RECORD.size

_RETAINS_TOO_MUCH = (
    f"a client may retain values on {limits.RETAINED} topics, and "
    f"{limits.RETAINED_BYTES // limits.MIB} MiB of values up to {EAGER_LIMIT // limits.KIB} KiB"
)


class Publish(Operation):
    publisher: "Publisher"
    topic: bytes
    data: Buffer
    retain: bool
    asked: bool  # for room, as a large value does
    granted: bool
    committed: bool  # the daemon has been given it

    def awaited(self) -> str:
        return f"room to publish on the topic {self.topic.decode()!r}"

    def subject(self) -> Subject:
        return "publish", None, None

    def reserved(self, error: Exception | None, _: object) -> None:
        if error is not None:
            self.fail(error)
        elif not self.finished:
            self.granted = True
            self.publisher.proceed()

    def taken(self, error: Exception | None, _: object) -> None:
        self.finish(None) if error is None else self.fail(error)

    def withdraw(self) -> bool:
        return not self.committed

    def abandon(self, error: BaseException) -> None:
        if not self.cancel(error):
            self.finish(None)  # it is with the daemon, which is slow to say so

    def _conclude(self) -> None:
        self.data.release()
        self.publisher._leave(self)
        self.settle()


class Publisher:
    def __init__(self, session: Session, staging: Staging) -> None:
        self._session, self._port, self._for_ring = session, session.port, staging.for_ring
        self._checks = Checks()
        self._resume = self.proceed
        self._done = Operation(session.agenda)  # for all that need not wait
        self._done.finish(None)
        self._data, self._heading = Buffer(), Buffer()
        self._queue: OrderedDict[Publish, None] = OrderedDict()
        self._topics: dict[str, bytes] = {}  # that have been checked
        self._spelling: object = self  # of the latest of those
        self._spelt = b""
        self._topic = b""  # that holds in the ring
        self._opened = False
        self._written = self._limit = 0  # bytes
        self._retained: dict[bytes, int] = {}  # the sizes, as the daemon counts them
        self._retained_size = 0

    def publish(self, topic: object, given: object, retain: object) -> Operation:
        name, data = self._spelt if topic is self._spelling else self._check(topic), self._data
        retained = bool(retain)
        data.hold(given)
        try:
            at_once = data.size <= EAGER_LIMIT and not (retained or self._queue)
            written = at_once and self._write(name, data, MESSAGE)
        except BaseException:  # as a copy from a GPU can
            data.release()
            raise
        if written:
            data.release()
            if self._port.daemon_stops():
                raise errors.DaemonUnavailable(self._session.gone)
            return self._done
        self._data = Buffer()
        publish: Publish = Publish.__new__(Publish)
        publish.agenda, publish.publisher = self._session.agenda, self
        publish.topic, publish.data, publish.retain = name, data, retained
        publish.enlist()
        self._queue[publish] = None
        self._session.agenda.whole(self._resume)
        return publish

    def _check(self, topic: object) -> bytes:
        text = self._checks.text(topic, "topic")
        if text not in self._topics:
            if len(self._topics) >= limits.KNOWN_TOPICS:
                self._topics.clear()
            self._topics[text] = topics.check(text).encode()
        self._spelling, self._spelt = topic, self._topics[text]
        return self._spelt

    def _write(self, topic: bytes, data: Buffer, tag: int) -> bool:
        if self._written >= self._limit or self._port.owes_notes():
            return False
        if topic is not self._topic:
            self._heading.release()
            self._heading.hold(topic)
            if not self._put(TOPIC, self._heading):
                return False
            self._topic = topic
        return self._put(tag, data)

    def _put(self, tag: int, data: Buffer) -> bool:
        if not self._port.put(PUBLISHING, tag, data):
            return False
        self._written += _RECORD_HEAD + (data.size + 7 & ~7)
        return True

    # Those that wait.

    def on_window(self, limit: int) -> None:
        self._limit = limit
        self.proceed()

    def proceed(self) -> None:
        if not self._opened:
            self._opened = True
            self._session.tell(Command.PUBLISHER)
        while self._queue and self._limit and self._session.life.state.refusal is None:
            first = next(iter(self._queue))
            try:
                if not self._try(first):
                    return
            except errors.Error as error:
                first.fail(unattached(error))

    def _try(self, publish: Publish) -> bool:
        """True if it has left the queue."""
        growth, size = self._growth(publish), publish.data.size
        if size > EAGER_LIMIT:
            if not publish.asked:
                request = publish.topic.decode(), size, publish.retain
                self._session.call(publish.reserved, Command.RESERVE, *request)
                publish.asked = True
            if not publish.granted:
                return False
            self._commit(publish)
        elif not self._write(publish.topic, publish.data, RETAINED if publish.retain else MESSAGE):
            if self._written < self._limit:
                self._for_ring.add(self._resume)
            return False
        elif self._port.daemon_stops():
            raise errors.DaemonUnavailable(self._session.gone)
        else:
            publish.finish(None)
        if publish.retain:
            self._retained[publish.topic] = self._retained.get(publish.topic, 0) + growth
            self._retained_size += growth
        return True

    def _growth(self, publish: Publish) -> int:
        """Of what it retains. A large value counts against the daemon's room instead."""
        if not publish.retain:
            return 0
        former, size = self._retained.get(publish.topic), publish.data.size
        cost = 2 * _RECORD_HEAD + (len(publish.topic) + 7 & ~7) + (size + 7 & ~7)
        growth = 0 if size > EAGER_LIMIT else cost - (former or 0)
        crowded = former is None and len(self._retained) >= limits.RETAINED
        if crowded or self._retained_size + growth > limits.RETAINED_BYTES:
            raise errors.Error(_RETAINS_TOO_MUCH)
        return growth

    def _commit(self, publish: Publish) -> None:
        try:
            descriptor = values.create()
            try:
                _fill(descriptor, publish.data)
                self._session.shielded(values.freeze, descriptor)
                inode = self._session.pass_descriptor(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise errors.Error(f"cannot publish a large value: {shortage.reason(error)}") from None
        self._session.call(publish.taken, Command.VALUE, inode)
        publish.committed = True
        del self._queue[publish]

    def _leave(self, publish: Publish) -> None:
        if publish not in self._queue:
            return
        del self._queue[publish]
        if publish.asked:
            self._session.tell(Command.UNRESERVE)
        if self._queue and publish.error is not None:
            self._session.agenda.callbacks.append(self._resume)


def _fill(descriptor: int, data: Any) -> None:
    """Through a buffer that stays in the cache: that costs less than a mapping's page faults."""
    piece, left = memoryview(bytearray(limits.TOPIC_PIECE)), data.size
    while left:
        part = piece[:left]
        data.read_into(part)
        left -= len(part)
        while part:
            part = part[os.write(descriptor, part) :]
