"""A link: one conduit to one peer.

Rules:
- No numbered frame goes out until the peer has answered a probe in this epoch.
- A side that gives up moves to the next epoch. A side that sees a higher epoch adopts it. Either
  ends the conversation, unless it had not begun.
- Only an acknowledgement or an answer proves that a path works. A send's completion does not.
"""

from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from rml.errors import DeliveryError, PeerLost
from rml.fragment import frame
from rml.fragment.frame import CHUNK, HEADER, HEADER_AND_CHUNK, HEADER_SIZE, SMALL_CAPACITY, Chunk
from rml.fragment.sequence import Frame, Receiving, Sending
from rml.limits import WIRE_VERSION
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.failover import Pathfinder
from rml.protocol.links.paths import Path, Peer
from rml.protocol.timers import Alarm

if TYPE_CHECKING:
    from rml.protocol.links.network import Network

# An acknowledgement waits this long, or for this many bytes, for a frame to ride on.
ACK_DELAY = 0.01
ACK_BYTES = 64 * 1024


@dataclass(slots=True)
class Traffic:
    bytes_sent: int = 0
    bytes_received: int = 0
    frames_sent: int = 0
    frames_received: int = 0
    replays: int = 0


class Link:
    def __init__(self, network: "Network", peer: Peer, provider: str | None) -> None:
        self.peer = peer
        self.provider = provider  # None on the default link, which takes any path
        self.epoch = network.first_epoch
        self.traffic = Traffic()
        self.forwarded: deque[tuple[bytes, int]] = deque()  # others' frames, with their hops
        self.forwarded_bytes = 0
        self.wake = partial(network.pool.awake.__setitem__, self, None)
        self._network = network
        self._flag = 0 if provider is None else frame.PINNED
        self._ack_alarm = Alarm(network.timers, self._acknowledge)
        self._ack_due = False
        self._arrival: Path | None = None
        self.pathfinder = Pathfinder(self, network)
        self._begin()

    def _begin(self) -> None:
        self.path: Path | None = None  # set once the peer has answered in this epoch
        self.sending = Sending()
        self.receiving = Receiving()
        self.conversation = Conversation(self.peer.name, self._network.handlers, self.wake)
        self.conversation.send_alone = self._send_alone

    def restart(self, error: DeliveryError, epoch: int | None = None) -> None:
        """Ends this epoch."""
        ended = self.conversation
        self.epoch = self.epoch + 1 if epoch is None else epoch
        self._begin()
        self.drop_forwarded()
        self.pathfinder.restart()
        self._network.account(self.peer, ended)
        ended.end(error)

    def drop_forwarded(self) -> None:
        self._network.relay.dropped(len(self.forwarded), self.forwarded_bytes)
        self.forwarded.clear()
        self.forwarded_bytes = 0

    def use(self, path: Path) -> None:
        """Carries on over `path`, beginning with what may have been lost."""
        moved = self.path is None or self.path.key != path.key
        self.path = path
        self.traffic.replays += self.sending.replay()
        self.wake()
        if moved:
            self.conversation.move(path)

    def transmit(self, path: Path, numbered: Frame, slot: int | None) -> bool:
        number, size, parts = numbered
        parts[0] = self._header(path, frame.DATA, 0, number)
        if not path.plain:
            parts = path.wrap(parts)
        if slot is None:
            sent = path.carrier.send_small(path.destination, b"".join(parts))
        else:
            sent = path.carrier.send(slot, path.destination, parts)
        if sent:
            self._count_sent(size)
        return sent

    def _send_alone(self, chunk: Chunk) -> bool:
        """Sends a small chunk at once, if the link has nothing else to do. Its body is padded.

        Somebody is probably waiting for it, so the records are kept only after it has left."""
        path, sending, network = self.path, self.sending, self._network
        kind, subject, argument, body = chunk
        size = len(body)
        busy = sending.unacknowledged or self.conversation.outgoing.queued or network.pool.signals
        if busy or path is None or CHUNK.size + size > SMALL_CAPACITY:
            return False
        head = HEADER_AND_CHUNK.pack(
            WIRE_VERSION,
            frame.DATA | self._flag,
            0,
            self.epoch,
            path.token,
            sending.next_number,
            self.receiving.expected,
            network.window,
            kind,
            size,
            subject,
            argument,
        )
        data = head + body
        if not path.plain:
            data = b"".join(path.wrap([data[:HEADER_SIZE], data[HEADER_SIZE:]]))
        if not path.carrier.send_small(path.destination, data):
            return False
        self._count_sent(sending.add([chunk])[1])
        if not self.pathfinder.alert:
            self.pathfinder.watch()
        return True

    def _count_sent(self, size: int) -> None:
        self.receiving.owed = 0
        self.traffic.frames_sent += 1
        self.traffic.bytes_sent += size

    def _header(self, path: Path, kind: int, probe: int, number: int) -> bytes:
        expected, window = self.receiving.expected, self._network.window
        return HEADER.pack(
            WIRE_VERSION,
            kind | self._flag,
            probe,
            self.epoch,
            path.token,
            number,
            expected,
            window,
        )

    def signal(self, path: Path, kind: int, probe: int = 0) -> None:
        """Sends a frame that is only a header."""
        data = b"".join(path.wrap([self._header(path, kind, probe, 0)]))
        self._network.pool.signal((self, path.key, kind), path, data)

    def receive(self, arrival: Path, header: tuple[int, ...], data: memoryview) -> None:
        _, kind, probe, epoch, _, number, acknowledged, window = header
        kind &= ~frame.PINNED
        self._arrival = arrival
        if epoch != self.epoch and not self._meet(arrival, kind, probe, epoch):
            return
        sending, receiving = self.sending, self.receiving
        if kind == frame.DATA:  # first, as somebody is waiting for it
            if number == receiving.expected:
                receiving.expected = number + 1
                self.conversation.receive_frame(data)
                while receiving.early and (held := receiving.next_held()):
                    receiving.expected += 1
                    self.conversation.receive_frame(held)
            else:
                receiving.hold(number, data)
            self._count_received(len(data))
        sending.window = window
        if acknowledged > sending.acknowledged:
            sending.acknowledge(acknowledged)
            if self.conversation.outgoing.queued:
                self.wake()
        if kind == frame.PROBE:
            self.signal(arrival, frame.ANSWER, probe)
            self.pathfinder.probed(arrival)
        elif kind == frame.ANSWER:
            self.pathfinder.answered(probe)

    def _meet(self, arrival: Path, kind: int, probe: int, epoch: int) -> bool:
        """Settles a difference of epochs. True if the frame now belongs to ours."""
        if epoch < self.epoch:
            if kind in (frame.DATA, frame.PROBE):
                self.signal(arrival, frame.ANSWER, probe)
            return False
        if self.path is None and not self.receiving.expected and not self.receiving.early:
            self.epoch = epoch
        else:
            name = self.peer.name
            self.restart(PeerLost(f"node {name} had given this node up", name), epoch)
        return True

    def _count_received(self, size: int) -> None:
        receiving, traffic = self.receiving, self.traffic
        traffic.frames_received += 1
        traffic.bytes_received += size
        receiving.owed += size
        if receiving.owed >= ACK_BYTES:
            self.wake()
        if not self._ack_due:
            self._ack_due = True
            self._ack_alarm.within(ACK_DELAY)
            self.pathfinder.watch()

    def _acknowledge(self) -> None:
        self._ack_due = False
        if self.receiving.owed:
            self.acknowledge_now()

    def acknowledge_now(self) -> None:
        self.receiving.owed = 0
        if self._arrival is not None:
            self.signal(self._arrival, frame.ACK)
