"""Streams of bytes over a link, for control connections that the network does not let through.

Each side has one piece under way at a time, which the other answers once it has taken it.
"""

from collections.abc import Callable

from rml import errors, limits
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.links.network import Network
from rml.protocol.shapes import Natural
from rml.protocol.timers import nothing


class Tunnel:
    def __init__(
        self, conversation: Conversation, number: int, forget: Callable[["Tunnel"], None]
    ) -> None:
        self.conversation = conversation
        self.number = number  # odd if the other side opened it
        self.changed: Callable[[], None] = nothing  # is called when one of the next three has
        self.busy = False  # the other side has yet to answer
        self.arrived: bytes | None = None
        self.ended = False
        self._forget = forget
        self._answer: Respond | None = None
        conversation.parties[self] = lambda _: self.end()

    def ask(self, call: Call, *fields: object) -> None:
        self.busy = True
        self.conversation.request(self._answered, call, self.number ^ 1, *fields)

    def send(self, piece: bytes) -> None:
        self.ask(Call.TUNNEL_DATA, piece)

    def _answered(self, result: object) -> None:
        self.busy = False
        if isinstance(result, Exception):
            self.end()
        self.changed()

    def receive(self, piece: bytes, answer: Respond) -> None:
        if self.arrived is not None or len(piece) > limits.TUNNEL_PIECE:
            raise MalformedFrame("it sent too much into a tunnel")
        self.arrived, self._answer = piece, answer
        self.changed()

    def taken(self) -> None:
        """Makes room for the next piece."""
        answer, self.arrived, self._answer = self._answer, None, None
        if answer:
            answer(None)

    def close(self) -> None:
        self.taken()
        if not self.ended:
            self.conversation.call(Call.TUNNEL_CLOSE, self.number ^ 1)
            self.end()

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            self.conversation.parties.pop(self, None)
            self._forget(self)
            self.changed()


class Tunnels:
    def __init__(self, network: Network) -> None:
        self.accept: Callable[[Tunnel], None] = Tunnel.close  # until the control plane runs
        self._network = network
        self._open: dict[Conversation, dict[int, Tunnel]] = {}

    def open(self, node: str) -> Tunnel:
        """It is busy until the other side has taken it. Raises DeliveryError."""
        conversation = self._network.conversation(node)
        tunnel = self._add(conversation, 2 * next(conversation.serials))
        tunnel.ask(Call.TUNNEL_OPEN)
        return tunnel

    def _add(self, conversation: Conversation, number: int) -> Tunnel:
        tunnels = self._open.setdefault(conversation, {})
        if len(tunnels) >= limits.TUNNELS:
            raise errors.DeliveryError("too many tunnels are open", conversation.node)
        tunnels[number] = Tunnel(conversation, number, self._forget)
        return tunnels[number]

    def _forget(self, tunnel: Tunnel) -> None:
        del self._open[tunnel.conversation][tunnel.number]
        if not self._open[tunnel.conversation]:
            del self._open[tunnel.conversation]

    def opened(self, conversation: Conversation, respond: Respond, number: Natural) -> None:
        if not number % 2 or number in self._open.get(conversation, ()):
            raise MalformedFrame("a tunnel was opened twice, or under one of our numbers")
        tunnel = self._add(conversation, number)
        respond(None)
        self.accept(tunnel)

    def data(
        self, conversation: Conversation, respond: Respond, number: Natural, piece: bytes
    ) -> None:
        tunnel = self._open.get(conversation, {}).get(number)
        if tunnel is None:
            raise errors.DeliveryError("the tunnel has closed")
        tunnel.receive(piece, respond)

    def closed(self, conversation: Conversation, number: Natural) -> None:
        if tunnel := self._open.get(conversation, {}).get(number):
            tunnel.end()
