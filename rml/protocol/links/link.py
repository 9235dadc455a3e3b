"""A link: one conduit to one peer. It numbers frames, and keeps them until they are acknowledged.

Rules:
- No numbered frame goes out until the peer has answered a probe in this epoch.
- A side that gives up moves to the next epoch. A side that sees a higher epoch adopts it. Either
  ends the conversation, unless it had not begun.
- Only an acknowledgement or an answer proves that a path works. A send's completion does not.
"""

from rml import limits
from rml.errors import DeliveryError
from rml.fragment import frame
from rml.fragment.codec import Chunk, Header, Span
from rml.fragment.fifo import Fifo
from rml.fragment.frame import DATA, HEADER_SIZE, SMALL_CAPACITY, SMALLEST_TAIL
from rml.fragment.multiplexer import Multiplexer, Sleeper
from rml.fragment.sequence import Receiving, Sending
from rml.fragment.transmitter import NO_SLOT
from rml.limits import FRAME_PAYLOAD, MAX_FRAME
from rml.protocol.links.conversation import Conversation, Traffic
from rml.protocol.links.paths import Path, Peer
from rml.protocol.links.relay import RelayQueue, RelayTotals
from rml.protocol.links.signals import Signals
from rml.protocol.timers import Alarm, Timers

# An acknowledgement waits this long, or for this many bytes, for a frame to ride on.
ACK_DELAY = 0.01
ACK_BYTES = limits.LINK_WINDOW // 4


class Shared:
    """What a node's links have in common, and the work that they leave for `DataPlane.flush`."""

    def __init__(self, timers: Timers) -> None:
        self.timers = timers
        self.signals = Signals(timers)
        self.relayed = RelayTotals()
        self.window = MAX_FRAME  # that each peer is given
        self.awake: Fifo[Link] = Fifo()  # these may have something to send
        self.stirred: dict[Link, None] = {}  # these have traffic, and are not being watched closely


class Link(Sleeper):
    def __init__(self, shared: Shared, peer: Peer, provider: str | None, epoch: int) -> None:
        super().__init__(shared.awake)
        self.peer = peer
        self.provider = provider  # None on the default link, which takes any path
        self.epoch = epoch
        self.traffic = Traffic()
        self.forwarded = RelayQueue(shared.relayed)
        self.arrival: Path | None = None  # of the latest frame
        # Its failover sets these.
        self.alert = False  # it is being watched closely, because frames are in flight
        self.problem: str | None = None  # why the peer cannot be reached
        self.given_up = False
        self._shared = shared
        self._flag = 0 if provider is None else frame.PINNED
        self._ack_alarm = Alarm(shared.timers, self._acknowledge)
        self._ack_due = False
        self._header = Header()
        self._sent_in_place: dict[Path, None] = {}
        self._begin()

    def _begin(self) -> None:
        self.path: Path | None = None  # set once the peer has answered in this epoch
        self.sending = Sending()
        self.receiving = Receiving()
        self.conversation = Conversation(self.peer.name, Multiplexer(self), self.traffic)

    def restart(self, error: DeliveryError, epoch: int) -> None:
        ended, self.epoch = self.conversation, epoch
        self._begin()
        self.forwarded.drop_all()
        while self._sent_in_place:  # the peer may still be in the old epoch
            path = self._sent_in_place.popitem()[0]
            path.carrier.void_tails(path.destination)
        ended.end(error)

    def use(self, path: Path) -> None:
        """Carries on over `path`, beginning with what may have been lost."""
        moved = self.path is None or self.path.key != path.key
        self.path = path
        self.traffic.replays += self.sending.replay()
        self.wake()
        if moved:
            self.sending.change_path(path.via is None)
        self.conversation.move(path)

    # Sending.

    def next_path(self, path: Path) -> Path:
        """For the next frame, if the link is on `path`. Small ones and others' keep to that."""
        spread, queued = self.conversation.spread, self.conversation.outgoing.queued
        if spread is None or self.forwarded.size:
            return path
        size = self.sending.next_unsent().size if self.sending.unsent else queued
        return spread.quickest(min(size, FRAME_PAYLOAD), path) if size >= SMALLEST_TAIL else path

    def transmit(self, path: Path, slot: int) -> int:
        """Sends the next frame that is due, and gives its size; or 0 if the carrier refuses."""
        numbered = self.sending.next_unsent()
        bulk = numbered.size >= SMALLEST_TAIL or path is not self.path
        rail = self.conversation.rail(path) if bulk else None
        header = self._head(path, DATA, 0 if rail is None else rail.next_ticket(), numbered.number)
        if slot == NO_SLOT or numbered.size <= SMALL_CAPACITY:
            sent = path.send_small(path.small_frame(header, numbered.chunks))
        else:
            sent = path.send(slot, header, numbered.chunks)
            if header.tail and path.in_place:
                self._sent_in_place[path] = None
        if not sent:
            if rail is not None:
                rail.refuse(numbered.size)
            return 0
        if rail is not None:
            rail.load_frame(numbered.size)
        self.sending.unsent -= 1
        self.receiving.owed = 0
        self.traffic.frames_sent += 1
        self.traffic.bytes_sent += numbered.size
        return numbered.size

    def _head(self, path: Path, kind: int, probe: int, number: int) -> Header:
        header = self._header
        header.kind, header.probe, header.epoch = kind | self._flag, probe, self.epoch
        header.token, header.number = path.token, number
        header.acknowledged, header.window = self.receiving.expected, self._shared.window
        return header

    def signal(self, path: Path, kind: int, probe: int = 0) -> None:
        data = path.small_frame(self._head(path, kind, probe, 0), [])
        self._shared.signals.send((self, path.key, kind), path, data)

    # Receiving.

    def receive(self, number: int, data: Span) -> list[Chunk]:
        """The chunks whose turn has come with this frame. Their bodies are only lent."""
        receiving = self.receiving
        if number != receiving.expected:
            receiving.hold(number, data)
            return []
        receiving.expected = number + 1
        chunks = Chunk.all_in(data, HEADER_SIZE)
        while receiving.early and (held := receiving.next_held()) is not None:
            receiving.expected += 1
            chunks += Chunk.all_in(held, HEADER_SIZE)
        return chunks

    def heard(self, acknowledged: int, window: int, size: int) -> None:
        """Takes in the rest of a header. A frame of data has a `size`, to be acknowledged."""
        sending, receiving = self.sending, self.receiving
        sending.window = window
        if acknowledged > sending.acknowledged:
            sending.acknowledge(acknowledged, self._shared.timers.now)
            if self.conversation.outgoing.queued:
                self.wake()
        if not size:
            return
        self.traffic.frames_received += 1
        self.traffic.bytes_received += size
        receiving.owed += size
        if self.owes_much():
            self.wake()
        if not self._ack_due:
            self._ack_due = True
            self._ack_alarm.within(ACK_DELAY)
            self._shared.stirred[self] = None

    def owes_much(self) -> bool:
        return self.receiving.owed >= min(ACK_BYTES, self._shared.window // 4)

    def _acknowledge(self) -> None:
        self._ack_due = False
        if self.receiving.owed:
            self.acknowledge_now()

    def acknowledge_now(self) -> None:
        self.receiving.owed = 0
        if self.arrival is not None:
            self.signal(self.arrival, frame.ACK)
