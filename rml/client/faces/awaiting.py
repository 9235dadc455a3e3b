"""The async client, for trio and asyncio alike. Tasks of one event loop may share one.

Each call is written here only: scripts/unasync.py makes blocking.py from this file.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any, Self, TypeVar

from rml import errors, limits
from rml.client.core import arguments
from rml.client.core.arguments import Data, Readable, Seconds, Writable
from rml.client.core.results import Envelope, Event, NodeInfo, ProviderInfo, RoundTrip
from rml.client.faces import calls, face
from rml.client.faces.awaitables import Repeating, opens  # async only
from rml.client.faces.task_wait import Waiter, wait_for_any
from rml.formats import objects
from rml.formats.notes import Command
from rml.ipc._native import Message

T = TypeVar("T")


class Request(face.BaseRequest[Waiter, T]):
    async def wait(self, timeout: Seconds = None) -> T:
        """The result. If the time runs out or the caller is cancelled, the request goes on."""
        return await self._waiter.result(self._operation, timeout)


async def wait_any(requests: Iterable[Request[Any]], timeout: Seconds = None) -> Request[Any]:
    """The first of the requests to be done."""
    seconds, listed = arguments.seconds(timeout), face.check_requests(requests, Request)
    waiters = list({request._waiter: None for request in listed})
    await waiters[0].checkpoint()  # async only
    await wait_for_any(waiters, [request._operation for request in listed], seconds)
    return face.first_done(listed, seconds)


class _Outlet(face.BaseOutlet[Waiter]):
    async def send(self, address: str, tag: int, data: Data, timeout: Seconds = None) -> None:
        """Returns once daemons hold every byte that has not been received."""
        await self._waiter.checkpoint()  # async only
        if not self._port.send(self._routes, address, tag, data, timeout):
            send = self._engine.sender.send
            await self._waiter.run_now(timeout, send, address, tag, data, self._providers)

    async def send_obj(self, address: str, tag: int, obj: object, timeout: Seconds = None) -> None:
        await self.send(address, tag, objects.encode(obj), timeout)

    def isend(self, address: str, tag: int, data: Data) -> Request[None]:
        send = self._engine.sender.send
        return Request(self, self._begin(send, address, tag, data, self._providers))

    async def ping(self, node: str, timeout: Seconds = None) -> float:
        """A round trip between the two daemons, in seconds."""
        trip = await self._waiter.run(timeout, calls.ping, self._session, node, self._providers)
        return RoundTrip(*trip).seconds


class Conduit(_Outlet, face.BaseConduit[Waiter]):
    async def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        await self._waiter.run(timeout, calls.flush, self._engine, address, [self.providers])


class Region(face.BaseRegion[Waiter]):
    async def close(self, timeout: Seconds = None) -> None:
        """Returns once no put or get can reach the region any more."""
        if withdrawal := self._withdraw():
            with contextlib.suppress(errors.Closed, errors.DaemonUnavailable):  # it has ended too
                await self._waiter.result(withdrawal, timeout)

    aclose = close  # async only

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close() if face.ends_well(error) else self._withdraw()

    def __enter__(self) -> Self:  # async only
        return self

    def __exit__(self, *_: object) -> None:  # async only
        """Withdraws the key without waiting for those who use it."""
        self._withdraw()


class Group(face.BaseGroup[Waiter]):
    """Every member makes the same calls in the same order. One that times out can be repeated."""

    async def barrier(self, timeout: Seconds = None) -> None:
        await self._waiter.run(timeout, self._team.barrier)

    async def broadcast(
        self, data: "Data | None" = None, root: int = 0, timeout: Seconds = None
    ) -> bytes:
        return await self._waiter.run(timeout, self._team.broadcast, data, root)

    async def allgather(self, data: Data, timeout: Seconds = None) -> list[bytes]:
        return await self._waiter.run(timeout, self._team.allgather, data)


class Client(_Outlet, face.BaseClient[Waiter]):
    async def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        """Returns when earlier messages and puts are on their nodes."""
        await self._waiter.run(timeout, calls.flush, self._engine, address, None)

    async def recv(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> Message:
        """Takes the oldest message that matches."""
        await self._waiter.checkpoint()  # async only
        polled = self._waiter.poll(tag, source, timeout)
        message: Message = polled or await self._waiter.receive(polled, tag, source, timeout)
        return message

    async def recv_into(
        self,
        buffer: Writable,
        tag: int | None = None,
        source: str | None = None,
        timeout: Seconds = None,
    ) -> Envelope:
        view = arguments.writable(buffer)
        await self._waiter.checkpoint()  # async only
        polled = self._waiter.poll(tag, source, timeout, view)
        received = polled or await self._waiter.receive(polled, tag, source, timeout, view)
        return received if isinstance(received, Envelope) else Envelope(*received)

    def irecv(
        self, tag: int | None = None, source: str | None = None, into: Writable | None = None
    ) -> Request[Any]:
        """Its result is a Message, or with `into` an Envelope."""
        return Request(self, self._begin(self._engine.receive, tag, source, into))

    def messages(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> AsyncIterator[Message]:
        """Receives again and again. The time-out is for each message."""
        self._engine.receiver.key(tag, source)  # wrong arguments raise now
        arguments.seconds(timeout)
        return Repeating(partial(self.recv, tag, source, timeout))

    async def probe(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = 0
    ) -> Envelope | None:
        """The next match, which stays in the mailbox; None if there is none in time."""
        with contextlib.suppress(errors.Timeout):
            found: Envelope = await self._waiter.run(timeout, self._engine.probe, tag, source)
            return found
        return None

    async def purge(
        self, name: str, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> int:
        """Drops mail that waits on this node, and returns how many messages."""
        return await self._waiter.run(timeout, calls.purge, self._session, name, tag, source)

    def conduit(
        self,
        provider: str | None = None,
        include: calls.Names = None,
        exclude: calls.Names = None,
        transport: str | None = None,
    ) -> Conduit:
        chosen = calls.choose_providers(self._session, provider, include, exclude, transport)
        return Conduit(self, chosen)

    async def trace(
        self, node: str, provider: str | None = None, timeout: Seconds = None
    ) -> RoundTrip:
        """As `ping`, with the path that it took."""
        chosen = self.conduit(provider).providers
        return RoundTrip(*await self._waiter.run(timeout, calls.ping, self._session, node, chosen))

    async def nodes(self, timeout: Seconds = None) -> list[NodeInfo]:
        rows = await self._waiter.run(timeout, self._session.ask, Command.NODES)
        return [NodeInfo(*row) for row in rows]

    async def providers(self, timeout: Seconds = None) -> list[ProviderInfo]:
        await self._waiter.run(timeout, self._session.ask, Command.ECHO, False)
        return list(self._session.providers)

    async def status(self, node: str | None = None, timeout: Seconds = None) -> dict[str, Any]:
        return await self._waiter.run(timeout, calls.status, self._session, node)

    async def watch(self, target: str, timeout: Seconds = None) -> None:
        """Watches an address, a node or "*". Its first event is the present state."""
        await self._waiter.run(timeout, self._engine.events.watch, target)

    async def unwatch(self, target: str, timeout: Seconds = None) -> None:
        await self._waiter.run(timeout, self._engine.events.unwatch, target)

    def events(self, timeout: Seconds = None) -> AsyncIterator[Event]:
        """The time-out is for each event."""
        arguments.seconds(timeout)
        return Repeating(lambda: self._waiter.run(timeout, self._engine.events.next))

    def ievent(self) -> Request[Event]:
        return Request(self, self._begin(self._engine.events.next))

    @opens  # async only
    async def expose(self, size: int, access: str = "rw", timeout: Seconds = None) -> Region:
        exposed = await self._waiter.run(timeout, self._engine.regions.expose, size, access)
        return Region(self, exposed)

    async def put(
        self,
        key: bytes,
        data: Readable,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
        timeout: Seconds = None,
    ) -> None:
        """Returns when the data is visible in the region."""
        await self._waiter.run(timeout, self._engine.transfers.put, key, data, offset, notify, note)

    def iput(
        self,
        key: bytes,
        data: Readable,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
    ) -> Request[None]:
        put = self._engine.transfers.put
        return Request(self, self._begin(put, key, data, offset, notify, note))

    async def get(
        self,
        key: bytes,
        offset: int = 0,
        size: int | None = None,
        into: Writable | None = None,
        timeout: Seconds = None,
    ) -> Any:
        """Returns bytes, or `into`. With no size it fills `into`, or reads to the region's end."""
        return await self._waiter.run(timeout, self._engine.transfers.get, key, offset, size, into)

    def iget(
        self, key: bytes, offset: int = 0, size: int | None = None, into: Writable | None = None
    ) -> Request[Any]:
        return Request(self, self._begin(self._engine.transfers.get, key, offset, size, into))

    async def fetch_add(self, key: bytes, offset: int, value: int, timeout: Seconds = None) -> int:
        return await self._waiter.run(timeout, self._engine.transfers.atomic, key, offset, value)

    async def compare_swap(
        self, key: bytes, offset: int, expected: int, value: int, timeout: Seconds = None
    ) -> int:
        atomic = self._engine.transfers.atomic
        return await self._waiter.run(timeout, atomic, key, offset, expected, value)

    async def group(self, name: str, size: int, timeout: Seconds = None) -> Group:
        """Returns when `size` clients have asked for the same name."""
        return Group(self, await self._waiter.run(timeout, self._engine.groups.join, name, size))

    async def world(self, timeout: Seconds = None) -> Group:
        """The group of the copies that `rml-cli run` started."""
        return Group(self, await self._waiter.run(timeout, self._engine.groups.world))

    async def close(self, timeout: Seconds = limits.CLOSE_TIMEOUT) -> None:
        """Flushes and detaches. Raises if mail is unconfirmed."""
        seconds = arguments.seconds(timeout)
        if closing := self._waiter.within(calls.begin_closing, self._engine):
            flush, first = closing
            try:
                with self._last_flush(seconds):
                    await self._waiter.result(flush, seconds)
            finally:
                if first or flush.finished:  # a second, hastier close must not end the first
                    with self._parting() as farewell:
                        await self._waiter.result(farewell, min(seconds, limits.FAREWELL))

    aclose = close  # async only

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close() if face.ends_well(error) else self.abort()
