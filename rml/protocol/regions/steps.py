"""The parts in which a put or a get moves, and what becomes of one whose path fails."""

from collections import deque
from typing import TYPE_CHECKING

from rml import errors
from rml.fragment import frame
from rml.fragment.multiplexer import Outbox
from rml.protocol.links.paths import Path
from rml.protocol.links.rma import Lent, Rma
from rml.protocol.regions.accesses import Transfer
from rml.protocol.regions.messages import Keys
from rml.protocol.regions.owner import Window

if TYPE_CHECKING:
    from rml.protocol.regions.leases import Dealings, Lease

AFTER_A_MOVE = 1 / 10  # of the peer time-out. A link also leaves a working path, for a better one.
AFTER_ABANDONING = 1 / 2  # likewise


class Step(Rma):
    """One part of a transfer: by RMA, or in frames where that will not do or has failed."""

    pinned = False  # a device has pages of a region, which no change of mapping takes back
    keys: Keys | None = None  # the lease's, when it began by RMA
    _window: Window | None = None

    def __init__(
        self, dealings: "Dealings", transfer: Transfer, lease: "Lease", position: int, size: int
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
