"""One provider's endpoint: opening it, keeping it fit, and closing it. Single-threaded."""

import errno
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from rml import limits
from rml.address import format_host_port, provider_name
from rml.errors import Closed, DeliveryError
from rml.providers.conveyor import Conveyor
from rml.providers.destinations import Destination
from rml.providers.memory import Buffer, Registrar
from rml.providers.offers import Site, Unusable
from rml.providers.opening import (
    hang_up,
    idle_readiness,
    open_for_frames,
    open_on_first_free,
    quieten,
)
from rml.providers.pyfabric.info import MemoryMode, parse_sockaddr
from rml.providers.pyfabric.library import FabricError
from rml.providers.pyfabric.objects import Access, AddressVector, Domain, Fabric
from rml.providers.quirks import registrations_cached
from rml.providers.request import FabricRequest
from rml.providers.transfers import Done

log = logging.getLogger(__name__)


class Endpoint(Conveyor):
    def __init__(self, site: Site, request: FabricRequest) -> None:
        info = site.offer()
        if info is None:
            raise Unusable(f"it is not available on {site.host}")
        self.name = provider_name(info.provider)
        self.domain = info.domain
        self.transport = site.quirks.transport
        self.pins = site.quirks.hardware  # its transfers hold on to pages, not to addresses
        self.pushes = site.quirks.pushes and MemoryMode.LOCAL not in info.memory_mode
        self.scope = site.scope(info)
        self.longest_sleep = site.quirks.longest_sleep
        self.max_transfer = min(info.max_message, limits.GIB)
        self.receive_space = request.receive_buffers * (
            request.receive_buffer_size - limits.MAX_FRAME - site.quirks.padding
        )
        self._site = site
        self._after_reopening: list[Callable[[], None]] = []
        self._ports = range(request.ports[0], request.ports[1] + 1) if request.ports else range(1)
        self._fixed_length = not info.uses_names
        super().__init__(self.name, _operations_needed(request))
        self._fabric = Fabric(info)
        try:
            self._build(Domain(self._fabric, info), request)
            self._open(self._ports)
        except BaseException:
            self._port.detach()
            self._fabric.close()
            raise
        self.trusted = request.trusts(self.name)
        self.rma = info.has_rma and self._may_use_rma()

    def _may_use_rma(self) -> bool:
        quirks = self._site.quirks
        if quirks.rma_crawls or not (self._registrar.secret_keys or self.trusted):
            return False
        if quirks.cache_keeps_keys and registrations_cached():
            log.warning(
                "%s carries no RMA: libfabric's cache of registrations is on, and would keep "
                "a closed region's key alive",
                self.name,
            )
            return False
        return True

    def _build(self, domain: Domain, request: FabricRequest) -> None:
        """The parts that outlive a reopening."""
        self._domain = domain
        self._vector = AddressVector(domain)
        self._equip(self._vector, Registrar(domain), request, self._site.quirks)
        self._small: Buffer | None = None

    def _open(self, ports: Iterable[int]) -> None:
        endpoint, self._queue = open_on_first_free(
            self._site.host, ports, partial(open_for_frames, self._site, self._domain, self._vector)
        )
        self._registrar.use_endpoint(endpoint)
        if self._small is None:
            size = limits.SMALL_BUFFERS * limits.SMALL_FRAME
            self._small = Buffer(self._registrar, size, Access.SEND)
        self._port.attach(endpoint, self._queue)
        self._port.divide(self._small.pointer, self._small.descriptor())
        self._attached = True

        self.address = endpoint.address()
        self._bound = bound = parse_sockaddr(self.address) if self._site.host else None
        self.where = format_host_port(*bound) if bound else self._vector.format(self.address)
        self.wait_fd = self._queue.wait_fd() if self._site.quirks.waitable else None
        self._ready_when_idle = idle_readiness(self._port, self._queue, self.wait_fd)
        self._receive.settle()
        self._broken = False

    def for_clients(self) -> tuple[str, str, str | None, int, int]:
        """Where a client opens an endpoint of its own: as the arguments of a `TaggedEndpoint`."""
        if self._site.quirks.daemon_only:
            raise DeliveryError(
                f"a channel cannot use {self.name}, which never opens in a client: "
                f"{self._site.quirks.only_when_named}; use mail, or another provider"
            )
        return self.name, self.domain, self._site.host, self._ports[0], self._ports[-1]

    # Peers

    def destination(self, address: bytes) -> Destination:
        return self._destinations.get(address, len(self.address) if self._fixed_length else None)

    def forget(self, address: bytes) -> None:
        """Gives a peer up. Its Destination refuses from now on; ask for a new one if it returns."""
        self._destinations.forget(address)

    # Upkeep

    def maintain(self, now: float) -> bool:
        """Housekeeping, every 5 to 1,000 ms. True if the endpoint needs `reopen`."""
        if self._queue.closed:
            return not self._domain.closed
        if self._receive.untidy and not self._port.stashed[0]:
            self._settle()
        self._nudge()
        try:
            self._destinations.sweep()
        except FabricError as error:
            self._counters["errors"] += 1
            log.warning("a lost peer's address stays in use: %s", error)
        stuck = any(
            [
                self._receive.maintain(now),
                self.transmitter.maintain(now),
                self._transfers.only_abandoned(),
                self._destinations.abandoned_small_sends() > limits.SMALL_BUFFERS // 2,
                self._site.quirks.never_reconnects and self._destinations.any_keeps_failing(now),
                self._broken,
            ]
        )
        return stuck and not self._site.quirks.aborts

    # Lifetime

    def when_reopened(self, action: Callable[[], None]) -> None:
        """Calls `action` once all that is in flight now, ours or a peer's, has been cut off."""
        self._after_reopening.append(action)

    def reopen(self) -> None:
        """Frees whatever is stuck, at the price of all that is in flight.

        If this raises, the endpoint refuses all work and `maintain` asks for another try.
        """
        if self._domain.closed:
            raise Closed(f"the {self.name} endpoint is closed")
        if self._site.quirks.aborts:
            log.info("the %s endpoint stays open after all, or its peers would abort", self.name)
            return
        self._counters["reopens"] += 1
        interrupted = self._shut()
        actions, self._after_reopening = self._after_reopening, []
        try:
            if self._site.quirks.vector_serves_once:
                self._renew_vector()
            self._open([self._bound[1] if self._bound else 0, *self._ports])
        except BaseException:
            self._shut()
            raise
        finally:
            for done in interrupted:
                done(f"the {self.name} endpoint was reopened")
            for action in actions:
                action()

    def _renew_vector(self) -> None:
        with ExitStack() as closing:
            fresh = closing.enter_context(AddressVector(self._domain))
            self._destinations.move_to(fresh)
            closing.pop_all()
        used, self._vector = self._vector, fresh
        used.close()

    def _shut(self) -> list[Done]:
        if self._site.quirks.quiet_before_close and not self._queue.closed:
            if self._site.quirks.hang_up_before_close and self._bound:
                hang_up(self._bound, set(map(parse_sockaddr, self._destinations.addresses())))
            self._receive.cancel()
            quieten(self._port)
        self._attached = False
        self._port.detach()
        self._queue.close()
        self.wait_fd = None
        interrupted = self._transfers.take_all()
        for part in self._receive, self.transmitter, self._destinations, self._nudger:
            if part is not None:
                part.reset()
        return interrupted

    def close(self) -> None:
        """Transfers still in flight are dropped, and their callbacks are not called."""
        self._shut()
        try:
            self._fabric.close()
        except FabricError as error:
            if error.code != errno.EBUSY:
                raise
            log.debug("%s", error)  # rxm holds on to its domain if a large send was cut off

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self) -> dict[str, Any]:
        return {
            "provider": self.name,
            "domain": self.domain,
            "address": self.where,
            "transport": self.transport,
            "rma": self.rma,
            "counters": {
                **self._counters,
                "destinations": len(self._destinations),
                "address_insertions": self._destinations.insertions,
                "receive_buffers_posted": self._receive.posts,
                "receive_buffers_stuck": self._receive.stuck,
                "transmit_buffers_set_aside": self.transmitter.set_aside,
                "transfers_in_flight": len(self._transfers),
            },
        }


def _operations_needed(request: FabricRequest) -> int:
    receives = request.receive_buffers + limits.SPARE_RECEIVE_BUFFERS + 1
    # Every slot's buffers can be set aside at once, just as the limit is reached.
    sends = 2 * request.transmit_slots * limits.BUFFERS_PER_SLOT + limits.SET_ASIDE_BUFFERS + 1
    return receives + sends + limits.TRANSFERS_IN_FLIGHT
