"""The regions that this node's clients expose.

A peer shows a key once and gets a lease. Only then does it learn the provider's key, so a wrong
key never reaches the fabric. Closing a region revokes its leases before the memory goes.

Only the owner can stop a write that is on its way, and withdrawing a key does not stop one that
has begun. So each peer writes through a *gate* of its own: a second mapping of the region, with
its own keys. Shutting a gate makes its addresses lead nowhere, and disturbs no other peer.
"""

import logging
import struct
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Literal, NamedTuple, Protocol

from rml import errors, limits
from rml.formats.records import Bytes
from rml.formats.region_key import RegionKey
from rml.fragment import frame
from rml.protocol.chores import Chores
from rml.protocol.links.calls import Call, Keys
from rml.protocol.links.carrier import Carrier, Registration
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.shapes import Natural

log = logging.getLogger(__name__)

_WORD = struct.Struct("=Q")

Registrations = dict[str, Registration]  # by card


class Window(Protocol):
    """A second mapping of a region."""

    view: memoryview
    severed: list[range]

    def sever(self, start: int, size: int) -> None:
        """The pages around these bytes become a copy, which the region does not share."""

    def blank(self) -> None:
        """No address leads to the region any more."""


class _Gate(NamedTuple):
    window: Window
    registrations: Registrations


class Region:
    def __init__(
        self, key: RegionKey, view: memoryview, map_again: Callable[[memoryview], Window]
    ) -> None:
        self.key = key
        self.view = view
        self.map_again = map_again
        self.open = True
        self.registrations: Registrations = {}  # for reading, which all peers share
        self.spare_gates: list[_Gate] = []
        self.leases: dict[_Lease, None] = {}
        self.in_doubt = False  # a peer's read may still be going on
        self.closed: Callable[[], object] | None = None
        self._window: Window | None = None

    def window(self) -> Window:
        """For its own client's puts from it and gets into it."""
        if self._window is None or self._window.severed:
            self._window = self.map_again(self.view)
        return self._window

    def part(self, access: str, offset: int, size: int) -> memoryview:
        """For a peer, which has made the same check against the same key."""
        try:
            self.key.check(access, offset, size)
        except (errors.AccessDenied, ValueError) as error:
            raise frame.MalformedFrame(str(error)) from None
        return self.view[offset : offset + size]


@dataclass(eq=False)
class _Lease:
    region: Region
    conversation: Conversation
    number: int
    reads_by_rma: bool = False
    gate: _Gate | None = None


class Regions:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._by_key: dict[bytes, Region] = {}
        self._leases: dict[int, _Lease] = {}
        self._lost: dict[str, dict[_Lease, None]] = {}  # by node: those with gates still to shut
        self._gates = self._gate_space = 0
        self._numbers = count(1)
        self._chores = Chores(network.timers)

    def summary(self) -> dict[str, int]:
        sizes = [region.key.size for region in self._by_key.values()]
        return {"count": len(sizes), "bytes": sum(sizes)}

    def expose(self, region: Region) -> bytes:
        if "r" in region.key.access:
            region.registrations = self._register(region.view, "r")
        elif gate := self._new_gate(region):
            region.spare_gates.append(gate)
        key = region.key.encode()
        self._by_key[key] = region
        return key

    def withdraw(self, region: Region, closed: Callable[[], object]) -> None:
        """Calls `closed` once no living peer can touch the region any more."""
        del self._by_key[region.key.encode()]
        region.open = False
        self._chores.add(partial(self._revoke, closed), [region])

    def _revoke(self, closed: Callable[[], object], region: Region) -> None:
        region.closed = closed
        for lease in region.leases:
            lease.conversation.call(Call.REVOKE, lease.number)
        self._finish_closing(region)

    def _finish_closing(self, region: Region) -> None:
        if region.closed is None or region.leases:
            return
        while region.spare_gates:
            _close(region.spare_gates.pop().registrations)
        _close(region.registrations)
        closed, region.closed = region.closed, None

        def finish() -> None:
            region.registrations.clear()  # this keeps the memory mapped until now
            closed()

        self._network.rma.cut_off(region.registrations if region.in_doubt else (), finish)

    def _carriers(self, memory: memoryview) -> list[Carrier]:
        """Those by which peers may reach it."""
        network = self._network
        return [
            each
            for each in network.contacts.carriers.values()
            if len(memory) and network.uses_rma(each)
        ]

    def _keys(self, lease: _Lease, registrations: Registrations) -> Keys:
        """Only for the providers on which that peer's frames need no seal."""
        network, node = self._network, lease.conversation.node
        return {
            name: (each.key, each.base)
            for name, each in registrations.items()
            if network.uses_rma(network.contacts.carriers[name], node)
        }

    def _register(self, memory: memoryview, access: str) -> Registrations:
        registrations: Registrations = {}
        try:
            for carrier in self._carriers(memory):
                registrations[self._network.contacts.cards[carrier]] = carrier.register(
                    memory, access
                )
        except errors.Error:
            _close(registrations)
            raise
        return registrations

    def _new_gate(self, region: Region) -> _Gate | None:
        size = len(region.view)
        if not self._carriers(region.view):
            return None
        if self._gates >= limits.GATES or self._gate_space + size > limits.GATE_SPACE:
            log.warning("puts come in frames instead of by RMA: too many peers write to regions")
            return None
        window = region.map_again(region.view)
        self._count_gate(1, size)
        weakref.finalize(window, self._count_gate, -1, -size)
        return _Gate(window, self._register(window.view, "w"))

    def _count_gate(self, gates: int, size: int) -> None:
        self._gates += gates
        self._gate_space += size

    def _open_gate(self, lease: _Lease) -> Registrations:
        region, network = lease.region, self._network
        node = lease.conversation.node
        if not any(network.uses_rma(each, node) for each in network.contacts.carriers.values()):
            return {}  # its puts come sealed, and losing it need not break others' connections
        try:
            lease.gate = region.spare_gates.pop() if region.spare_gates else self._new_gate(region)
        except errors.Error as error:
            log.warning("puts come in frames instead of by RMA: %s", error)
        return lease.gate.registrations if lease.gate else {}

    def fence(self, conversation: Conversation, respond: Respond, number: Natural) -> None:
        """None of the lease's writes so far lands after this. It gets new keys."""
        lease = self._held(conversation, number, "fences")
        if gate := lease.gate:
            gate.window.blank()
            lease.gate = None
            _close(gate.registrations)
            self._network.rma.keep_mapped(gate.window)
        respond(self._keys(lease, self._open_gate(lease) if gate and lease.region.open else {}))

    def _lose(self, lease: _Lease, error: errors.DeliveryError) -> None:
        """Its peer may not know yet, and would take a write to a blank gate for a success. So
        the connections are broken instead, unless the peer shows before then that it knows."""
        if lease.gate is None:
            self._chores.add(partial(self._end_lease, in_doubt=lease.reads_by_rma), [lease])
            return
        node = lease.conversation.node
        self._lost.setdefault(node, {})[lease] = None
        self._chores.add(partial(self._cut_off, lease), [lease.gate])

    def _cut_off(self, lease: _Lease, gate: _Gate) -> None:
        _close(gate.registrations)
        if lease.gate is gate:
            shut_out = partial(self._chores.add, partial(self._shut_out, lease), [gate])
            self._network.rma.cut_off(gate.registrations, shut_out)

    def _shut_out(self, lease: _Lease, gate: _Gate) -> None:
        node = lease.conversation.node
        if lease in self._lost.get(node, ()):
            gate.window.blank()
            lease.gate = None
            del self._lost[node][lease]
            if not self._lost[node]:
                del self._lost[node]
            self._end_lease(lease, in_doubt=False)

    def _end_former_writes(self, conversation: Conversation) -> None:
        """Nothing that the peer began in an earlier conversation lands after this."""
        for lease in list(self._lost.get(conversation.node, ())):
            assert lease.gate is not None
            self._shut_out(lease, lease.gate)

    def settle(self, conversation: Conversation, respond: Respond) -> None:
        self._end_former_writes(conversation)
        respond(None)

    def _end_lease(self, lease: _Lease, in_doubt: bool) -> None:
        del self._leases[lease.number], lease.region.leases[lease]
        lease.conversation.parties.pop(lease, None)
        if lease.gate:  # it keeps its page tables, which the next lease need not fill again
            lease.region.spare_gates.append(lease.gate)
        lease.region.in_doubt |= in_doubt
        self._finish_closing(lease.region)

    def _find(self, key: bytes) -> Region:
        if key not in self._by_key:
            raise errors.AccessDenied(
                f"node {self._network.name} has no region with this key: it is wrong or withdrawn"
            )
        return self._by_key[key]

    def lease(
        self, conversation: Conversation, respond: Respond, key: bytes, rma: Literal["r", "w", ""]
    ) -> None:
        self._end_former_writes(conversation)
        region = self._find(key)
        region.key.check(rma, 0, 0)
        lease = _Lease(region, conversation, next(self._numbers))
        self._leases[lease.number] = lease
        region.leases[lease] = None
        conversation.parties[lease] = partial(self._lose, lease)
        readable = self._keys(lease, region.registrations) if rma == "r" else {}
        lease.reads_by_rma = bool(readable)
        respond(
            [lease.number, self._keys(lease, self._open_gate(lease)) if rma == "w" else readable]
        )

    def _held(self, conversation: Conversation, number: int, verb: str) -> _Lease:
        lease = self._leases.get(number)
        if lease is None or lease.conversation is not conversation:
            raise frame.MalformedFrame(f"it {verb} a lease that it does not hold")
        return lease

    def release(self, conversation: Conversation, number: Natural, in_doubt: bool) -> None:
        self._end_lease(self._held(conversation, number, "releases"), in_doubt)

    def _leased(self, conversation: Conversation, number: int) -> Region:
        lease = self._leases.get(number)
        if lease is None or lease.conversation is not conversation or not lease.region.open:
            raise errors.AccessDenied("the region has been closed")
        return lease.region

    def write(self, conversation: Conversation, number: int, offset: int, body: Bytes) -> None:
        try:
            region = self._leased(conversation, number)
        except errors.AccessDenied:
            return  # the request that follows the data says so
        region.part("w", offset, len(body))[:] = body
        conversation.traffic.message_bytes += len(body)

    def written(self, conversation: Conversation, respond: Respond, number: Natural) -> None:
        self._leased(conversation, number)
        respond(None)

    def read(
        self,
        conversation: Conversation,
        respond: Respond,
        number: Natural,
        offset: Natural,
        size: Natural,
    ) -> None:
        respond(self._leased(conversation, number).part("r", offset, size))
        conversation.traffic.message_bytes += size

    def atomic(
        self,
        conversation: Conversation,
        respond: Respond,
        key: bytes,
        offset: Natural,
        expected: Natural | None,
        value: Natural,
    ) -> None:
        """Atomic because every node's request runs here, in the owner's one thread."""
        self._end_former_writes(conversation)
        word = self._find(key).part("rw", offset, _WORD.size).cast("Q")
        old = word[0]
        if expected is None:
            word[0] = (old + value) % 2**64
        elif old == expected:
            word[0] = value
        respond(old)


def _close(registrations: Registrations) -> None:
    for registration in registrations.values():
        registration.close()
