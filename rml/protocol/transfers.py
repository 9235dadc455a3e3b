"""The puts and gets that this node's clients make. Transfers to one node take turns, in steps.

A put finishes only when it can write no more, or when its conversation has ended. The owner sees
to it that nothing of an ended conversation lands after anything of the next.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from rml import errors, limits
from rml.fragment import frame
from rml.protocol.conversation import Conversation, Respond
from rml.protocol.mover import Lent, Mover, Rma
from rml.protocol.multiplexer import Outbox
from rml.protocol.network import Network
from rml.protocol.order import Access, Order, after_all
from rml.protocol.paths import Path
from rml.protocol.regions import Region, Window
from rml.protocol.timers import Alarm

LEASE_IDLE = 5.0  # seconds
SLOW_STEP = 1 / 100  # of the peer time-out
AFTER_A_MOVE = 1 / 10  # likewise. A link also leaves a path that works, for a better one.
AFTER_ABANDONING = 1 / 2  # likewise
REST_AFTER_FENCE = 1.0  # seconds in frames, so that RMA which always fails costs few gates

Keys = dict[str, tuple[int, int]]


class Transfer(Access):
    started = 0  # bytes
    stranded = 0  # steps
    region: tuple[Region, int] | None = None  # and where in it, if the local memory lies in one

    def __init__(
        self,
        key: bytes,
        offset: int,
        local: Lent,
        write: bool,
        done: Callable[[Exception | None], None],
        quiet: Callable[[], object],  # follows `done`, once nothing will touch the local memory
        client: object = None,
    ) -> None:
        super().__init__(client, key, offset, len(local.view), write)
        self.local = local
        self.done = done
        self.quiet = quiet
        self.steps: dict[_Step, None] = {}  # under way

    @property
    def pinned(self) -> bool:
        return any(step.pinned for step in self.steps)

    def abandon(self) -> None:
        super().abandon()
        for step in self.steps:
            step.abandon()

    def end(self, error: Exception) -> None:
        self.done(error)
        self.quiet()


class Atomic(Access):
    """Adds `value`, or with `expected` swaps it in."""

    atomic = True

    def __init__(
        self,
        key: bytes,
        offset: int,
        expected: int | None,
        value: int,
        done: Respond,
        client: object = None,
    ) -> None:
        super().__init__(client, key, offset, 8, write=True)
        self.operands = expected, value
        self.done = done

    def end(self, error: Exception) -> None:
        self.done(error)


class _Lease:
    """For puts or for gets."""

    def __init__(self, key: bytes, write: bool) -> None:
        self.purpose = key, write
        self.number: int | None = None  # until the owner has answered
        self.keys: Keys = {}
        self.transfers: dict[Transfer, None] = {}
        self.fencing: list[_Step] = []  # they wait for the owner to shut the gate
        self.rests_until = -inf
        self.revoked = self.in_doubt = False
        self.used = True


class _Step(Rma):
    """One part of a transfer: by RMA, or in frames where that will not do or has failed."""

    pinned = False  # a device has pages of a region, which no change of mapping takes back
    keys: Keys | None = None  # the lease's, when it began by RMA
    _window: Window | None = None

    def __init__(
        self, dealings: "_Dealings", transfer: Transfer, lease: _Lease, position: int, size: int
    ) -> None:
        super().__init__(dealings.home.mover, dealings.conversation)
        self.transfer = transfer
        self.lease = lease
        self.size = size
        self.began = self.mover.timers.now
        self._dealings = dealings
        self._network = dealings.home.network
        self._position = position
        self._offset = transfer.offset + position
        self.patience = self._network.peer_timeout * AFTER_A_MOVE

    def _local(self) -> Lent | None:
        """A region is reached through a window, so that the step can be cut off from it."""
        local, region = self.transfer.local, self.transfer.region
        view, start = local.view, self._position
        if region is not None:
            try:
                self._window = region[0].window()
            except errors.Error as error:
                self._finish(error)
                return None
            view, start = self._window.view, region[1] + start
            self._place = start
        return Lent(view[start : start + self.size], local.owner)

    def _sever(self) -> None:
        """The client may use its memory again: a put goes on from a copy, and a get into one."""
        if self._window is not None and self.size:
            self._window.sever(self._place, self.size)
            self._window = None

    def abandon(self) -> None:
        self._sever()
        if self.keys is not None:
            self.strand_within(self._network.peer_timeout * AFTER_ABANDONING)

    def by_rma(self, path: Path) -> None:
        if part := self._local():
            self.keys = self.lease.keys
            self.pinned = self._window is not None and path.carrier.pins
            key, base = self.keys[path.carrier.name]
            self.start(part, (key, base + self._offset), self.transfer.write)

    def done(self, ok: bool) -> None:
        pinned, self.pinned = self.pinned, False
        if self.stranded and not pinned:
            self.transfer.stranded -= 1
            self._dealings.settle(self.transfer, self.lease)
        elif ok and not self.stranded and self.keys is self.lease.keys:  # or its gate may be blank
            self._finish(None)
        elif self.transfer.write and self._started:  # a write that has failed may yet land
            self._dealings.fence(self)
        else:
            self.in_frames()

    def given_up(self) -> None:
        self.lease.in_doubt |= not self.transfer.write
        if self.pinned:
            self._network.reopen(self.path.carrier)  # `done` follows
            return
        self.transfer.stranded += 1
        self._sever()
        if self.transfer.write:
            self._dealings.fence(self)
        else:
            self._finish(self._broken())

    def _broken(self) -> errors.DeliveryError:
        node = self.conversation.node
        broke = errors.DeliveryError(f"the path to node {node} broke in mid-transfer", node)
        return self._network.obstacle(node) or self._dealings.fate or broke

    def in_frames(self) -> None:
        conversation, lease, size = self.conversation, self.lease.number, self.size
        assert lease is not None
        if self.transfer.error or conversation.over:
            self._finish(self.transfer.error or self._broken())
        elif (part := self._local()) is None:
            return
        elif self.transfer.write:
            outbox: Outbox = deque()
            for start, data in frame.fragments(part.view):
                conversation.outgoing.post(outbox, (frame.WRITE, lease, self._offset + start, data))
            conversation.bulk_bytes["messages"] += size
            conversation.request(self._finish, "written", lease, outbox=outbox)
        else:
            self.mover.fetch(conversation, part, self._finish, "read", lease, self._offset, size)

    def _finish(self, result: object) -> None:
        window, self._window = self._window, None
        if window and window.severed and result is None and not self.transfer.write:
            start, end = self._place, self._place + self.size
            if any(pages.start < end and start < pages.stop for pages in window.severed):
                self.in_frames()  # it shared a page with a step that was cut off
                return
        self._dealings.stepped(self, result)


class _Dealings:
    """Our leases and transfers within one conversation."""

    def __init__(self, transfers: "Transfers", conversation: Conversation) -> None:
        self.home = transfers
        self.conversation = conversation
        self.fate: errors.DeliveryError | None = None
        self._leases: dict[tuple[bytes, bool], _Lease] = {}
        self._by_number: dict[int, _Lease] = {}
        self._turns: deque[tuple[Transfer, _Lease]] = deque()
        self._bytes = self._steps = 0
        self._window = limits.PIECE
        self._pumping = False
        self._idle = Alarm(transfers.network.timers, self._release_idle)
        conversation.parties[self] = None

    def add(self, transfer: Transfer) -> None:
        purpose = transfer.key, transfer.write
        lease = self._leases.get(purpose)
        if lease is None:
            lease = self._leases[purpose] = _Lease(*purpose)
            access = "w" if transfer.write else "r"
            rma = "" if self.conversation.node == self.home.network.name else access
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

    def _step(self, transfer: Transfer, lease: _Lease) -> None:
        path = self.conversation.path
        longest = min(path.carrier.max_transfer, limits.PIECE) if path else limits.PIECE
        size = min(transfer.size - transfer.started, longest)
        step = _Step(self, transfer, lease, transfer.started, size)
        transfer.started += size
        transfer.steps[step] = None
        self._bytes += size
        self._steps += 1
        rested = size and step.began >= lease.rests_until
        if rested and path and path.rma and path.carrier.name in lease.keys:
            step.by_rma(path)
        else:
            step.in_frames()

    def fence(self, step: _Step) -> None:
        """Repeats a write in frames, once the owner has made sure that it cannot land by RMA."""
        lease = step.lease
        if self.conversation.over or not (lease.fencing or step.keys is lease.keys):
            step.in_frames()
            return
        if not lease.fencing:
            lease.keys = {}
            self.conversation.request(partial(self._fenced, lease), "fence", lease.number)
        lease.fencing.append(step)

    def _fenced(self, lease: _Lease, answer: Any) -> None:
        if not isinstance(answer, Exception):
            lease.keys = answer
            lease.rests_until = self.home.network.timers.now + REST_AFTER_FENCE
        steps, lease.fencing = lease.fencing, []
        for step in steps:
            step.in_frames()

    def stepped(self, step: _Step, result: object) -> None:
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

    def settle(self, transfer: Transfer, lease: _Lease) -> None:
        if transfer.steps or (transfer.error is None and transfer.started < transfer.size):
            return
        if not transfer.finished:
            self.home.finish(transfer, self.conversation if transfer.started else None)
            del lease.transfers[transfer]
            transfer.done(transfer.error)
            self._release_if_due(lease)
        if not transfer.stranded:
            transfer.quiet()

    def _fail(self, lease: _Lease, error: Exception) -> None:
        if self._leases.get(lease.purpose) is lease:
            del self._leases[lease.purpose]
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
        self.fate = error
        self._idle.cancel()
        del self.home.dealings[self.conversation]
        for lease in [*self._leases.values(), *self._by_number.values()]:
            self._fail(lease, error)


class Transfers:
    def __init__(self, network: Network, mover: Mover) -> None:
        self.network = network
        self.mover = mover
        self.dealings: dict[Conversation, _Dealings] = {}
        self.order = Order(network.timers)
        self._unsettled: set[str] = set()  # nodes with which a conversation ended in mid-write
        network.handlers.calls.update(revoke=self._revoke)

    def start(self, access: Access) -> None:
        if access.write:
            self.order.enter(access)
        self._begin(access)

    def atomic(
        self, done: Respond, key: bytes, offset: int, expected: int | None, value: int
    ) -> None:
        self.start(Atomic(key, offset, expected, value, done))

    def _begin(self, access: Access) -> None:
        if access.error is None:
            if access.write and (earlier := self.order.obstacle(access)):
                earlier.followers.append(partial(self._begin, access))
                return
            try:
                conversation = self.network.conversation(access.node)
            except errors.NoSuchAddress:
                access.error = errors.AccessDenied(
                    f"the key names {access.node!r}, an unknown node"
                )
            except errors.Error as error:
                access.error = error.with_traceback(None)
            else:
                self._send(access, conversation)
                return
        self.finish(access, None)
        access.end(access.error)

    def _send(self, access: Access, conversation: Conversation) -> None:
        if isinstance(access, Transfer):
            if conversation not in self.dealings:
                self.dealings[conversation] = _Dealings(self, conversation)
            self.dealings[conversation].add(access)
        elif isinstance(access, Atomic):
            access.in_line = True
            answered = partial(self._applied, access, conversation)
            conversation.request(answered, "atomic", access.key, access.offset, *access.operands)

    def _applied(self, atomic: Atomic, conversation: Conversation, result: object) -> None:
        self.finish(atomic, conversation)
        atomic.done(result)

    def finish(self, access: Access, sent_in: Conversation | None) -> None:
        if sent_in and sent_in.over and access.write:
            self._unsettled = {node for node in self._unsettled if self.network.state(node)}
            self._unsettled.add(sent_in.node)
        self.order.finish(access)

    def settle(self, node: str, done: Respond) -> None:
        """Answers once no write to `node` that has failed can land, or with why that is unsure."""
        failed = [each for each in self.order if each.error and each.node == node]
        after_all(failed, partial(self._ask_owner, node, done))

    def _ask_owner(self, node: str, done: Respond) -> None:
        def answered(error: object) -> None:
            if isinstance(error, Exception):
                text = f"a put or an atomic that failed may yet land, as {error}"
                done(errors.PeerLost(text, node))
            else:
                self._unsettled.discard(node)
                done(None)

        if node not in self._unsettled or self.network.state(node) == "left":
            answered(None)
        elif obstacle := self.network.obstacle(node):
            answered(obstacle)
        else:
            self.network.conversation(node).request(answered, "settle")

    def _revoke(self, conversation: Conversation, number: int) -> None:
        if conversation in self.dealings:
            self.dealings[conversation].revoke(number)
