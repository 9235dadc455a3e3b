"""The pieces of large messages that are on their way. They stay in the sender's memory, where
the receiver may read them for itself, until it has stored them."""

from rml import limits
from rml.formats.records import Bytes
from rml.fragment.codec import Span
from rml.fragment.fifo import Fifo
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.carrier import Registration
from rml.protocol.links.conversation import Conversation, Traffic
from rml.protocol.links.rma import Rma

_SMALLEST_OFFER = 64 * limits.KIB
_PROMPT = 0.005  # seconds from sending a piece to hearing that it is stored


class Pages:
    """They outlive their client for as long as they are held."""

    def __init__(self, memory: Bytes, holds: int) -> None:
        self.memory = Span(memory)
        self.holds = holds

    def hold(self) -> None:
        self.holds += 1

    def release(self) -> None:
        assert self.holds
        self.holds -= 1
        if not self.holds:
            self.let_go()

    def let_go(self) -> None:
        raise NotImplementedError


class Staged:
    """A piece in its sender's memory. A flow holds its pages from accepting it to the end."""

    def __init__(self, pages: Pages, offset: int, size: int) -> None:
        if offset + size > pages.memory.size:
            raise ValueError("it names memory outside its staging area")
        self.pages = pages
        self.memory = pages.memory  # which stays mapped for it, though the pages be mapped anew
        self.offset = offset
        self.size = size
        self.position = 0  # in its flow, once it is on its way
        self.sent_at = 0.0
        self.registration: Registration | None = None

    @property
    def view(self) -> memoryview:
        return self.memory.view(self.offset, self.offset + self.size)


class Offers:
    def __init__(self, rma: Rma) -> None:
        self._rma = rma
        self._pieces: Fifo[Staged] = Fifo()
        self._prompt = False  # the latest piece was

    def offer(
        self, conversation: Conversation, position: int, piece: Staged
    ) -> tuple[int, int, int] | None:
        """The card, key and address by which the receiver can read the piece, if it should."""
        path = conversation.quickest(piece.size)
        if path is None or not path.rma or piece.size < _SMALLEST_OFFER:
            return None
        # Beside frames that are sent in place, a read spares only a copy, and costs a round trip.
        # That pays behind other pieces, on a path that is short and fast.
        if path.in_place and not (self._prompt and self._pieces.length):
            return None
        piece.registration = offer = self._rma.lend(path, piece.view)
        if offer is None:
            return None
        self.keep(position, piece)
        rail = conversation.rail(path)
        ticket = 0 if rail is None else rail.load(piece.size)
        return path.card_id | ticket << 32, offer.key, offer.base

    def keep(self, position: int, piece: Staged) -> None:
        piece.position, piece.sent_at = position, self._rma.timers.now
        self._pieces.push(piece)

    def settle(self, stored: int, traffic: Traffic) -> None:
        while self._pieces.length:
            piece = self._pieces.at(0)
            if piece.position >= stored:
                return
            self._pieces.pop()
            self._prompt = self._rma.timers.now - piece.sent_at < _PROMPT
            if piece.registration is None:
                traffic.message_bytes += piece.size
            else:
                traffic.rma_bytes += piece.size
                piece.registration.close()
            piece.pages.release()

    def reclaim(self, position: int) -> memoryview:
        """The piece that the receiver could not read for itself."""
        for at in range(self._pieces.length):
            piece = self._pieces.at(at)
            if piece.position == position:
                self._withdraw(piece)
                return piece.view
        raise MalformedFrame("it asks for a piece that is not on its way")

    def _withdraw(self, piece: Staged) -> None:
        offer, piece.registration = piece.registration, None
        if offer is not None:
            self._rma.bury(piece.view, offer)

    def pin(self) -> None:
        """Their pages are never released."""
        for at in range(self._pieces.length):
            piece = self._pieces.at(at)
            piece.pages.hold()

    def cancel(self) -> None:
        while self._pieces.length:
            piece = self._pieces.pop()
            self._withdraw(piece)
            piece.pages.release()
