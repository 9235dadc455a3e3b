"""Our leases on one node's regions. The transfers that use them take turns, in steps."""

from collections import deque
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from rml import errors, limits
from rml.protocol.links.conversation import Conversation
from rml.protocol.regions.accesses import Transfer
from rml.protocol.regions.messages import Keys
from rml.protocol.regions.steps import Step
from rml.protocol.timers import Alarm

if TYPE_CHECKING:
    from rml.protocol.regions.initiator import Transfers

SLOW_STEP = 1 / 100  # of the peer time-out


class Lease:
    """For puts or for gets."""

    def __init__(self, key: bytes, write: bool) -> None:
        self.purpose = key, write
        self.number: int | None = None  # until the owner has answered
        self.keys: Keys = {}
        self.transfers: dict[Transfer, None] = {}
        self.fencing: list[Step] = []  # they wait for the owner to shut the gate
        self.rests_until = -inf
        self.revoked = self.in_doubt = False
        self.used = True


class Dealings:
    """Our leases and transfers within one conversation."""

    def __init__(self, transfers: "Transfers", conversation: Conversation) -> None:
        self.home = transfers
        self.conversation = conversation
        self.fate: errors.DeliveryError | None = None
        self._leases: dict[tuple[bytes, bool], Lease] = {}
        self._by_number: dict[int, Lease] = {}
        self._turns: deque[tuple[Transfer, Lease]] = deque()
        self._bytes = self._steps = 0
        self._window = limits.PIECE
        self._pumping = False
        self._idle = Alarm(transfers.network.timers, self._release_idle)
        conversation.parties[self] = None

    def add(self, transfer: Transfer) -> None:
        purpose = transfer.key, transfer.write
        lease = self._leases.get(purpose)
        if lease is None:
            lease = self._leases[purpose] = Lease(*purpose)
            access = "w" if transfer.write else "r"
            rma = "" if self.conversation.node == self.home.network.name else access
            self.conversation.request(partial(self._leased, lease), "lease", transfer.key, rma)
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
                self.settle(transfer, lease)
        self._pumping = False

    def _step(self, transfer: Transfer, lease: Lease) -> None:
        path = self.conversation.path
        longest = min(path.carrier.max_transfer, limits.PIECE) if path else limits.PIECE
        size = min(transfer.size - transfer.started, longest)
        step = Step(self, transfer, lease, transfer.started, size)
        transfer.started += size
        transfer.steps[step] = None
        self._bytes += size
        self._steps += 1
        rested = size and step.began >= lease.rests_until
        if rested and path and path.rma and path.carrier.name in lease.keys:
            step.by_rma(path)
        else:
            step.in_frames()

    def fence(self, step: Step) -> None:
        """Repeats a write in frames, once the owner has made sure that it cannot land by RMA."""
        lease = step.lease
        if self.conversation.over or not (lease.fencing or step.keys is lease.keys):
            step.in_frames()
            return
        if not lease.fencing:
            lease.keys = {}
            self.conversation.request(partial(self._fenced, lease), "fence", lease.number)
        lease.fencing.append(step)

    def _fenced(self, lease: Lease, answer: Any) -> None:
        if not isinstance(answer, Exception):
            lease.keys = answer
            lease.rests_until = self.home.network.timers.now + limits.REST_AFTER_FENCE
        steps, lease.fencing = lease.fencing, []
        for step in steps:
            step.in_frames()

    def stepped(self, step: Step, result: object) -> None:
        transfer, lease, size = step.transfer, step.lease, step.size
        # Mail and probes queue behind the steps. On a slow path a full window would keep them
        # waiting until the peer was given up.
        network = self.home.network
        if network.timers.now - step.began > network.peer_timeout * SLOW_STEP:
            self._window = max(self._window // 2, limits.PIECE)
        else:
            self._window = min(self._window + size, limits.TRANSFER_WINDOW)
        del transfer.steps[step]
        self._bytes -= size
        self._steps -= 1
        if isinstance(result, Exception):
            transfer.error = transfer.error or result
        self.settle(transfer, lease)
        if self._turns:
            self._pump()

    def settle(self, transfer: Transfer, lease: Lease) -> None:
        if transfer.steps or (transfer.error is None and transfer.started < transfer.size):
            return
        if not transfer.finished:
            self.home.finish(transfer, self.conversation if transfer.started else None)
            del lease.transfers[transfer]
            transfer.done(transfer.error)
            self._release_if_due(lease)
        if not transfer.stranded:
            transfer.quiet()

    def _fail(self, lease: Lease, error: Exception) -> None:
        if self._leases.get(lease.purpose) is lease:
            del self._leases[lease.purpose]
        lease.revoked = True
        for transfer in list(lease.transfers):
            transfer.error = transfer.error or error
            self.settle(transfer, lease)
        self._release_if_due(lease)

    def _release_if_due(self, lease: Lease) -> None:
        number = lease.number
        if lease.revoked and not lease.transfers and number and self._by_number.pop(number, None):
            self.conversation.call("release", number, lease.in_doubt)

    def revoke(self, number: int) -> None:
        if number in self._by_number:
            self._fail(self._by_number[number], errors.AccessDenied("the region has been closed"))

    def _release_idle(self) -> None:
        for lease in list(self._by_number.values()):
            if not lease.used and not lease.transfers:
                self.revoke(lease.number or 0)
            lease.used = False
        if self._leases or self._by_number:
            self._idle.within(limits.LEASE_IDLE)
        else:
            del self.conversation.parties[self], self.home.dealings[self.conversation]

    def ended(self, error: errors.DeliveryError) -> None:
        self.fate = error
        self._idle.cancel()
        del self.home.dealings[self.conversation]
        for lease in [*self._leases.values(), *self._by_number.values()]:
            self._fail(lease, error)
