"""The blocking client. Threads may share one."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import monotonic
from typing import Any, Self, TypeVar

from rml import errors
from rml.client.core import arguments
from rml.client.core.arguments import Data, Readable, Writable
from rml.client.core.attachment import Attachment
from rml.client.core.operation import Operation
from rml.client.core.results import Envelope, Event, NodeInfo, ProviderInfo, RoundTrip
from rml.client.engine import Core
from rml.client.faces import calls, face, thread_wait
from rml.formats import objects
from rml.ipc._native import Message

T = TypeVar("T")
Seconds = float | None


def connect(
    name: str | None = None,
    socket: "str | os.PathLike[str] | None" = None,
    *,
    keep: bool = True,
    timeout: Seconds = face.CONNECT_TIMEOUT,
) -> "Client":
    """Attaches to the mailbox `name` on this node's daemon, or to a new one with a name of its own.

    With `keep=False` the mailbox, and any mail left in it, ends with the client.
    """
    seconds = arguments.seconds(timeout)
    attachment = Attachment(name, socket, keep)
    try:
        thread_wait.attach(attachment, seconds)
        return Client(Core(attachment))
    except BaseException:
        attachment.abandon()
        raise


class Client(face.Face):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._sleeper = thread_wait.Sleeper(core)

    def _within(self, action: Callable[..., T], *given: Any) -> T:
        return self._sleeper.within(action, *given)

    def _run(
        self,
        timeout: Seconds,
        start: Callable[..., Operation[T]],
        *given: Any,
        spun: bool = False,
        spent: float = 0,
    ) -> T:
        """Begins an operation and waits for it. It does not outlive the call."""
        seconds, sleeper = arguments.seconds(timeout), self._sleeper
        with sleeper.lock:
            try:
                operation = self._core.begin(start, given)
                try:
                    if operation.finished or sleeper.wait(operation, seconds - spent, spun):
                        return operation.collect()
                except BaseException as error:
                    operation.abandon(error)
                    raise
                return face.expire(operation, seconds)
            except errors.Error as error:
                failure = error
            finally:
                sleeper.leave()
        raise face.unattached(failure)

    def _await(self, operation: Operation[T], timeout: Seconds) -> T:
        """Waits for an operation that goes on if the time runs out."""
        seconds = arguments.seconds(timeout)
        if not (operation.finished or self._within(self._sleeper.wait, operation, seconds)):
            raise face.timed_out(operation, seconds)
        return self._within(operation.collect)

    # Messages.

    def send(self, address: str, tag: int, data: Data, timeout: Seconds = None) -> None:
        """Returns once daemons hold every byte that has not been received."""
        if not self._port.send(self._routes, address, tag, data, timeout):
            self._run(timeout, self._core.sender.send, address, tag, data)

    def send_obj(self, address: str, tag: int, obj: object, timeout: Seconds = None) -> None:
        self.send(address, tag, objects.encode(obj), timeout)

    def isend(self, address: str, tag: int, data: Data) -> "Request[None]":
        return Request(self, self._begin(self._core.sender.send, address, tag, data))

    def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        """Returns when earlier messages and puts are on their nodes."""
        self._run(timeout, calls.flush, self._core, address)

    def recv(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> Message:
        """Takes the oldest message that matches."""
        return self._port.recv(tag, source, timeout) or self._recv(tag, source, timeout)

    def recv_into(
        self,
        buffer: Writable,
        tag: int | None = None,
        source: str | None = None,
        timeout: Seconds = None,
    ) -> Envelope:
        view = arguments.writable(buffer)
        received = self._port.recv(tag, source, timeout, view)
        received = received or self._recv(tag, source, timeout, view)
        return received if isinstance(received, Envelope) else Envelope(*received)

    def _recv(self, tag: object, source: object, timeout: Seconds, *into: memoryview) -> Any:
        spun, spent = self._core.port.spun, 0.0
        if spun and (timeout is None or timeout > 2 * thread_wait.DOZE):
            began = monotonic()
            if self._sleeper.doze() and (received := self._port.recv(tag, source, 0, *into)):
                return received
            spent = monotonic() - began
        receive = self._core.receiver.receive
        return self._run(timeout, receive, tag, source, *into, spun=spun, spent=spent)

    def irecv(
        self, tag: int | None = None, source: str | None = None, into: Writable | None = None
    ) -> "Request[Any]":
        """Its result is a Message, or with `into` an Envelope."""
        return Request(self, self._begin(self._core.receiver.receive, tag, source, into))

    def messages(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> Iterator[Message]:
        """Receives again and again. The time-out is for each message."""
        face.check_match(self, tag, source, timeout)
        return iter(partial(self.recv, tag, source, timeout), None)

    def probe(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = 0
    ) -> Envelope | None:
        """The next match, which stays in the mailbox; None if there is none in time."""
        try:
            envelope: Envelope = self._run(timeout, self._core.receiver.probe, tag, source)
        except errors.Timeout:
            return None
        return envelope

    def purge(
        self, name: str, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> int:
        """Drops mail that waits on this node, and returns how many messages."""
        return self._run(timeout, calls.purge, self._core, name, tag, source)

    def conduit(
        self,
        provider: str | None = None,
        include: calls.Names = None,
        exclude: calls.Names = None,
        transport: str | None = None,
    ) -> "Conduit":
        chosen = calls.choose_providers(self._core, provider, include, exclude, transport)
        return Conduit(self, chosen)

    # The cluster.

    def ping(self, node: str, timeout: Seconds = None) -> float:
        """A round trip between the two daemons, in seconds."""
        return self.trace(node, None, timeout).seconds

    def trace(self, node: str, provider: str | None = None, timeout: Seconds = None) -> RoundTrip:
        """As `ping`, with the path that it took."""
        chosen = self.conduit(provider).providers
        return self._run(timeout, calls.trace, self._core, node, chosen)

    def nodes(self, timeout: Seconds = None) -> list[NodeInfo]:
        return self._run(timeout, calls.nodes, self._core)

    def providers(self, timeout: Seconds = None) -> list[ProviderInfo]:
        return self._run(timeout, calls.providers, self._core)

    def status(self, node: str | None = None, timeout: Seconds = None) -> dict[str, Any]:
        return self._run(timeout, calls.status, self._core, node)

    def watch(self, target: str, timeout: Seconds = None) -> None:
        """Watches an address, a node or "*". Its first event is the present state."""
        self._run(timeout, self._core.events.watch, target)

    def unwatch(self, target: str, timeout: Seconds = None) -> None:
        self._run(timeout, self._core.events.unwatch, target)

    def events(self, timeout: Seconds = None) -> Iterator[Event]:
        """The time-out is for each event."""
        arguments.seconds(timeout)
        return iter(partial(self._run, timeout, self._core.events.next), None)

    def ievent(self) -> "Request[Event]":
        return Request(self, self._begin(self._core.events.next))

    # Regions.

    def expose(self, size: int, access: str = "rw", timeout: Seconds = None) -> "Region":
        return Region(self, self._run(timeout, self._core.regions.expose, size, access))

    def put(
        self,
        key: bytes,
        data: Readable,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
        timeout: Seconds = None,
    ) -> None:
        """Returns when the data is visible in the region."""
        self._run(timeout, self._core.regions.put, key, data, offset, notify, note)

    def iput(
        self,
        key: bytes,
        data: Readable,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
    ) -> "Request[None]":
        return Request(self, self._begin(self._core.regions.put, key, data, offset, notify, note))

    def get(
        self,
        key: bytes,
        offset: int = 0,
        size: int | None = None,
        into: Writable | None = None,
        timeout: Seconds = None,
    ) -> Any:
        """Returns bytes, or `into`. With no size it fills `into`, or reads to the region's end."""
        return self._run(timeout, self._core.regions.get, key, offset, size, into)

    def iget(
        self, key: bytes, offset: int = 0, size: int | None = None, into: Writable | None = None
    ) -> "Request[Any]":
        return Request(self, self._begin(self._core.regions.get, key, offset, size, into))

    def fetch_add(self, key: bytes, offset: int, value: int, timeout: Seconds = None) -> int:
        return self._run(timeout, self._core.regions.atomic, key, offset, value)

    def compare_swap(
        self, key: bytes, offset: int, expected: int, value: int, timeout: Seconds = None
    ) -> int:
        return self._run(timeout, self._core.regions.atomic, key, offset, expected, value)

    # Groups.

    def group(self, name: str, size: int, timeout: Seconds = None) -> "Group":
        """Returns when `size` clients have asked for the same name."""
        seat = self._run(timeout, self._core.groups.join, name, size)
        return Group(self, seat, seat.whole)

    def world(self, timeout: Seconds = None) -> "Group":
        """The group of the copies that `rml-cli run` started."""
        seat = self._run(timeout, self._core.groups.world)
        return Group(self, seat, seat.whole)

    # The end.

    def close(self, timeout: Seconds = face.CLOSE_TIMEOUT) -> None:
        """Flushes and detaches. Raises if mail is unconfirmed."""
        seconds = arguments.seconds(timeout)
        if closing := self._within(calls.begin_closing, self._core):
            flush, first = closing
            try:
                with self._last_flush(seconds):
                    self._await(flush, seconds)
            finally:
                if first or flush.finished:  # a second, hastier close must not end the first
                    with self._parting() as farewell:
                        self._await(farewell, min(seconds, face.FAREWELL))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close() if face.ends_well(error) else self.abort()


class Request(face.BaseRequest[T]):
    _face: Client

    def wait(self, timeout: Seconds = None) -> T:
        """The result. If the time runs out, the request goes on."""
        return self._face._await(self._operation, timeout)


def wait_any(requests: Iterable[Request[Any]], timeout: Seconds = None) -> Request[Any]:
    listed, seconds = list(requests), arguments.seconds(timeout)
    face.check_requests(listed, Request)
    sleepers = list({request._face._sleeper: None for request in listed})
    done = partial(face.first_done, listed)
    thread_wait.wait_on(sleepers, done, seconds)
    return face.pick_done(listed, seconds)


class Conduit(face.BaseConduit[Client]):
    def send(self, address: str, tag: int, data: Data, timeout: Seconds = None) -> None:
        if not self._core.port.send(self._routes, address, tag, data, timeout):
            self._client._run(timeout, self._core.sender.send, address, tag, data, self.providers)

    def send_obj(self, address: str, tag: int, obj: object, timeout: Seconds = None) -> None:
        self.send(address, tag, objects.encode(obj), timeout)

    def isend(self, address: str, tag: int, data: Data) -> Request[None]:
        send = self._client._begin(self._core.sender.send, address, tag, data, self.providers)
        return Request(self._client, send)

    def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        self._client._run(timeout, calls.flush, self._core, address, [self.providers])

    def ping(self, node: str, timeout: Seconds = None) -> float:
        return self._client._run(timeout, calls.trace, self._core, node, self.providers).seconds


class Region(face.BaseRegion[Client]):
    def close(self, timeout: Seconds = None) -> None:
        """Returns once no put or get can reach the region any more."""
        if withdrawal := self._withdraw():
            with face.region_may_end_with_client():
                self._client._await(withdrawal, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close() if face.ends_well(error) else self._withdraw()


class Group(face.BaseGroup[Client]):
    """Every member makes the same calls in the same order. One that times out can be repeated."""

    def barrier(self, timeout: Seconds = None) -> None:
        self._client._run(timeout, self._team.barrier)

    def broadcast(
        self, data: "Data | None" = None, root: int = 0, timeout: Seconds = None
    ) -> bytes:
        result: bytes = self._client._run(timeout, self._team.broadcast, data, root)
        return result

    def allgather(self, data: Data, timeout: Seconds = None) -> list[bytes]:
        result: list[bytes] = self._client._run(timeout, self._team.allgather, data)
        return result
