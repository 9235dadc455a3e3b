"""The async client, for trio and asyncio alike. Tasks of one event loop may share one.

The calls are those of the blocking client, which has their descriptions.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from functools import partial
from typing import Any, Generic, NoReturn, Self, TypeVar

from rml import errors
from rml.client.core import arguments
from rml.client.core.arguments import Data, Readable, Writable
from rml.client.core.attachment import Attachment
from rml.client.core.operation import Operation
from rml.client.core.results import Envelope, Event, NodeInfo, ProviderInfo, RoundTrip
from rml.client.engine import Core
from rml.client.faces import calls, face, task_wait
from rml.formats import objects
from rml.ipc._native import Message

T = TypeVar("T")
Opened = TypeVar("Opened", "Client", "Region")
Seconds = float | None


class Opening(Coroutine[Any, Any, Opened]):
    """Gives a client or a region by `await`, or by `async with`, which also closes it."""

    def __init__(self, opening: Coroutine[Any, Any, Opened]) -> None:
        self._opening: Coroutine[Any, Any, Opened] = opening

    def __await__(self) -> Generator[Any, None, Opened]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any, **_: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    def __enter__(self) -> NoReturn:
        raise TypeError("this is an async client's: write `async with`")

    def __exit__(self, *_: object) -> None:
        """Python looks for this before it calls `__enter__`."""

    async def __aenter__(self) -> Opened:
        self._opened: Opened = await self._opening
        return self._opened

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._opened.__aexit__(kind, error, trace)


class _Repeating(Generic[T]):
    """An async iterator that outlives a time-out or a cancellation, as a generator would not."""

    def __init__(self, get: Callable[[], Awaitable[T]]) -> None:
        self._get = get

    def __iter__(self) -> NoReturn:
        raise TypeError("this is an async client's: write `async for`")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await self._get()

    async def aclose(self) -> None:
        """For `contextlib.aclosing`. Between two items it holds nothing."""


async def connect(
    loop: task_wait.Loop,
    name: str | None,
    socket: "str | os.PathLike[str] | None",
    keep: bool,
    timeout: Seconds,
) -> "Client":
    seconds = arguments.seconds(timeout)
    attachment = Attachment(name, socket, keep)
    try:
        await task_wait.attach(loop, attachment, seconds)
        return Client(Core(attachment), loop)
    except BaseException:
        attachment.abandon()
        raise


class Client(face.Face):
    def __init__(self, core: Core, loop: task_wait.Loop) -> None:
        super().__init__(core)
        self._pump = task_wait.Pump(core, loop)
        self._checkpoint = loop.checkpoint

    def _within(self, action: Callable[..., T], *given: Any) -> T:
        return self._pump.within(action, *given)

    async def _run(self, timeout: Seconds, start: Callable[..., Operation[T]], *given: Any) -> T:
        await self._checkpoint()
        return await self._run_now(timeout, start, *given)

    async def _run_now(
        self, timeout: Seconds, start: Callable[..., Operation[T]], *given: Any
    ) -> T:
        seconds = arguments.seconds(timeout)
        try:
            operation = self._core.begin(start, given)
            try:
                if operation.finished or await self._pump.wait(operation, seconds):
                    return operation.collect()
            except BaseException as error:
                operation.abandon(error)
                raise
            return face.expire(operation, seconds)
        except errors.Error as error:
            failure = error
        finally:
            self._pump.keep_going()
        raise face.unattached(failure)

    async def _await(self, operation: Operation[T], timeout: Seconds) -> T:
        seconds = arguments.seconds(timeout)
        await self._checkpoint()
        if not await self._pump.wait(operation, seconds):
            raise face.timed_out(operation, seconds)
        return self._within(operation.collect)

    # Messages.

    async def send(self, address: str, tag: int, data: Data, timeout: Seconds = None) -> None:
        await self._checkpoint()
        if not self._port.send(self._routes, address, tag, data, timeout):
            await self._run_now(timeout, self._core.sender.send, address, tag, data)

    async def send_obj(self, address: str, tag: int, obj: object, timeout: Seconds = None) -> None:
        await self.send(address, tag, objects.encode(obj), timeout)

    def isend(self, address: str, tag: int, data: Data) -> "Request[None]":
        return Request(self, self._begin(self._core.sender.send, address, tag, data))

    async def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        await self._run(timeout, calls.flush, self._core, address)

    async def _quick(self, tag: object, source: object, timeout: Seconds, *into: memoryview) -> Any:
        await self._checkpoint()
        seconds = arguments.seconds(timeout)
        message = self._port.recv(tag, source, 0, *into)
        if message is None and (spin := self._pump.spin(seconds)):
            message = self._port.recv(tag, source, spin, *into)
            self._pump.spun(message is not None)
        return message

    async def recv(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> Message:
        message: Message | None = await self._quick(tag, source, timeout)
        return message or await self._run_now(timeout, self._core.receiver.receive, tag, source)

    async def recv_into(
        self,
        buffer: Writable,
        tag: int | None = None,
        source: str | None = None,
        timeout: Seconds = None,
    ) -> Envelope:
        view, receive = arguments.writable(buffer), self._core.receiver.receive
        if received := await self._quick(tag, source, timeout, view):
            return Envelope(*received)
        envelope: Envelope = await self._run_now(timeout, receive, tag, source, view)
        return envelope

    def irecv(
        self, tag: int | None = None, source: str | None = None, into: Writable | None = None
    ) -> "Request[Any]":
        return Request(self, self._begin(self._core.receiver.receive, tag, source, into))

    def messages(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> AsyncIterator[Message]:
        face.check_match(self, tag, source, timeout)
        return _Repeating(partial(self.recv, tag, source, timeout))

    async def probe(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = 0
    ) -> Envelope | None:
        try:
            envelope: Envelope = await self._run(timeout, self._core.receiver.probe, tag, source)
        except errors.Timeout:
            return None
        return envelope

    async def purge(
        self, name: str, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> int:
        return await self._run(timeout, calls.purge, self._core, name, tag, source)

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

    async def ping(self, node: str, timeout: Seconds = None) -> float:
        return (await self.trace(node, None, timeout)).seconds

    async def trace(
        self, node: str, provider: str | None = None, timeout: Seconds = None
    ) -> RoundTrip:
        chosen = self.conduit(provider).providers
        return await self._run(timeout, calls.trace, self._core, node, chosen)

    async def nodes(self, timeout: Seconds = None) -> list[NodeInfo]:
        return await self._run(timeout, calls.nodes, self._core)

    async def providers(self, timeout: Seconds = None) -> list[ProviderInfo]:
        return await self._run(timeout, calls.providers, self._core)

    async def status(self, node: str | None = None, timeout: Seconds = None) -> dict[str, Any]:
        return await self._run(timeout, calls.status, self._core, node)

    async def watch(self, target: str, timeout: Seconds = None) -> None:
        await self._run(timeout, self._core.events.watch, target)

    async def unwatch(self, target: str, timeout: Seconds = None) -> None:
        await self._run(timeout, self._core.events.unwatch, target)

    def events(self, timeout: Seconds = None) -> AsyncIterator[Event]:
        arguments.seconds(timeout)
        return _Repeating(partial(self._run, timeout, self._core.events.next))

    def ievent(self) -> "Request[Event]":
        return Request(self, self._begin(self._core.events.next))

    # Regions.

    def expose(self, size: int, access: str = "rw", timeout: Seconds = None) -> "Opening[Region]":
        async def opening() -> Region:
            return Region(self, await self._run(timeout, self._core.regions.expose, size, access))

        return Opening(opening())

    async def put(
        self,
        key: bytes,
        data: Readable,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
        timeout: Seconds = None,
    ) -> None:
        await self._run(timeout, self._core.regions.put, key, data, offset, notify, note)

    def iput(
        self,
        key: bytes,
        data: Readable,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
    ) -> "Request[None]":
        return Request(self, self._begin(self._core.regions.put, key, data, offset, notify, note))

    async def get(
        self,
        key: bytes,
        offset: int = 0,
        size: int | None = None,
        into: Writable | None = None,
        timeout: Seconds = None,
    ) -> Any:
        return await self._run(timeout, self._core.regions.get, key, offset, size, into)

    def iget(
        self, key: bytes, offset: int = 0, size: int | None = None, into: Writable | None = None
    ) -> "Request[Any]":
        return Request(self, self._begin(self._core.regions.get, key, offset, size, into))

    async def fetch_add(self, key: bytes, offset: int, value: int, timeout: Seconds = None) -> int:
        return await self._run(timeout, self._core.regions.atomic, key, offset, value)

    async def compare_swap(
        self, key: bytes, offset: int, expected: int, value: int, timeout: Seconds = None
    ) -> int:
        return await self._run(timeout, self._core.regions.atomic, key, offset, expected, value)

    # Groups.

    async def group(self, name: str, size: int, timeout: Seconds = None) -> "Group":
        seat = await self._run(timeout, self._core.groups.join, name, size)
        return Group(self, seat, seat.whole)

    async def world(self, timeout: Seconds = None) -> "Group":
        seat = await self._run(timeout, self._core.groups.world)
        return Group(self, seat, seat.whole)

    # The end.

    async def close(self, timeout: Seconds = face.CLOSE_TIMEOUT) -> None:
        seconds = arguments.seconds(timeout)
        if closing := self._within(calls.begin_closing, self._core):
            flush, first = closing
            try:
                with self._last_flush(seconds):
                    await self._await(flush, seconds)
            finally:
                if first or flush.finished:  # a second, hastier close must not end the first
                    with self._parting() as farewell:
                        await self._await(farewell, min(seconds, face.FAREWELL))

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close() if face.ends_well(error) else self.abort()


class Request(face.BaseRequest[T]):
    _face: Client

    async def wait(self, timeout: Seconds = None) -> T:
        """If the time runs out or the task is cancelled, the request goes on."""
        return await self._face._await(self._operation, timeout)


async def wait_any(requests: Iterable[Request[Any]], timeout: Seconds = None) -> Request[Any]:
    """The first of the requests to be done."""
    listed, seconds = list(requests), arguments.seconds(timeout)
    face.check_requests(listed, Request)
    pumps = list({request._face._pump: None for request in listed})
    await pumps[0].loop.checkpoint()
    await task_wait.wait_for_any(pumps, [request._operation for request in listed], seconds)
    return face.pick_done(listed, seconds)


class Conduit(face.BaseConduit[Client]):
    async def send(self, address: str, tag: int, data: Data, timeout: Seconds = None) -> None:
        client, send = self._client, self._core.sender.send
        await client._checkpoint()
        if not client._port.send(self._routes, address, tag, data, timeout):
            await client._run_now(timeout, send, address, tag, data, self.providers)

    async def send_obj(self, address: str, tag: int, obj: object, timeout: Seconds = None) -> None:
        await self.send(address, tag, objects.encode(obj), timeout)

    def isend(self, address: str, tag: int, data: Data) -> Request[None]:
        send = self._client._begin(self._core.sender.send, address, tag, data, self.providers)
        return Request(self._client, send)

    async def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        await self._client._run(timeout, calls.flush, self._core, address, [self.providers])

    async def ping(self, node: str, timeout: Seconds = None) -> float:
        trip = await self._client._run(timeout, calls.trace, self._core, node, self.providers)
        return trip.seconds


class Region(face.BaseRegion[Client]):
    async def close(self, timeout: Seconds = None) -> None:
        if withdrawal := self._withdraw():
            with face.region_may_end_with_client():
                await self._client._await(withdrawal, timeout)

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close() if face.ends_well(error) else self._withdraw()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Withdraws the key without waiting for those who use it."""
        self._withdraw()


class Group(face.BaseGroup[Client]):
    async def barrier(self, timeout: Seconds = None) -> None:
        await self._client._run(timeout, self._team.barrier)

    async def broadcast(
        self, data: "Data | None" = None, root: int = 0, timeout: Seconds = None
    ) -> bytes:
        result: bytes = await self._client._run(timeout, self._team.broadcast, data, root)
        return result

    async def allgather(self, data: Data, timeout: Seconds = None) -> list[bytes]:
        result: list[bytes] = await self._client._run(timeout, self._team.allgather, data)
        return result
