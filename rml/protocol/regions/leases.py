"""Our leases on one node's regions. The transfers that use them take turns, in steps."""

from collections import deque
from functools import partial
from typing import Any

from rml import errors, limits
from rml.protocol.chores import Chores
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.regions.accesses import Transfer
from rml.protocol.regions.order import Order
from rml.protocol.regions.steps import Lease, Step
from rml.protocol.timers import Alarm

SLOW_STEP = 1 / 100  # of the peer time-out


class Leases:
    """Our leases and transfers within one conversation. It is in `table` while there are any."""

    def __init__(
        self,
        network: Network,
        order: Order,
        conversation: Conversation,
        table: "dict[Conversation, Leases]",
    ) -> None:
        self._network = network
        self._order = order
        self._conversation = conversation
        self._table = table
        self._leases: dict[tuple[bytes, bool], Lease] = {}
        self._by_number: dict[int, Lease] = {}
        self._turns: deque[tuple[Transfer, Lease]] = deque()
        self._bytes = self._steps = 0
        self._window = limits.TRANSFER_PIECE
        self._pumping = False
        self._chores = Chores(network.timers)
        self._idle = Alarm(network.timers, self._release_idle)
        conversation.parties[self] = self._ended
        table[conversation] = self

    def add(self, transfer: Transfer) -> None:
        purpose = transfer.key, transfer.write
        lease = self._leases.get(purpose)
        if lease is None:
            lease = self._leases[purpose] = Lease(*purpose)
            access = "w" if transfer.write else "r"
            rma = "" if self._conversation.node == self._network.name else access
            self._conversation.request(partial(self._leased, lease), Call.LEASE, transfer.key, rma)
            self._idle.within(limits.LEASE_IDLE)
        lease.transfers[transfer] = None
        lease.used = True
        if lease.number is not None:
            self._turns.append((transfer, lease))
            self._pump()

    def _leased(self, lease: Lease, answer: Any) -> None:
        if isinstance(answer, Exception):
            self._fail(lease, answer)
            return
        lease.number, lease.keys = answer
        self._by_number[answer[0]] = lease
        self._turns.extend((transfer, lease) for transfer in lease.transfers)
        self._pump()

    def _pump(self) -> None:
        if self._pumping:
            return
        self._pumping = True
        turns = self._turns
        while turns and self._bytes < self._window and self._steps < limits.TRANSFER_STEPS:
            transfer, lease = turns.popleft()
            if transfer.error is None:
                self._step(transfer, lease)
                if transfer.started < transfer.size:
                    turns.append((transfer, lease))
            elif not transfer.finished:
                self._settle(transfer, lease)
        self._pumping = False

    def _step(self, transfer: Transfer, lease: Lease) -> None:
        size = min(transfer.size - transfer.started, limits.TRANSFER_PIECE)
        if path := self._conversation.quickest(size):
            size = min(size, path.carrier.max_transfer)
        step = Step(self._network, self._conversation, transfer, lease, size, self._stepped)
        transfer.started += size
        transfer.steps[step] = None
        self._bytes += size
        self._steps += 1
        rested = size and step.began >= lease.rests_until
        if rested and path and path.rma and path.far_card in lease.keys:
            step.by_rma(path)
        else:
            step.in_frames()

    def _stepped(self, step: Step, result: object) -> None:
        transfer, lease, size = step.transfer, step.lease, step.size
        # Mail and probes queue behind the steps. On a slow path a full window would keep them
        # waiting until the peer was given up.
        network = self._network
        if network.timers.now - step.began > network.peer_timeout * SLOW_STEP:
            self._window = max(self._window // 2, limits.TRANSFER_PIECE)
        else:
            self._window = min(self._window + size, limits.TRANSFER_WINDOW)
        del transfer.steps[step]
        self._bytes -= size
        self._steps -= 1
        if isinstance(result, Exception):
            transfer.error = transfer.error or result
        self._settle(transfer, lease)
        if self._turns:
            self._pump()

    def _settle(self, transfer: Transfer, lease: Lease) -> None:
        if transfer.steps or (transfer.error is None and transfer.started < transfer.size):
            return
        if not transfer.finished:
            self._order.finish(transfer, self._conversation if transfer.started else None)
            del lease.transfers[transfer]
            transfer.done(transfer.error)
            self._release_if_due(lease)
        transfer.quiet_if_free()

    def _fail(self, lease: Lease, error: Exception) -> None:
        if self._leases.get(lease.purpose) is lease:
            del self._leases[lease.purpose]
        lease.revoked = True
        for transfer in list(lease.transfers):
            transfer.error = transfer.error or error
            self._settle(transfer, lease)
        self._release_if_due(lease)

    def _release_if_due(self, lease: Lease) -> None:
        number = lease.number
        if lease.revoked and not lease.transfers and number and self._by_number.pop(number, None):
            self._conversation.call(Call.RELEASE, number, lease.in_doubt)

    def revoke(self, number: int) -> None:
        if number in self._by_number:
            self._fail(self._by_number[number], errors.AccessDenied("the region has been closed"))

    def _release_idle(self) -> None:
        self._chores.add(self._release_if_idle, self._by_number.values())
        if self._leases or self._by_number:
            self._idle.within(limits.LEASE_IDLE)
        else:
            del self._conversation.parties[self], self._table[self._conversation]

    def _release_if_idle(self, lease: Lease) -> None:
        if not lease.used and not lease.transfers:
            self.revoke(lease.number or 0)
        lease.used = False

    def _ended(self, error: errors.DeliveryError) -> None:
        self._idle.cancel()
        del self._table[self._conversation]
        for lease in [*self._leases.values(), *self._by_number.values()]:
            self._fail(lease, error)
