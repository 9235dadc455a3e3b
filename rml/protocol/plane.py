"""What a node does for every frame. It leaves compiled code only for what needs a decision."""

from collections.abc import Callable

from rml import limits
from rml.fragment.codec import Sink, Span
from rml.fragment.frame import RECEIPT, SMALLEST_TAIL
from rml.protocol.dispatch import Dispatcher
from rml.protocol.links.carrier import Carrier
from rml.protocol.links.network import Network

_LOOPBACK_TURN = 2 * limits.MIB  # bytes moved within the node before others get a turn


class DataPlane:
    def __init__(
        self, network: Network, dispatcher: Dispatcher, take_news: Callable[[], None]
    ) -> None:
        self._intake = network.intake
        self._scheduler = network.scheduler
        self._shared = network.shared
        self._loopback = network.loopback
        self._changed = network.contacts.changed
        self._failover = network.failover
        self._dispatcher = dispatcher
        self.in_bulk = False  # the latest frame was a large one
        self._take_news = take_news

    def receive(self, carrier: Carrier, data: Span) -> None:
        """Takes a frame, which is only lent."""
        link = self._intake.admit(carrier, data, None)
        if link is None:
            if self._changed:  # a probe's answer has brought a node back
                self._take_news()
            return
        header, data = self._intake.header, self._intake.data
        self.in_bulk = data.size >= SMALLEST_TAIL
        try:
            self._dispatcher.dispatch(link.conversation, link.receive(header.number, data))
            link.heard(header.acknowledged, header.window, data.size)  # last: somebody waits
            if header.probe and link.arrival is not None:  # it has a ticket
                link.signal(link.arrival, RECEIPT, header.probe)
        except Exception as error:
            self._intake.refuse(link, error)

    def flush(self) -> bool:
        """Sends what can be sent. True if there is more to do at once."""
        if self._changed:
            self._take_news()
        local = self._loopback.outgoing
        if local.queued:
            self._dispatcher.dispatch(self._loopback, local.take(_LOOPBACK_TURN, False))
        self._scheduler.flush()
        while self._shared.stirred:
            self._failover(self._shared.stirred.popitem()[0]).watch()
        return local.queued > 0


class Inlet(Sink):
    """For the frames of one carrier."""

    def __init__(self, plane: DataPlane, carrier: Carrier) -> None:
        self._plane = plane
        self._carrier = carrier

    def take(self, frame: Span) -> None:
        self._plane.receive(self._carrier, frame)
