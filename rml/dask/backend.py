"""Addresses, and how two ends meet.

Dask insists on HOST:PORT, so `rml://NODE:PORT` stands for the mailbox `NODE/dask:PORT`. A caller
knocks there from a new client, and is told the address of a new client that will serve it.
"""

import asyncio
import contextlib
import errno
import inspect
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from distributed.comm import core, registry
from distributed.comm.addressing import parse_host_port, unparse_host_port

import rml
import rml.asyncio
from rml.dask.comm import Comm

log = logging.getLogger("distributed.comm.rml")

PREFIX = "rml://"
KNOCK = 0
DEFAULT_PORT = 8786  # Dask's own, for a scheduler
FREE_PORTS = range(1 << 16, 1 << 31)  # so many that a stale address never meets a new listener


def _address(node: str, port: int) -> str:
    return PREFIX + unparse_host_port(node, port)


def _address_of_client(address: str) -> str:
    """Like a socket's ephemeral port, this names one end but cannot be dialled."""
    return _address(address.partition("/")[0], 0)


def _mailbox(port: int) -> str:
    return f"dask:{port}"


@contextlib.asynccontextmanager
async def _new_client() -> AsyncIterator[rml.asyncio.Client]:
    """A client that outlives the block, unless the block fails."""
    client = await rml.asyncio.connect()
    try:
        yield client
    except BaseException:
        client.abort()
        raise


async def _follow(client: rml.asyncio.Client, address: str) -> None:
    """Watch `address`, so that a receive from it ends when it goes."""
    await client.watch(address)
    while (event := await client.ievent().wait()).target != address:
        pass
    if event.kind != "up":
        raise ConnectionRefusedError(errno.ECONNREFUSED, f"nobody is attached to {address}")


class Connector(core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **options: Any) -> Comm:
        """Raises an OSError for whatever may mend, since Dask then tries again."""
        _check_security(options)
        node, port = parse_host_port(address, DEFAULT_PORT)
        listener = f"{node.lower()}/{_mailbox(port)}"
        async with _new_client() as client:
            await _follow(client, listener)
            await client.send(listener, KNOCK, b"")
            peer = (await client.recv(KNOCK, listener)).data.decode()
            await client.unwatch(listener)
            await _follow(client, peer)
        local = _address_of_client(client.address)
        return Comm(client, peer, local, _address(node.lower(), port), deserialize)


class Listener(core.BaseListener):
    prefix = PREFIX

    def __init__(
        self,
        port: int,
        handle_comm: Callable[[Comm], Any],
        deserialize: bool,
        allow_offload: bool = True,
        handshake_overrides: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        _check_security(options)
        self._port, self._handle_comm = port, handle_comm
        self._deserialize, self._allow_offload = deserialize, allow_offload
        self._handshake_overrides = handshake_overrides
        self._client: rml.asyncio.Client | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._port = self._port or secrets.choice(FREE_PORTS)
        try:
            self._client = await rml.asyncio.connect(_mailbox(self._port), keep=False)
        except rml.NameInUse as error:
            text = f"rml port {self._port} is in use on this node: choose another"
            raise OSError(errno.EADDRINUSE, text) from error
        self._spawn(self._listen(self._client))

    def stop(self) -> None:
        if self._client is not None:
            self._client.abort()

    @property
    def listen_address(self) -> str:
        if self._client is None:
            raise ValueError("the listener has not started")
        return _address(self._client.node, self._port)

    @property
    def contact_address(self) -> str:
        return self.listen_address

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop itself keeps only weak references
        task.add_done_callback(self._tasks.discard)

    async def _listen(self, door: rml.asyncio.Client) -> None:
        try:
            while True:
                self._spawn(self._serve(door, (await door.recv(KNOCK)).source))
        except rml.Closed:
            pass
        except rml.DaemonUnavailable as error:
            log.error("%s takes no more connections: %s", self.listen_address, error)

    async def _serve(self, door: rml.asyncio.Client, caller: str) -> None:
        try:
            comm = await self._accept(door, caller)
            await self.on_connection(comm, self._handshake_overrides)
        except rml.DaemonUnavailable as error:
            log.warning("%s cannot accept %s: %s", self.listen_address, caller, error)
        except (OSError, rml.Closed) as error:
            log.info("the connection from %s ended before its handshake: %s", caller, error)
        else:
            if inspect.isawaitable(handling := self._handle_comm(comm)):
                await handling

    async def _accept(self, door: rml.asyncio.Client, caller: str) -> Comm:
        async with _new_client() as client:
            await _follow(client, caller)
            await door.send(caller, KNOCK, client.address.encode())
        ends = self.listen_address, _address_of_client(caller)
        comm = Comm(client, caller, *ends, self._deserialize)
        comm.allow_offload = self._allow_offload
        return comm


def _check_security(options: dict[str, Any]) -> None:
    if options.get("require_encryption"):
        raise RuntimeError(
            "Dask's settings require TLS, which rml:// does not speak: "
            "use tls://, or turn require-encryption off: rmld seals what it sends to other hosts"
        )


class Backend(registry.Backend):
    def get_connector(self) -> Connector:
        return Connector()

    def get_listener(
        self, loc: str, handle_comm: Callable[[Comm], Any], deserialize: bool, **options: Any
    ) -> Listener:
        # Dask fills in an IP address as the host, but a listener is always on its daemon's node.
        return Listener(parse_host_port(loc, 0)[1], handle_comm, deserialize, **options)

    def get_address_host(self, loc: str) -> str:
        return self.get_address_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        node, port = parse_host_port(loc, DEFAULT_PORT)
        return node.lower(), port

    def resolve_address(self, loc: str) -> str:
        return unparse_host_port(*self.get_address_host_port(loc))

    def get_local_address_for(self, loc: str) -> str:
        return ""  # a free port on this node
