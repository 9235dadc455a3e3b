"""A client's calls, and those of its conduits and regions."""

# mypy: warn-return-any=False

import contextlib
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any, Self

from rml import errors, limits
from rml.address import check_tag, pattern
from rml.client.core import arguments
from rml.client.core.hints import Data, Inspect, Readable, Seconds, Writable
from rml.client.core.results import Envelope, Event, NodeInfo, ProviderInfo, RoundTrip
from rml.client.faces import face, queries
from rml.client.faces.awaitables import Repeating, opens  # async only
from rml.client.faces.awaiting.calls import Answer, Call
from rml.client.faces.awaiting.channel import Channel
from rml.client.faces.awaiting.group import Group, enter
from rml.client.faces.awaiting.requests import Request
from rml.client.faces.awaiting.topics import Subscription
from rml.client.faces.channel import connect
from rml.client.faces.deadline import Deadline
from rml.client.mail import services
from rml.formats import objects
from rml.formats.notes import Command
from rml.ipc._native import Message


class _Outlet(face.BaseOutlet):
    async def send(  # type: ignore[override]  # async only
        self, address: str, tag: int, data: Data, timeout: Seconds = None
    ) -> None:
        """Returns once daemons hold every byte that has not been received."""
        await self._send(address, tag, data, timeout)

    async def send_obj(self, address: str, tag: int, obj: object, timeout: Seconds = None) -> None:
        await self.send(address, tag, objects.encode(obj), timeout)

    def isend(
        self, address: str, tag: int, data: Data, *, inspect: Inspect | None = None
    ) -> Request[None]:
        """`inspect` sees the bytes that will travel, piece by piece. If it raises, none do."""
        return self._isend[Request, self, self._outlet, address, tag, data, inspect]

    async def ping(self, node: str, timeout: Seconds = None) -> float:
        """A round trip between the two daemons, in seconds."""
        trip = await self._run[timeout, queries.ping, self._session, node, self._providers]
        return RoundTrip(*trip).seconds


class Conduit(_Outlet, face.BaseConduit):
    async def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        await self._run[timeout, queries.flush, self._engine, address, [self.providers]]


class Region(face.BaseRegion):
    async def close(self, timeout: Seconds = None) -> None:
        """Returns once no put or get can reach the region any more."""
        if withdrawal := self._withdraw():
            with contextlib.suppress(errors.Closed, errors.DaemonUnavailable):  # it has ended too
                await self._waiter.result[withdrawal, timeout]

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


class Client(_Outlet, face.BaseClient):
    async def flush(self, address: str | None = None, timeout: Seconds = None) -> None:
        """Returns when earlier messages and puts are on their nodes."""
        await self._run[timeout, queries.flush, self._engine, address, None]

    async def recv(
        self,
        tag: int | None = None,
        source: str | None = None,
        timeout: Seconds = None,
        *,
        copy: bool = True,
    ) -> Message:
        """Takes the oldest message that matches. Without `copy` its data is a read-only view."""
        return await self._receive[tag, source, None, copy, timeout]

    async def recv_into(
        self,
        buffer: Writable,
        tag: int | None = None,
        source: str | None = None,
        timeout: Seconds = None,
    ) -> Envelope:
        if buffer is None:
            arguments.span(buffer)  # which says what is wrong
        return await self._receive[tag, source, buffer, True, timeout]

    def irecv(
        self,
        tag: int | None = None,
        source: str | None = None,
        into: Writable | None = None,
        *,
        confirm: bool = False,
    ) -> Request[Any]:
        """Its result is a Message, or with `into` an Envelope.

        With `confirm`, only `wait` takes the message out of the mailbox."""
        return self._irecv[Request, self, tag, source, into, confirm]

    def messages(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> AsyncIterator[Message]:
        """Receives again and again. The time-out is for each message."""
        if tag is not None:  # wrong arguments raise now
            check_tag(tag)
        pattern(source, self.node)
        arguments.seconds(timeout)
        return Repeating(partial(self.recv, tag, source, timeout))

    async def probe(
        self, tag: int | None = None, source: str | None = None, timeout: Seconds = 0
    ) -> Envelope | None:
        """The next match, which stays in the mailbox; None if there is none in time."""
        with contextlib.suppress(errors.Timeout):
            found: Envelope = await self._run[timeout, self._engine.probe, tag, source]
            return found
        return None

    async def purge(
        self, name: str, tag: int | None = None, source: str | None = None, timeout: Seconds = None
    ) -> int:
        """Drops mail that waits on this node, and returns how many messages."""
        return await self._run[timeout, queries.purge, self._session, name, tag, source]

    async def peek(self, name: str, timeout: Seconds = None) -> list[dict[str, Any]]:
        """The oldest messages and calls that wait in a mailbox of any node. They stay there."""
        return await self._run[timeout, queries.peek, self._session, name]

    async def call(self, address: str, obj: object = None, timeout: Seconds = None) -> Any:
        """Returns the answer. The call is served at most once."""
        return objects.decode((await self._call[address, objects.encode(obj), timeout]).data)

    def icall(self, address: str, obj: object = None) -> Request[Any]:
        return self._hold[Answer, self, self._engine.caller.call, address, objects.encode(obj)]

    def calls(self, timeout: Seconds = None) -> AsyncIterator[Call]:
        """The calls that others make to this client. The time-out is for each."""
        arguments.seconds(timeout)
        return Repeating(lambda: self._take_call[Call, self, timeout])

    async def offer(self, service: str, info: object = None, timeout: Seconds = None) -> None:
        """Lists this client under a name. Returns when `find` would see that on every node."""
        await self._run[timeout, services.offer, self._session, service, objects.encode(info)]

    async def withdraw(self, service: str, timeout: Seconds = None) -> None:
        await self._run[timeout, services.withdraw, self._session, service]

    async def find(
        self, service: str, at_least: int = 0, timeout: Seconds = None
    ) -> dict[str, Any]:
        """The info of each who offers it, by address, once there are `at_least`."""
        return _decoded(await self._run[timeout, services.find, self._session, service, at_least])

    async def services(self, timeout: Seconds = None) -> dict[str, dict[str, Any]]:
        """What `find` would give for each."""
        listed = await self._run[timeout, self._session.ask, Command.SERVICES]
        return {service: _decoded(listed[service]) for service in sorted(listed)}

    async def publish(
        self, topic: str, data: Data, retain: bool = False, timeout: Seconds = None
    ) -> None:
        """To every subscriber, and with `retain` to later ones. Returns once the daemon has it."""
        await self._publish[topic, data, retain, timeout]

    async def publish_obj(
        self, topic: str, obj: object, retain: bool = False, timeout: Seconds = None
    ) -> None:
        await self._publish[topic, objects.encode(obj), retain, timeout]

    @opens  # async only
    async def subscribe(
        self, topic: str, keep: int = 1000, timeout: Seconds = None
    ) -> Subscription:
        """Whatever is published after it has returned reaches it. `topic` may end in `*`."""
        subscribe = self._engine.subscriptions.subscribe
        made = await self._waiter.make[Subscription, self, timeout, subscribe, topic, keep]
        made._end_if_dropped()
        return made

    def conduit(
        self,
        provider: str | None = None,
        include: queries.Names = None,
        exclude: queries.Names = None,
        transport: str | None = None,
    ) -> Conduit:
        chosen = queries.choose_providers(self._session, provider, include, exclude, transport)
        return Conduit(self, chosen)

    @opens  # async only
    async def channel(
        self, peer: str, timeout: Seconds = None, *, single_copy: bool = True
    ) -> Channel:
        """Returns when `peer` has opened one to this client."""
        return (await self.channels([peer], timeout, single_copy=single_copy))[0]

    async def channels(
        self, peers: Iterable[str], timeout: Seconds = None, *, single_copy: bool = True
    ) -> list[Channel]:
        """Opens one to each, all at once, so that no order of peers can make a deadlock."""
        if isinstance(peers, str):
            raise TypeError("channels takes a list of addresses, and channel one")
        deadline = Deadline(timeout)
        unopened = channels = [Channel(self, peer) for peer in peers]
        try:
            while unopened:
                for each in unopened:
                    each._begin(single_copy)
                for each in unopened:
                    await self._waiter.result[each._end.introduction, deadline.left()]
                    connect(self, each._end)
                for each in unopened:
                    await self._waiter.result[each._end.opening, deadline.left()]
                unopened = [each for each in unopened if each._end.deserted]
            for each in channels:
                each._opened()
        except BaseException:
            for each in channels:
                each.abort()
            raise
        return channels

    async def trace(
        self, node: str, provider: str | None = None, timeout: Seconds = None
    ) -> RoundTrip:
        """As `ping`, with the path that it took."""
        chosen = self.conduit(provider).providers
        return RoundTrip(*await self._run[timeout, queries.ping, self._session, node, chosen])

    async def nodes(self, timeout: Seconds = None) -> list[NodeInfo]:
        rows = await self._run[timeout, self._session.ask, Command.NODES]
        return [NodeInfo(*row) for row in rows]

    async def providers(self, timeout: Seconds = None) -> list[ProviderInfo]:
        await self._run[timeout, self._session.ask, Command.ECHO, False]
        return list(self._session.providers)

    async def status(self, node: str | None = None, timeout: Seconds = None) -> dict[str, Any]:
        return await self._run[timeout, queries.status, self._session, node]

    async def waits(self, node: str | None = None, timeout: Seconds = None) -> list[dict[str, Any]]:
        """What the clients of a node have been waiting for, as `rml-cli waits --json` prints it."""
        return await self._run[timeout, queries.waits, self._session, node]

    async def watch(
        self, target: str | None = None, timeout: Seconds = None, *, service: str | None = None
    ) -> None:
        """Watches an address, a node, "*" or a service. The first events are the present state."""
        await self._run[timeout, self._engine.events.watch, target, service]

    async def unwatch(
        self, target: str | None = None, timeout: Seconds = None, *, service: str | None = None
    ) -> None:
        await self._run[timeout, self._engine.events.unwatch, target, service]

    def events(self, timeout: Seconds = None) -> AsyncIterator[Event]:
        """The time-out is for each event."""
        arguments.seconds(timeout)
        return Repeating(lambda: self._run[timeout, self._engine.events.next])

    def ievent(self) -> Request[Event]:
        return self._hold[Request, self, self._engine.events.next]

    @opens  # async only
    async def expose(self, size: int, access: str = "rw", timeout: Seconds = None) -> Region:
        expose = self._engine.regions.expose
        return await self._waiter.make[Region, self, timeout, expose, size, access]

    async def put(
        self,
        key: bytes,
        data: Data,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
        timeout: Seconds = None,
    ) -> None:
        """Returns when the data is visible in the region."""
        await self._run[timeout, self._engine.transfers.put, key, data, offset, notify, note]

    def iput(
        self,
        key: bytes,
        data: Data,
        offset: int = 0,
        notify: int | None = None,
        note: Readable = b"",
    ) -> Request[None]:
        put = self._engine.transfers.put
        return self._hold[Request, self, put, key, data, offset, notify, note]

    async def get(
        self,
        key: bytes,
        offset: int = 0,
        size: int | None = None,
        into: Writable | None = None,
        timeout: Seconds = None,
    ) -> Any:
        """Returns bytes, or `into`. With no size it fills `into`, or reads to the region's end."""
        return await self._run[timeout, self._engine.transfers.get, key, offset, size, into]

    def iget(
        self, key: bytes, offset: int = 0, size: int | None = None, into: Writable | None = None
    ) -> Request[Any]:
        return self._hold[Request, self, self._engine.transfers.get, key, offset, size, into]

    async def fetch_add(self, key: bytes, offset: int, value: int, timeout: Seconds = None) -> int:
        return await self._run[timeout, self._engine.transfers.atomic, key, offset, value]

    async def compare_swap(
        self, key: bytes, offset: int, expected: int, value: int, timeout: Seconds = None
    ) -> int:
        atomic = self._engine.transfers.atomic
        return await self._run[timeout, atomic, key, offset, expected, value]

    async def group(
        self,
        name: str,
        size: int,
        timeout: Seconds = None,
        *,
        rank: int | None = None,
        direct: bool = False,
    ) -> Group:
        """Returns when `size` clients have asked for the same name."""
        return await enter(self, timeout, self._engine.groups.join, name, size, rank, direct)

    async def join(self, name: str, timeout: Seconds = None) -> Group:
        """Waits to be taken in by the next `regroup` of a group of that name."""
        return await enter(self, timeout, self._engine.groups.join_late, name)

    async def world(self, timeout: Seconds = None, *, direct: bool = False) -> Group:
        """The group of the copies that `rml-cli run` started, or of `rml.mpi.connect`'s ranks."""
        return await enter(self, timeout, self._engine.groups.world, direct)

    async def close(self, timeout: Seconds = limits.CLOSE_TIMEOUT) -> None:
        """Flushes and detaches. Raises if mail is unconfirmed."""
        await self._waiter.close[timeout,]

    aclose = close  # async only

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self.close() if face.ends_well(error) else self.abort()


def _decoded(offers: dict[str, bytes]) -> dict[str, Any]:
    return {address: objects.decode(offers[address]) for address in sorted(offers)}
