"""The puts and gets that this node's clients make. Transfers to one node take turns, in steps."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rml import errors, limits
from rml.fragment import frame
from rml.fragment.region_key import RegionKey
from rml.protocol.conversation import Conversation
from rml.protocol.mover import Lent, Mover, Rma
from rml.protocol.multiplexer import Outbox
from rml.protocol.network import Network
from rml.protocol.timers import Alarm

LEASE_IDLE = 5.0  # seconds
SLOW_STEP = 1 / 100  # of the peer time-out
AFTER_A_MOVE = 1 / 10  # likewise. A link also leaves a path that works, for a better one.


@dataclass(eq=False)
class Transfer:
    key: bytes
    offset: int
    local: Lent
    write: bool
    done: Callable[[Exception | None], None]
    quiet: Callable[[], object]  # follows `done`, once nothing will touch the local memory
    started: int = 0  # bytes
    steps: int = 0  # under way
    stranded: int = 0
    error: Exception | None = None
    finished: bool = False

    def abandon(self) -> None:
        """No further step begins, and `done` comes when those under way have ended."""
        self.error = self.error or errors.Error("the transfer was abandoned")


class _Lease:
    def __init__(self, key: bytes) -> None:
        self.key = key
        self.number: int | None = None  # until the owner has answered
        self.remote: dict[str, tuple[int, int]] = {}
        self.transfers: dict[Transfer, None] = {}
        self.revoked = self.in_doubt = False
        self.used = True


class _Step(Rma):
    """One part of a transfer: by RMA, or in frames where that will not do or has failed."""

    def __init__(
        self, dealings: "_Dealings", transfer: Transfer, lease: _Lease, part: Lent, offset: int
    ) -> None:
        super().__init__(dealings.home.mover, dealings.conversation)
        self.offset = offset
        self.patience = dealings.home.network.peer_timeout * AFTER_A_MOVE
        self._dealings = dealings
        self._transfer = transfer
        self._lease = lease
        self._part = part
        self._began = self.mover.timers.now

    def done(self, ok: bool) -> None:
        if self.stranded:
            self._transfer.stranded -= 1
            self._dealings.settle(self._transfer, self._lease)
        elif ok:
            self._finish(None)
        else:
            self.in_frames()

    def given_up(self) -> None:
        self._lease.in_doubt = True
        self._transfer.stranded += 1
        node = self.conversation.node
        broke = errors.DeliveryError(f"the path to node {node} broke in mid-transfer", node)
        self._finish(self._dealings.home.network.obstacle(node) or broke)

    def in_frames(self) -> None:
        conversation, lease, size = self.conversation, self._lease.number, len(self._part.view)
        assert lease is not None
        if conversation.over:
            self._finish(errors.PeerLost(f"node {conversation.node} is lost", conversation.node))
        elif self._transfer.write:
            outbox: Outbox = deque()
            for start, data in frame.fragments(self._part.view):
                conversation.outgoing.post(outbox, (frame.WRITE, lease, self.offset + start, data))
            conversation.bulk_bytes["messages"] += size
            conversation.request(self._finish, "written", lease, outbox=outbox)
        else:
            self.mover.fetch(
                conversation, self._part, self._finish, "read", lease, self.offset, size
            )

    def _finish(self, result: object) -> None:
        size = len(self._part.view)
        self._dealings.stepped(self._transfer, self._lease, size, self._began, result)


class _Dealings:
    """Our leases and transfers within one conversation."""

    def __init__(self, transfers: "Transfers", conversation: Conversation) -> None:
        self.home = transfers
        self.conversation = conversation
        self._leases: dict[bytes, _Lease] = {}
        self._by_number: dict[int, _Lease] = {}
        self._turns: deque[tuple[Transfer, _Lease]] = deque()
        self._bytes = self._steps = 0
        self._window = limits.PIECE
        self._pumping = False
        self._idle = Alarm(transfers.network.timers, self._release_idle)
        conversation.parties[self] = None

    def add(self, transfer: Transfer) -> None:
        lease = self._leases.get(transfer.key)
        if lease is None:
            lease = self._leases[transfer.key] = _Lease(transfer.key)
            rma = self.conversation.node != self.home.network.name
            self.conversation.request(partial(self._leased, lease), "lease", transfer.key, rma)
            self._idle.within(LEASE_IDLE)
        lease.transfers[transfer] = None
        lease.used = True
        if lease.number is not None:
            self._turns.append((transfer, lease))
            self._pump()

    def _leased(self, lease: _Lease, answer: Any) -> None:
        if isinstance(answer, Exception):
            self._fail(lease, answer)
            return
        lease.number, lease.remote = answer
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
                if transfer.started < len(transfer.local.view):
                    turns.append((transfer, lease))
            elif not transfer.finished:
                self.settle(transfer, lease)
        self._pumping = False

    def _step(self, transfer: Transfer, lease: _Lease) -> None:
        path = self.conversation.path
        remote = lease.remote.get(path.carrier.name) if path and path.rma else None
        longest = min(path.carrier.max_transfer, limits.PIECE) if path else limits.PIECE
        start, part = transfer.started, transfer.local
        if len(part.view) > longest:
            part = Lent(part.view[start : start + longest], part.owner)
        size = len(part.view)
        transfer.started += size
        transfer.steps += 1
        self._bytes += size
        self._steps += 1
        step = _Step(self, transfer, lease, part, transfer.offset + start)
        if remote is None or not size:
            step.in_frames()
        else:
            step.start(part, (remote[0], remote[1] + step.offset), transfer.write)

    def stepped(
        self, transfer: Transfer, lease: _Lease, size: int, began: float, result: object
    ) -> None:
        # Mail and probes queue behind the steps. On a slow path a full window would keep them
        # waiting until the peer was given up.
        network = self.home.network
        if network.timers.now - began > network.peer_timeout * SLOW_STEP:
            self._window = max(self._window // 2, limits.PIECE)
        else:
            self._window = min(self._window + size, limits.TRANSFER_WINDOW)
        transfer.steps -= 1
        self._bytes -= size
        self._steps -= 1
        if isinstance(result, Exception):
            transfer.error = transfer.error or result
        self.settle(transfer, lease)
        if self._turns:
            self._pump()

    def settle(self, transfer: Transfer, lease: _Lease) -> None:
        if transfer.steps or (
            transfer.error is None and transfer.started < len(transfer.local.view)
        ):
            return
        if not transfer.finished:
            transfer.finished = True
            del lease.transfers[transfer]
            transfer.done(transfer.error)
            self._release_if_due(lease)
        if not transfer.stranded:
            transfer.quiet()

    def _fail(self, lease: _Lease, error: Exception) -> None:
        if self._leases.get(lease.key) is lease:
            del self._leases[lease.key]
        lease.revoked = True
        for transfer in list(lease.transfers):
            transfer.error = transfer.error or error
            self.settle(transfer, lease)
        self._release_if_due(lease)

    def _release_if_due(self, lease: _Lease) -> None:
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
            self._idle.within(LEASE_IDLE)
        else:
            del self.conversation.parties[self], self.home.dealings[self.conversation]

    def ended(self, error: errors.DeliveryError) -> None:
        self._idle.cancel()
        del self.home.dealings[self.conversation]
        for lease in [*self._leases.values(), *self._by_number.values()]:
            self._fail(lease, error)


class Transfers:
    def __init__(self, network: Network, mover: Mover) -> None:
        self.network = network
        self.mover = mover
        self.dealings: dict[Conversation, _Dealings] = {}
        network.handlers.calls.update(revoke=self._revoke)

    def _conversation(self, key: RegionKey) -> Conversation:
        try:
            return self.network.conversation(key.node)
        except errors.NoSuchAddress:
            raise errors.AccessDenied(f"the key names {key.node!r}, an unknown node") from None

    def start(self, transfer: Transfer) -> None:
        key = RegionKey.decode(transfer.key)
        key.check("w" if transfer.write else "r", transfer.offset, len(transfer.local.view))
        conversation = self._conversation(key)
        if conversation not in self.dealings:
            self.dealings[conversation] = _Dealings(self, conversation)
        self.dealings[conversation].add(transfer)

    def atomic(
        self, done: Callable[[Any], None], key: bytes, offset: int, expected: int | None, value: int
    ) -> None:
        """Adds `value`, or with `expected` swaps it in."""
        fields = RegionKey.decode(key)
        fields.check("rw", offset, 8)
        self._conversation(fields).request(done, "atomic", key, offset, expected, value)

    def _revoke(self, conversation: Conversation, number: int) -> None:
        if conversation in self.dealings:
            self.dealings[conversation].revoke(number)
