"""The parts in which a put or a get moves, and what becomes of one whose path fails."""

from collections.abc import Callable
from math import inf
from typing import Any

from rml import errors, limits
from rml.fragment import frame
from rml.protocol.links.calls import Call, Keys
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.links.paths import Path
from rml.protocol.links.rma import Operation
from rml.protocol.regions.accesses import Transfer
from rml.protocol.regions.owner import Window

AFTER_A_MOVE = 1 / 10  # of the peer time-out. A link also leaves a working path, for a better one.
AFTER_ABANDONING = 1 / 2  # likewise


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


class Step(Operation):
    """The next part of a transfer: by RMA, or in frames where that will not do or has failed."""

    pinned = False  # a device has pages of a region, which no change of mapping takes back
    keys: Keys | None = None  # the lease's, when it began by RMA
    _window: Window | None = None

    def __init__(
        self,
        network: Network,
        conversation: Conversation,
        transfer: Transfer,
        lease: Lease,
        size: int,
        finished: "Callable[[Step, object], None]",
    ) -> None:
        super().__init__(network.rma, conversation)
        self.transfer = transfer
        self.lease = lease
        self.size = size
        self.began = network.timers.now
        self._network = network
        self._when_finished = finished
        self._position = transfer.started
        self._offset = transfer.offset + transfer.started
        self.patience = self._network.peer_timeout * AFTER_A_MOVE

    def _memory(self) -> memoryview | None:
        """A region is reached through a window, so that the step can be cut off from it."""
        view, region, start = self.transfer.local, self.transfer.region, self._position
        if region is not None:
            try:
                self._window = region[0].window()
            except errors.Error as error:
                self._finish(error)
                return None
            view, start = self._window.view, region[1] + start
            self._place = start
        return view[start : start + self.size]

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
        if (part := self._memory()) is not None:
            self.keys = self.lease.keys
            self.pinned = self._window is not None and path.carrier.pins
            key, base = self.keys[path.far_card]
            self.start(path, part, key, base + self._offset, self.transfer.write)

    def done(self, ok: bool) -> None:
        pinned, self.pinned = self.pinned, False
        if self.stranded and not pinned:
            self.transfer.stranded -= 1
            self.transfer.quiet_if_free()
        elif ok and not self.stranded and self.keys is self.lease.keys:  # or its gate may be blank
            self._finish(None)
        elif self.transfer.write and self._started:  # a write that has failed may yet land
            self._fence()
        else:
            self.in_frames()

    def given_up(self) -> None:
        self.lease.in_doubt |= not self.transfer.write
        if self.pinned:
            self._network.contacts.reopen(self.path.carrier)  # `done` follows
            return
        self.transfer.stranded += 1
        self._sever()
        if self.transfer.write:
            self._fence()
        else:  # what the first try may yet bring was in the region during the get, too
            self.in_frames()

    def _fence(self) -> None:
        """Repeats a write in frames, once the owner has made sure that it cannot land by RMA."""
        lease = self.lease
        if self.conversation.fate or not (lease.fencing or self.keys is lease.keys):
            self.in_frames()
            return
        if not lease.fencing:
            lease.keys = {}
            self.conversation.request(self._fenced, Call.FENCE, lease.number)
        lease.fencing.append(self)

    def _fenced(self, answer: Any) -> None:
        lease = self.lease
        if not isinstance(answer, Exception):
            lease.keys = answer
            lease.rests_until = self._network.timers.now + limits.REST_AFTER_FENCE
        steps, lease.fencing = lease.fencing, []
        for step in steps:
            step.in_frames()

    def in_frames(self) -> None:
        conversation, lease, size = self.conversation, self.lease.number, self.size
        assert lease is not None
        if self.transfer.error:
            self._finish(self.transfer.error)
        elif conversation.fate:
            self._finish(self._network.obstacle(conversation.node) or conversation.fate)
        elif (part := self._memory()) is None:
            return
        elif self.transfer.write:
            outbox = conversation.post_data(frame.WRITE, lease, part, self._offset)
            conversation.traffic.message_bytes += size
            conversation.request(self._finish, Call.WRITTEN, lease, outbox=outbox)
        else:
            conversation.fetch(self._finish, part, Call.READ, lease, self._offset, size)

    def _finish(self, result: object) -> None:
        window, self._window = self._window, None
        if window and window.severed and result is None and not self.transfer.write:
            start, end = self._place, self._place + self.size
            if any(pages.start < end and start < pages.stop for pages in window.severed):
                self.in_frames()  # it shared a page with a step that was cut off
                return
        self._when_finished(self, result)
