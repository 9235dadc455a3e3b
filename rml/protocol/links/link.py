"""A link: one conduit to one peer. It numbers frames, and keeps them until they are acknowledged.

Rules:
- No numbered frame goes out until the peer has answered a probe in this epoch.
- A side that gives up moves to the next epoch. A side that sees a higher epoch adopts it. Either
  ends the conversation, unless it had not begun.
- Only an acknowledgement or an answer proves that a path works. A send's completion does not.
"""

from functools import partial

from rml import limits
from rml.errors import DeliveryError
from rml.fragment import frame
from rml.fragment.frame import CHUNK, HEADER, HEADER_SIZE, SMALL_CAPACITY, Chunk
from rml.fragment.multiplexer import Multiplexer
from rml.fragment.sequence import Frame, Receiving, Sending
from rml.limits import WIRE_VERSION
from rml.protocol.links.conversation import Conversation, Traffic
from rml.protocol.links.paths import Path, Peer
from rml.protocol.links.relay import RelayQueue, RelayTotals
from rml.protocol.links.signals import Signals
from rml.protocol.timers import Alarm, Timers

# An acknowledgement waits this long, or for this many bytes, for a frame to ride on.
ACK_DELAY = 0.01
ACK_BYTES = 64 * 1024


class Shared:
    """What a node's links have in common, and the work that they leave for `Network.flush`."""

    def __init__(self, timers: Timers) -> None:
        self.timers = timers
        self.signals = Signals(timers)
        self.relayed = RelayTotals()
        self.window = limits.MAX_FRAME  # that each peer is given
        self.awake: dict[Link, None] = {}  # these may have something to send
        self.stirred: dict[Link, None] = {}  # these have traffic, and are not being watched closely


class Link:
    def __init__(self, shared: Shared, peer: Peer, provider: str | None, epoch: int) -> None:
        self.peer = peer
        self.provider = provider  # None on the default link, which takes any path
        self.epoch = epoch
        self.traffic = Traffic()
        self.forwarded = RelayQueue(shared.relayed)
        self.arrival: Path | None = None  # of the latest frame
        self.wake = partial(shared.awake.__setitem__, self, None)
        # Its failover sets these.
        self.alert = False  # it is being watched closely, because frames are in flight
        self.problem: str | None = None  # why the peer cannot be reached
        self.given_up = False
        self._shared = shared
        self._flag = 0 if provider is None else frame.PINNED
        self._ack_alarm = Alarm(shared.timers, self._acknowledge)
        self._ack_due = False
        self._begin()

    def _begin(self) -> None:
        self.path: Path | None = None  # set once the peer has answered in this epoch
        self.sending = Sending()
        self.receiving = Receiving()
        self.conversation = Conversation(self.peer.name, Multiplexer(self.wake), self.traffic)

    def restart(self, error: DeliveryError, epoch: int) -> None:
        ended, self.epoch = self.conversation, epoch
        self._begin()
        self.forwarded.drop_all()
        ended.end(error)

    def use(self, path: Path) -> None:
        """Carries on over `path`, beginning with what may have been lost."""
        moved = self.path is None or self.path.key != path.key
        self.path = path
        self.traffic.replays += self.sending.replay()
        self.wake()
        if moved:
            self.conversation.move(path)

    # Sending.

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

    def send_alone(self, chunk: Chunk) -> bool:
        """Sends a small chunk at once, if the link has nothing else to do. Its body is padded.

        Somebody is probably waiting for it, so the records are kept only after it has left."""
        path, sending, shared = self.path, self.sending, self._shared
        kind, subject, argument, body = chunk
        size = len(body)
        busy = sending.unacknowledged or self.conversation.outgoing.queued or shared.signals.waiting
        if busy or path is None or CHUNK.size + size > SMALL_CAPACITY:
            return False
        data = self._header(path, frame.DATA, 0, sending.next_number)
        data += CHUNK.pack(kind, size, subject, argument) + body
        if not path.plain:
            data = b"".join(path.wrap([data[:HEADER_SIZE], data[HEADER_SIZE:]]))
        if not path.carrier.send_small(path.destination, data):
            return False
        self._count_sent(sending.add([chunk])[1])
        if not self.alert:
            shared.stirred[self] = None
        return True

    def _count_sent(self, size: int) -> None:
        self.receiving.owed = 0
        self.traffic.frames_sent += 1
        self.traffic.bytes_sent += size

    def _header(self, path: Path, kind: int, probe: int, number: int) -> bytes:
        kind, expected, window = kind | self._flag, self.receiving.expected, self._shared.window
        return HEADER.pack(
            WIRE_VERSION, kind, probe, self.epoch, path.token, number, expected, window
        )

    def signal(self, path: Path, kind: int, probe: int = 0) -> None:
        data = b"".join(path.wrap([self._header(path, kind, probe, 0)]))
        self._shared.signals.send((self, path.key, kind), path, data)

    # Receiving.

    def receive(self, number: int, data: memoryview) -> list[Chunk]:
        """The chunks whose turn has come with this frame. Their bodies are only lent."""
        receiving = self.receiving
        if number != receiving.expected:
            receiving.hold(number, data)
            return []
        receiving.expected = number + 1
        chunks = frame.decode_chunks(data)
        while receiving.early and (held := receiving.next_held()):
            receiving.expected += 1
            chunks += frame.decode_chunks(held)
        return chunks

    def heard(self, acknowledged: int, window: int, size: int = 0) -> None:
        """Takes in the rest of a header. A frame of data has a `size`, to be acknowledged."""
        sending, receiving = self.sending, self.receiving
        sending.window = window
        if acknowledged > sending.acknowledged:
            sending.acknowledge(acknowledged)
            if self.conversation.outgoing.queued:
                self.wake()
        if not size:
            return
        self.traffic.frames_received += 1
        self.traffic.bytes_received += size
        receiving.owed += size
        if receiving.owed >= ACK_BYTES:
            self.wake()
        if not self._ack_due:
            self._ack_due = True
            self._ack_alarm.within(ACK_DELAY)
            self._shared.stirred[self] = None

    def _acknowledge(self) -> None:
        self._ack_due = False
        if self.receiving.owed:
            self.acknowledge_now()

    def acknowledge_now(self) -> None:
        self.receiving.owed = 0
        if self.arrival is not None:
            self.signal(self.arrival, frame.ACK)
