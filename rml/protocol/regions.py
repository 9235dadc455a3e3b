"""The regions that this node's clients expose.

A peer shows a key once and gets a lease. Only then does it learn the provider's key, so a wrong
key never reaches the fabric. Closing a region revokes its leases before the memory goes.
"""

import logging
import struct
import weakref
from collections.abc import Callable
from itertools import count
from typing import Any

from rml import errors
from rml.fragment import frame
from rml.fragment.frame import Bytes
from rml.fragment.region_key import RegionKey
from rml.protocol.carrier import Registration
from rml.protocol.conversation import Conversation, Respond
from rml.protocol.mover import Mover
from rml.protocol.network import Network

log = logging.getLogger(__name__)

_WORD = struct.Struct("=Q")


class Region:
    def __init__(self, key: RegionKey, view: memoryview, release: Callable[[], None]) -> None:
        self.key = key
        self.view = view
        self.release = release  # lets go of the pages, and keeps the addresses mapped
        self.open = True
        self.registrations: dict[str, Registration] = {}
        self.leases: dict[_Lease, None] = {}
        self.in_doubt = False  # a peer had the provider's key, and never gave it up
        self.closed: Callable[[], object] | None = None

    def part(self, access: str, offset: int, size: int) -> memoryview:
        """For a peer, which has made the same check against the same key."""
        try:
            self.key.check(access, offset, size)
        except (errors.AccessDenied, ValueError) as error:
            raise frame.MalformedFrame(str(error)) from None
        return self.view[offset : offset + size]


class _Lease:
    def __init__(
        self, regions: "Regions", region: Region, conversation: Conversation, number: int
    ) -> None:
        self.region = region
        self.conversation = conversation
        self.number = number
        self.by_rma = False
        self._regions = regions

    def ended(self, error: errors.DeliveryError) -> None:
        self._regions.end_lease(self, self.by_rma)


class Regions:
    def __init__(self, network: Network, mover: Mover) -> None:
        self._network = network
        self._mover = mover
        self._by_key: dict[bytes, Region] = {}
        self._leases: dict[int, _Lease] = {}
        self._numbers = count(1)
        handlers = network.handlers
        handlers.chunks[frame.WRITE] = self._write
        handlers.calls.update(release=self._release)
        handlers.requests.update(
            lease=self._lease, read=self._read, written=self._written, atomic=self._atomic
        )

    def summary(self) -> dict[str, int]:
        sizes = [region.key.size for region in self._by_key.values()]
        return {"count": len(sizes), "bytes": sum(sizes)}

    def expose(self, region: Region) -> bytes:
        try:
            for name, carrier in self._network.carriers.items():
                if region.key.size and self._network.uses_rma(carrier):
                    region.registrations[name] = carrier.register(region.view, region.key.access)
        except errors.Error:
            for registration in region.registrations.values():
                registration.close()
            raise
        key = region.key.encode()
        self._by_key[key] = region
        return key

    def withdraw(self, region: Region, closed: Callable[[], object]) -> None:
        """Calls `closed` once no living peer can touch the region any more."""
        del self._by_key[region.key.encode()]
        region.open, region.closed = False, closed
        for lease in region.leases:
            lease.conversation.call("revoke", lease.number)
        self._finish_closing(region)

    def _finish_closing(self, region: Region) -> None:
        if region.closed is None or region.leases:
            return
        for registration in region.registrations.values():
            if region.in_doubt:
                self._mover.bury(region.view, registration)
            else:
                registration.close()
        if region.in_doubt:
            weakref.finalize(region, region.release)  # transfers of our own may still hold it
        closed, region.closed = region.closed, None
        closed()

    def end_lease(self, lease: _Lease, in_doubt: bool) -> None:
        del self._leases[lease.number], lease.region.leases[lease]
        lease.conversation.parties.pop(lease, None)
        lease.region.in_doubt |= in_doubt
        self._finish_closing(lease.region)

    def _find(self, key: bytes) -> Region:
        if key not in self._by_key:
            raise errors.AccessDenied(
                f"node {self._network.name} has no region with this key: it is wrong or withdrawn"
            )
        return self._by_key[key]

    def _lease(self, conversation: Conversation, respond: Respond, key: bytes, rma: bool) -> None:
        region = self._find(key)
        lease = _Lease(self, region, conversation, next(self._numbers))
        self._leases[lease.number] = lease
        region.leases[lease] = conversation.parties[lease] = None
        network = self._network
        remote = {
            name: (each.key, each.base)
            for name, each in region.registrations.items()
            if rma and network.uses_rma(network.carriers[name], conversation.node)
        }
        lease.by_rma = bool(remote)
        respond([lease.number, remote])

    def _release(self, conversation: Conversation, number: int, in_doubt: bool) -> None:
        lease = self._leases.get(number)
        if lease is None or lease.conversation is not conversation:
            raise frame.MalformedFrame("it releases a lease that it does not hold")
        self.end_lease(lease, in_doubt)

    def _leased(self, conversation: Conversation, number: int) -> Region:
        lease = self._leases.get(number)
        if lease is None or lease.conversation is not conversation or not lease.region.open:
            raise errors.AccessDenied("the region has been closed")
        return lease.region

    def _write(self, conversation: Conversation, number: int, offset: int, body: Bytes) -> None:
        try:
            region = self._leased(conversation, number)
        except errors.AccessDenied:
            return  # the request that follows the data says so
        region.part("w", offset, len(body))[:] = body
        conversation.bulk_bytes["messages"] += len(body)

    def _written(self, conversation: Conversation, respond: Respond, number: int) -> None:
        self._leased(conversation, number)
        respond(None)

    def _read(
        self,
        conversation: Conversation,
        respond: Respond,
        sink: int,
        number: int,
        offset: int,
        size: int,
    ) -> None:
        part = self._leased(conversation, number).part("r", offset, size)
        conversation.bulk_bytes["messages"] += size
        self._mover.fill(conversation, respond, sink, part)

    def _atomic(
        self, conversation: Conversation, respond: Respond, key: bytes, offset: int, *operands: Any
    ) -> None:
        """Atomic because every node's request runs here, in the owner's one thread."""
        word = self._find(key).part("rw", offset, _WORD.size).cast("Q")
        expected, value = operands
        old = word[0]
        if expected is None:
            word[0] = (old + value) % 2**64
        elif old == expected:
            word[0] = value
        respond(old)
