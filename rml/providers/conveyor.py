"""The part of an endpoint that runs for every frame. No call blocks.

The daemon's loop is: `poll`, `dispatch`, retry refused sends, and sleep on `wait_fd` only if
`arm` allows it. Delivery is best effort and in no order; the link layer above makes it reliable.
"""

import logging
from collections import Counter

from rml import limits
from rml.fragment.codec import Sink
from rml.providers.destinations import Destination, Destinations
from rml.providers.memory import Registrar, Registration
from rml.providers.operations import Operations
from rml.providers.pyfabric.library import FabricError
from rml.providers.pyfabric.objects import AddressVector
from rml.providers.pyfabric.port import OVERRUN, Port, count_ready
from rml.providers.quirks import Quirks
from rml.providers.receive import Nudger, ReceivePool
from rml.providers.request import FabricRequest
from rml.providers.transfers import Done, Transfers
from rml.providers.transmit import TransmitPool

log = logging.getLogger(__name__)


class Conveyor:
    def __init__(self, provider: str, operations: int) -> None:
        self.wait_fd: int | None = None
        self._ready_when_idle = 0
        self._broken = self._attached = False
        self._counters = Counter({"errors": 0, "reopens": 0})

        self._port = Port(limits.SMALL_BUFFERS, operations)
        self._operations = Operations(self._port, provider, self._counters)
        self._calls = self._port.calls
        self.poll_hook = self._port.hook

    def _equip(
        self, vector: AddressVector, registrar: Registrar, request: FabricRequest, quirks: Quirks
    ) -> None:
        self._destinations = Destinations(vector)
        self._registrar = registrar
        shared = self._operations, self._registrar
        self.transmitter = TransmitPool(*shared, request.transmit_slots)
        self._transfers = Transfers(*shared)
        count, size = request.receive_buffers, request.receive_buffer_size
        self._receive = ReceivePool(*shared, count, size, quirks)
        self._nudger = Nudger(*shared, self._receive) if quirks.wakes_one_sender else None

    # Frames

    def send_small(self, dest: Destination, frame: bytes) -> bool:
        """False means not now: poll, and try again."""
        return self.transmitter.send_small(dest, frame)

    def send(self, slot: int, dest: Destination, frame: bytes) -> bool:
        """Likewise, for a large frame that is ready."""
        draft = self.transmitter.draft(slot, dest)
        if draft is not None:
            draft.put(frame)
        return draft is not None and self.transmitter.send_draft(slot, dest, None, 0)

    def void_tails(self, dest: Destination) -> None:
        """Their memory may change from now on, so their frames must not count."""
        self.transmitter.void_tails(dest)

    def slot_ready(self, slot: int) -> bool:
        return self.transmitter.slot_ready(slot)

    def slot_idle(self, slot: int) -> bool:
        return not self.transmitter.in_flight[slot]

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
        if self.transmitter.sending or self._transfers:
            return True
        small: int = self._port.raw.small_in_flight
        return small > 0 and small > self._destinations.abandoned_small_sends()

    def poll(self) -> bool:
        """Makes progress. True if there is something to dispatch."""
        return self._calls.poll()

    def deliver_to(self, sink: Sink) -> None:
        self._receive.sink = sink

    def dispatch(self) -> None:
        """Hands frames to the sink, and ends operations."""
        calls, taken = self._calls, 0
        try:
            while calls.read(taken):  # callbacks can add to them
                taken += 1
                self._complete(calls.operation, calls.start, calls.length, calls.status)
        except BaseException:
            self._port.drop(taken)
            raise
        calls.clear()
        if self._receive.untidy:
            self._settle()

    def arm(self) -> bool:
        """Whether to sleep. An edge comes only for new events, so none may be left pending."""
        self._nudge()
        if self._calls.poll():
            return False
        if self.wait_fd is None:
            return True
        return self._calls.may_sleep() and count_ready(self.wait_fd) <= self._ready_when_idle

    def _complete(self, operation: int, start: int, length: int, status: int) -> None:
        if self._receive.completed(operation, start, length, status):
            return
        if self.transmitter.completed(operation, status):
            return
        if self._transfers.completed(operation, status):
            return
        if handler := self._operations.handlers.get(operation):
            handler(start, length, status)
        elif status and 0 <= operation < limits.SMALL_BUFFERS:
            self._operations.failed("a send", status, self._destinations.by_handle(start))
        elif status:
            log.debug("%s", self._operations.failed("fi_cq_read", status))
            self._broken |= status == OVERRUN  # completions were lost

    def _settle(self) -> None:
        if not self._attached:
            return
        try:
            self._receive.settle()
        except (FabricError, OSError) as error:
            self._counters["errors"] += 1
            log.warning("cannot post a receive buffer: %s", error)
            self._broken |= not self._receive.posted

    def _nudge(self) -> None:
        if self._nudger is not None:
            self._nudger.run(self._destinations)
