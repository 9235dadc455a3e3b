"""A client's own endpoint, for its channels. It sets no variable of libfabric's, which it may share
with MPI."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rml import limits
from rml.errors import Error
from rml.providers import sockets
from rml.providers.memory import Buffer, Registrar
from rml.providers.offers import REQUIRED, Unusable
from rml.providers.opening import card_may_be_full, idle_readiness, open_on_first_free
from rml.providers.pyfabric import library
from rml.providers.pyfabric.info import Capability, Info, get_info, parse_sockaddr
from rml.providers.pyfabric.library import FabricError
from rml.providers.pyfabric.objects import (
    Access,
    AddressVector,
    CompletionQueue,
    Domain,
    Fabric,
    RawEndpoint,
)
from rml.providers.pyfabric.port import Port
from rml.providers.quirks import library_names, quirks_of

T = TypeVar("T")

_HINTS = replace(REQUIRED, capabilities=Capability.TAGGED, ordered=True)


class TaggedEndpoint:
    def __init__(
        self, name: str, domain: str, host: str | None, first_port: int, last_port: int
    ) -> None:
        self.name = name
        self._place = domain, host
        info = self._offer(0)
        self.quirks = quirks_of(info.provider)
        self.longest_sleep = self.quirks.longest_sleep
        self.port = Port(0, limits.CHANNEL_BUFFERS)
        self._handles: dict[bytes, int] = {}
        self._directory = sockets.Directory()
        self._users: Counter[bytes] = Counter()
        self._unused: OrderedDict[bytes, None] = OrderedDict()
        with ExitStack() as undo:
            self._fabric = undo.enter_context(Fabric(info))
            opened = Domain(self._fabric, info)
            self._vector, self._registrar = AddressVector(opened), Registrar(opened)
            ports = range(first_port, last_port + 1)
            endpoint, queue = open_on_first_free(host, ports, partial(self._open, opened))
            self._registrar.use_endpoint(endpoint)
            self.port.attach(endpoint, queue)
            self.address = endpoint.address()
            self.wait_fd = queue.wait_fd() if self.quirks.waitable else None
            self.ready_when_idle = idle_readiness(self.port, queue, self.wait_fd)
            undo.pop_all()
        self.lends = self.quirks.pushes and not self._registrar.registers_local

    def _offer(self, port: int) -> Info:
        domain, host = self._place
        for provider in library_names(self.name):
            for offer in get_info(replace(_HINTS, provider=provider), host, port if host else None):
                here = offer.host == host and (host is not None or offer.domain == domain)
                if offer.provider == provider and here:
                    return offer
        raise Unusable(
            f"this process's libfabric, {library.version()} at {library.path()}, has no "
            f"{self.name} with tagged messages on {host or domain}, where its daemon's has one"
        )

    def _open(self, domain: Domain, port: int) -> tuple[RawEndpoint, CompletionQueue]:
        with ExitStack() as undo:
            size = limits.CHANNEL_BUFFERS
            queue = undo.enter_context(CompletionQueue(domain, size, waitable=self.quirks.waitable))
            with card_may_be_full(self.quirks):
                endpoint = undo.enter_context(RawEndpoint(domain, self._offer(port)))
                endpoint.bind(self._vector, queue)
                endpoint.enable()
            undo.pop_all()
        return endpoint, queue

    def buffer(self, size: int, receives: bool) -> Buffer:
        access = Access.RECEIVE if receives else Access.SEND
        return Buffer(self._registrar, size, access, shared=self.quirks.hardware)

    def insert(self, address: bytes) -> int:
        if address not in self._handles:
            self._handles[address] = self._vector.insert(address)
        self._unused.pop(address, None)
        self._users[address] += 1
        return self._handles[address]

    def let_go(self, address: bytes) -> None:
        """An address is kept for a good while, as frames may still be on their way to it."""
        self._users[address] -= 1
        if self._users[address] <= 0:
            del self._users[address]
            self._unused[address] = None
        if len(self._unused) > limits.CHANNELS:
            with suppress(FabricError):  # it then stays with the provider
                self._vector.remove(self._handles.pop(self._unused.popitem(last=False)[0]))

    def has_delivered(self, address: bytes) -> bool:
        """Whether the sends that have completed are on that peer's node."""
        return self.quirks.hardware or bool(self._on_sockets(sockets.all_acknowledged, address))

    def prepare_for_bulk(self, address: bytes, one_way: bool) -> int | None:
        """Gives the size of the pieces for that peer, unless its sockets cannot be reached."""
        paced = self._on_sockets(partial(sockets.prepare_for_bulk, one_way=one_way), address)
        if paced is None:
            return None
        return limits.CHANNEL_PACED_PIECE if paced else limits.CHANNEL_PIECE

    def find_socket(self, address: bytes, port: int) -> sockets.Found | None:
        """The one to that peer, which has dialled it from `port`; or with zero, which we have."""
        return self._on_sockets(partial(self._directory.find, port=port), address)

    def _on_sockets(self, action: Callable[..., T], address: bytes) -> T | None:
        """None if they cannot be reached, as for want of descriptors. Nothing depends on them."""
        if self.quirks.hardware or self.wait_fd is None:
            return None
        own, peer = parse_sockaddr(self.address), parse_sockaddr(address)
        with suppress(OSError):
            if own and peer:
                return action(self.wait_fd, own, peer)
        return None

    def hang_up(self, receives: Iterable[int]) -> None:
        """So that the provider can be brought to rest."""
        if self.quirks.hang_up_before_close and self.wait_fd is not None:
            with suppress(OSError):
                sockets.hang_up(self.wait_fd)
        for operation in receives:
            with suppress(FabricError):  # the provider may have used it up already
                self.port.cancel(operation)

    def close(self) -> None:
        self.port.detach()
        with suppress(FabricError):  # rxm holds on to its domain if a large send was cut off
            self._fabric.close()


def outcome(function: Callable[..., T], *arguments: object) -> tuple[T | None, Exception | None]:
    """For a client's `shielded`, which would take a failure for an interrupt."""
    try:
        return function(*arguments), None
    except (Error, OSError) as error:
        return None, error
