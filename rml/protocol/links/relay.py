"""Relaying: choosing relays for our own links, and passing on the frames of others.

A relay keeps no state about what it carries. When it is full it drops, and the link replays.
"""

from typing import TYPE_CHECKING

from rml import limits
from rml.fragment import frame
from rml.protocol.links.paths import Path, Peer, shared_providers

if TYPE_CHECKING:
    from rml.protocol.links.link import Link
    from rml.protocol.links.network import Network

_CANDIDATES = 3  # tried at a time


class Relay:
    def __init__(self, network: "Network") -> None:
        self.frames = 0
        self.drops = 0
        self._network = network
        self._queued = 0

    def paths(self, peer: Peer, round_: int) -> list[Path]:
        """A few relays to try, and others in the next round."""
        network, membership = self._network, self._network.membership
        me = membership.me
        usable = [
            member
            for member in membership.alive()
            if member.name not in (me.name, peer.name)
            and network.state(member.name) == "up"
            and shared_providers(me, member)
        ]
        near = [member for member in usable if shared_providers(member, peer.member)]
        # Starting from the pair's own place spreads the load over the relays.
        start = me.ident[0] + peer.member.ident[0] + round_ * _CANDIDATES
        chosen = {
            pool[(start + step) % len(pool)].name: None
            for pool, steps in ((near, _CANDIDATES), (usable, 1))
            for step in range(steps if pool else 0)
        }
        paths = (self._through(peer, network.peer(name), round_) for name in chosen)
        return [path for path in paths if path is not None]

    def _through(self, peer: Peer, hop: Peer, round_: int) -> Path | None:
        proven = self._network.link(hop, None).path
        direct = [proven] if proven and not proven.via else self._network.direct_paths(hop, None)
        if not direct:
            return None
        return self._network.path(peer, hop, direct[round_ % len(direct)].carrier)

    def accept(self, target: Peer, data: memoryview, hops: int) -> None:
        link = self._network.link(target, None)
        link.pathfinder.want()
        path, sound = link.path, hops <= limits.RELAY_HOPS and len(data) >= frame.HEADER_SIZE
        if sound and path is not None and self._pass_at_once(path, data, hops):
            return
        if (
            not sound
            or len(data) > limits.MAX_FRAME - frame.ENVELOPE_SIZE
            or link.pathfinder.given_up
            or link.forwarded_bytes + len(data) > limits.RELAY_QUEUE
            or self._queued + len(data) > limits.RELAY_POOL
        ):
            self.drops += 1
            return
        link.forwarded.append((bytes(data), hops))
        link.forwarded_bytes += len(data)
        self._queued += len(data)
        link.wake()

    def _pass_at_once(self, path: Path, data: memoryview, hops: int) -> bool:
        """Signs of life need no slot, which frames for a dead node may be holding."""
        if data[1] & ~frame.PINNED == frame.DATA or len(data) > frame.SMALL_CAPACITY:
            return False
        sent = path.carrier.send_small(path.destination, b"".join(path.envelop([data], hops)))
        self.frames += sent
        return sent

    def forward_one(self, link: "Link", path: Path, slot: int) -> int:
        """The size of the frame that went, or 0."""
        data, hops = link.forwarded[0]
        if not path.carrier.send(slot, path.destination, path.envelop([data], hops)):
            return 0
        link.forwarded.popleft()
        link.forwarded_bytes -= len(data)
        self._queued -= len(data)
        self.frames += 1
        return len(data)

    def dropped(self, frames: int, size: int) -> None:
        self.drops += frames
        self._queued -= size
