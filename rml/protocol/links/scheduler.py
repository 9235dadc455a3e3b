"""The transmit pool: a fixed number of slots serves all links.

A link keeps its slot until it has drained, and while others wait, for a quota of bytes at most.
Small frames, which include all keepalives and grants, need no slot. Frames are put together
at the moment they can go, so whatever piled up meanwhile shares one.
"""

from rml.fragment.codec import Chunk
from rml.fragment.frame import FRAME_CAPACITY, SMALL_CAPACITY
from rml.fragment.transmitter import NO_SLOT
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.link import Link, Shared
from rml.protocol.links.paths import Path
from rml.protocol.links.signals import SLOWEST_RETRY, retry_delay
from rml.protocol.timers import Alarm

STUCK = 0.25  # seconds for which a slot may do nothing while others wait


class _Tenancy:
    def __init__(self, slot: int, carrier: Carrier, now: float) -> None:
        self.slot = slot
        self.carrier = carrier
        self.active_at = now
        self.used = 0


class Scheduler:
    def __init__(self, shared: Shared, slots: int, quota: int) -> None:
        self._shared = shared
        self._awake = shared.awake
        self.blocked: dict[Link, None] = {}  # these wait for a slot or its buffers, in turn
        self._timers = shared.timers
        self._quota = quota
        self._free = list(reversed(range(slots)))
        self._tenants: dict[Link, _Tenancy] = {}
        self._waiting: dict[Link, None] = {}
        self._refused: dict[Link, float] = {}  # by the carrier, since when
        self._retry = Alarm(shared.timers, self._try_again)

    def flush(self) -> None:
        if self.blocked:
            self._wake_blocked()
            self.blocked.clear()
        while self._awake.length:
            link = self._awake.pop()
            link.is_awake = False
            self._pump(link)

    def _wake_blocked(self) -> None:
        for link in self.blocked:
            link.wake()

    def _wake_next_in_turn(self) -> None:
        link = next(iter(self._waiting))
        link.wake()

    def _pump(self, link: Link) -> None:
        path, sending, outgoing = link.path, link.sending, link.conversation.outgoing
        if not link.alert and outgoing.queued:
            self._shared.stirred[link] = None
        if path is not None and self._shared.signals.waiting:
            self._shared.signals.send_first(path)
        if path is None:
            self._waiting.pop(link, None)
        elif (
            0 < outgoing.queued <= SMALL_CAPACITY
            and sending.has_room()
            and not sending.unsent
            and not link.forwarded.size
        ):
            if self._waiting:
                self._waiting.pop(link, None)
            self._send_small(link, path, outgoing.take(SMALL_CAPACITY, False))
        else:
            self._pump_in_bulk(link, path)
        if link.owes_much():
            link.acknowledge_now()

    def _pump_in_bulk(self, link: Link, path: Path) -> None:
        sending, outgoing = link.sending, link.conversation.outgoing
        while self._has_frames(link):
            chosen = link.next_path(path)
            tenancy = self._tenancy(link, chosen)
            if tenancy is None:
                break
            size = self._send_one(link, chosen, tenancy.slot)
            if not size:
                self._refuse(link)
                return
            tenancy.used += size
            tenancy.active_at = self._timers.now
        if self._has_frames(link):
            self.blocked[link] = None
            self._retry.within(SLOWEST_RETRY / 10)
        else:
            self._waiting.pop(link, None)
        # Control goes without a slot, and beyond the window: the peer may be waiting for it.
        while not sending.unsent and (chunks := outgoing.take(SMALL_CAPACITY, True)):
            self._send_small(link, path, chunks)

    def _send_small(self, link: Link, path: Path, chunks: list[Chunk]) -> None:
        link.sending.add(chunks, self._timers.now)
        if not link.transmit(path, NO_SLOT):
            self._refuse(link)

    def _has_frames(self, link: Link) -> bool:
        sending = link.sending
        fresh = link.conversation.outgoing.queued > 0 and sending.has_room()
        return bool(fresh or sending.unsent or link.forwarded.size)

    def _send_one(self, link: Link, path: Path, slot: int) -> int:
        """The size of the frame that went, or 0."""
        sending, outgoing = link.sending, link.conversation.outgoing
        if not sending.unsent and outgoing.queued and sending.has_room():
            sending.add(outgoing.take(FRAME_CAPACITY, False), self._timers.now)
        size = 0
        if sending.unsent and not (size := link.transmit(path, slot)):
            return 0
        if link.forwarded.size:
            size += link.forwarded.forward_one(path, slot)
        if size and self._refused:
            self._refused.pop(link, None)
        return size

    def _tenancy(self, link: Link, path: Path) -> _Tenancy | None:
        """The link's slot, if it has or can get one with a free buffer."""
        tenancy = self._tenants.get(link)
        if tenancy and tenancy.used >= self._quota and self._waiting:
            self._evict(link)
            tenancy = None
        if tenancy is None:
            self._waiting[link] = None
            if not self._free:
                self._reclaim()
            if not self._free or next(iter(self._waiting)) is not link:
                return None
            del self._waiting[link]
            tenancy = self._tenants[link] = _Tenancy(
                self._free.pop(), path.carrier, self._timers.now
            )
            if self._waiting and self._free:
                self._wake_next_in_turn()
        tenancy.carrier = path.carrier
        return tenancy if path.transmitter.slot_ready(tenancy.slot) else None

    def _reclaim(self) -> None:
        for link, tenancy in list(self._tenants.items()):
            drained = not self._has_frames(link) and tenancy.carrier.slot_idle(tenancy.slot)
            if drained or self._timers.now - tenancy.active_at > STUCK:
                self._evict(link)

    def _evict(self, link: Link) -> None:
        tenancy = self._tenants.pop(link)
        self._free.append(tenancy.slot)
        if self._waiting:
            self._wake_next_in_turn()

    def _refuse(self, link: Link) -> None:
        self._waiting.pop(link, None)
        now = self._timers.now
        self._retry.within(retry_delay(now - self._refused.setdefault(link, now)))

    def _try_again(self) -> None:
        for link in list(self._refused):
            if link.path is None or not self._has_frames(link):
                del self._refused[link]
            link.wake()
        self._wake_blocked()
