"""One provider's endpoint, as the daemon uses it. Single-threaded; no call blocks.

The daemon's loop is: `poll`, `dispatch`, retry refused sends, and sleep on `wait_fd` only if
`arm` allows it. Delivery is best effort and in no order; the link layer above makes it reliable.
"""

import errno
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from rml import limits
from rml.address import format_host_port, provider_name
from rml.errors import Closed
from rml.providers.destinations import Destination, Destinations
from rml.providers.memory import Buffer, Registrar, Registration
from rml.providers.offers import Site, Unusable
from rml.providers.opening import hang_up, open_on_first_free, quieten
from rml.providers.operations import Operations
from rml.providers.pyfabric.info import parse_sockaddr
from rml.providers.pyfabric.library import AGAIN, FabricError
from rml.providers.pyfabric.objects import Access, AddressVector, Domain, Fabric
from rml.providers.pyfabric.port import ENTRY, FIRST_ENTRY, OVERRUN, Port, count_ready
from rml.providers.receive import Nudger, ReceivePool
from rml.providers.request import FabricRequest
from rml.providers.transfers import Done, Transfers
from rml.providers.transmit import BUFFERS_PER_SLOT, TransmitPool

log = logging.getLogger(__name__)

_read_entry = ENTRY.unpack_from
_ENTRY_SIZE = ENTRY.size


class Endpoint:
    def __init__(self, site: Site, request: FabricRequest) -> None:
        info = site.offer()
        if info is None:
            raise Unusable(f"it is not available on {site.host}")
        self.name = provider_name(info.provider)
        self.domain = info.domain
        self.transport = site.quirks.transport
        self.pins = site.quirks.hardware  # its transfers hold on to pages, not to addresses
        self.scope = site.scope(info)
        self.longest_sleep = site.quirks.longest_sleep
        self.max_transfer = min(info.max_message, limits.GIB)
        self.receive_space = request.receive_buffers * (
            request.receive_buffer_size - limits.MAX_FRAME
        )
        self._site = site
        self._after_reopening: list[Callable[[], None]] = []
        self._ports = range(request.ports[0], request.ports[1] + 1) if request.ports else range(1)
        self._fixed_length = not info.uses_names
        self._counters = Counter({"errors": 0, "reopens": 0})

        self._port = Port(limits.SMALL_BUFFERS, _operations_needed(request))
        self._operations = Operations(self._port, self.name, self._counters)
        self._send_small = self._port.send_small
        self._stash, self._stashed = self._port.stash, self._port.stashed
        self.poll_hook = self._port.hook

        self._fabric = Fabric(info)
        try:
            self._build(Domain(self._fabric, info), request)
            self._open(self._ports)
        except BaseException:
            self._port.detach()
            self._fabric.close()
            raise
        self.trusted = request.trusts(self.name)
        self.rma = info.has_rma and (self._registrar.secret_keys or self.trusted)

    def _build(self, domain: Domain, request: FabricRequest) -> None:
        """The parts that outlive a reopening."""
        self._domain = domain
        self._vector = AddressVector(domain)
        self._destinations = Destinations(self._vector)
        self._registrar = Registrar(domain)
        shared = self._operations, self._registrar
        self._transmit = TransmitPool(*shared, request.transmit_slots)
        self._transfers = Transfers(*shared)
        self._receive = ReceivePool(
            *shared, self._deliver, request.receive_buffers, request.receive_buffer_size
        )
        self._nudger = (
            Nudger(*shared, self._deliver) if self._site.quirks.wakes_one_sender else None
        )
        self._small: Buffer | None = None

    def _open(self, ports: Iterable[int]) -> None:
        endpoint, self._queue = open_on_first_free(self._site, self._domain, self._vector, ports)
        self._registrar.use_endpoint(endpoint)
        if self._small is None:
            size = limits.SMALL_BUFFERS * limits.SMALL_FRAME
            self._small = Buffer(self._registrar, size, Access.SEND)
        self._port.attach(endpoint, self._queue, self._small.pointer, self._small.descriptor)

        self.address = endpoint.address()
        self._bound = bound = parse_sockaddr(self.address) if self._site.host else None
        self.where = format_host_port(*bound) if bound else self._vector.format(self.address)
        self.wait_fd = self._queue.wait_fd() if self._site.quirks.waitable else None
        self._ready_when_idle = self._measure_idle_readiness()
        self._receive.settle()
        self._broken = False

    def _measure_idle_readiness(self) -> int:
        """Some providers never clear their CQ's signal: set it now, and see whether it stays."""
        if self.wait_fd is None:
            return 0
        self._queue.signal()
        for _ in range(3):  # each of the provider's layers may need a turn
            self._port.poll()
            self._queue.try_wait()
        return min(count_ready(self.wait_fd), 1)

    # Peers

    def destination(self, address: bytes) -> Destination:
        return self._destinations.get(address, len(self.address) if self._fixed_length else None)

    def forget(self, address: bytes) -> None:
        """Gives a peer up. Its Destination refuses from now on; ask for a new one if it returns."""
        self._destinations.forget(address)

    # Frames

    def send_small(self, dest: Destination, frame: bytes) -> bool:
        """False means not now: poll, and try again."""
        result = self._send_small(dest.peer, frame, len(frame))
        if not result:
            return True
        if len(frame) > limits.SMALL_FRAME:
            raise ValueError(f"a small frame holds at most {limits.SMALL_FRAME} bytes")
        if result != AGAIN:
            self._operations.failed("fi_send", result, dest)
        return False

    def send(self, slot: int, dest: Destination, parts: Sequence[bytes | memoryview]) -> bool:
        """Copies the parts into one frame. False means not now: poll, dispatch, and try again."""
        return self._transmit.send(slot, dest, parts)

    def slot_ready(self, slot: int) -> bool:
        return self._transmit.in_flight[slot] < BUFFERS_PER_SLOT

    def slot_idle(self, slot: int) -> bool:
        return not self._transmit.in_flight[slot]

    # RMA

    def register(self, view: memoryview, access: str) -> Registration:
        return self._registrar.register(view, access)

    def read(
        self, dest: Destination, local: memoryview, key: int, remote_address: int, done: Done
    ) -> bool:
        """False means not now. Otherwise `dispatch` or `reopen` calls `done`, exactly once."""
        return self._transfers.start(False, dest, local, key, remote_address, done)

    def write(
        self, dest: Destination, local: memoryview, key: int, remote_address: int, done: Done
    ) -> bool:
        """Like `read`. It is done when the data is visible at the target."""
        return self._transfers.start(True, dest, local, key, remote_address, done)

    # Progress

    @property
    def busy(self) -> bool:
        """Whether sends or transfers are in flight, not counting sends that were given up."""
        return bool(
            self._transfers
            or any(self._transmit.in_flight)
            or self._port.small_in_flight > self._destinations.abandoned_small_sends()
        )

    def poll(self) -> bool:
        """Makes progress. True if there is something to dispatch."""
        return self._port.poll() != 0

    def dispatch(self, receive: Callable[[memoryview], object]) -> None:
        """Hands frames to `receive`, each valid only during the call, and ends operations."""
        stashed, pool = self._stashed, self._receive
        taken = 0
        try:
            while taken < stashed[0]:  # callbacks can add to it
                operation, start, length, status = _read_entry(
                    self._stash, FIRST_ENTRY + taken * _ENTRY_SIZE
                )
                taken += 1
                buffer = pool.filling
                if (
                    buffer is not None
                    and operation == buffer.operation
                    and start == buffer.end
                    and not status
                    and start < (end := start + length) <= pool.last_start
                ):  # the usual case, in line: the next frame of the same buffer, with room to spare
                    buffer.end = end
                    buffer.covered += length
                    receive(buffer.view[start:end])
                else:
                    self._receiver = receive
                    self._complete(operation, start, length, status)
        except BaseException:
            self._port.drop(taken)
            raise
        stashed[0] = 0
        if pool.filling is None:
            self._settle()

    def arm(self) -> bool:
        """Whether to sleep. An edge comes only for new events, so none may be left pending."""
        self._nudge()
        if self._port.poll():
            return False
        if self.wait_fd is None:
            return True
        return self._queue.try_wait() and count_ready(self.wait_fd) <= self._ready_when_idle

    def maintain(self, now: float) -> bool:
        """Housekeeping, every 5 to 1,000 ms. True if the endpoint needs `reopen`."""
        if self._queue.closed:
            return not self._domain.closed
        if self._receive.filling is None and not self._stashed[0]:
            self._settle()
        self._nudge()
        try:
            self._destinations.sweep()
        except FabricError as error:
            self._counters["errors"] += 1
            log.warning("a lost peer's address stays in use: %s", error)
        return any(
            [
                self._receive.maintain(now),
                self._transmit.maintain(now),
                self._transfers.only_abandoned(),
                self._destinations.abandoned_small_sends() > limits.SMALL_BUFFERS // 2,
                self._site.quirks.never_reconnects and self._destinations.any_keeps_failing(now),
                self._broken,
            ]
        )

    def _complete(self, operation: int, start: int, length: int, status: int) -> None:
        if handler := self._operations.handlers.get(operation):
            handler(start, length, status)
        elif status and 0 <= operation < limits.SMALL_BUFFERS:
            self._operations.failed("a send", status, self._destinations.by_handle(start))
        elif status:
            log.debug("%s", self._operations.failed("fi_cq_read", status))
            self._broken |= status == OVERRUN  # completions were lost

    def _settle(self) -> None:
        if self._queue.closed:
            return
        try:
            self._receive.settle()
        except (FabricError, OSError) as error:
            self._counters["errors"] += 1
            log.warning("cannot post a receive buffer: %s", error)
            self._broken |= not self._receive.posted

    def _nudge(self) -> None:
        if self._nudger:
            self._nudger.run(self._receive.posts, len(self._destinations))

    def _deliver(self, frame: memoryview) -> None:
        self._receiver(frame)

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
        self._counters["reopens"] += 1
        interrupted = self._shut()
        actions, self._after_reopening = self._after_reopening, []
        try:
            self._open([self._bound[1] if self._bound else 0, *self._ports])
        except BaseException:
            self._shut()
            raise
        finally:
            for done in interrupted:
                done(f"the {self.name} endpoint was reopened")
            for action in actions:
                action()

    def _shut(self) -> list[Done]:
        if self._site.quirks.quiet_before_close and not self._queue.closed:
            if self._site.quirks.hang_up_before_close and self._bound:
                hang_up(self._bound, set(map(parse_sockaddr, self._destinations.addresses())))
            self._receive.cancel()
            quieten(self._port)
        self._port.detach()
        self._queue.close()
        self.wait_fd = None
        interrupted = self._transfers.take_all()
        for part in self._receive, self._transmit, self._destinations, self._nudger:
            if part is not None:
                part.reset()
        return interrupted

    def close(self) -> None:
        """Transfers still in flight are dropped, and their callbacks are not called."""
        self._shut()
        for registration in list(self._registrar.live):
            registration.close()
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
                "transmit_buffers_set_aside": self._transmit.set_aside,
                "transfers_in_flight": len(self._transfers),
            },
        }


def _operations_needed(request: FabricRequest) -> int:
    receives = request.receive_buffers + limits.SPARE_RECEIVE_BUFFERS + 1
    # Every slot's buffers can be set aside at once, just as the limit is reached.
    sends = 2 * request.transmit_slots * BUFFERS_PER_SLOT + limits.SET_ASIDE_BUFFERS + 1
    return receives + sends + limits.TRANSFERS_IN_FLIGHT
