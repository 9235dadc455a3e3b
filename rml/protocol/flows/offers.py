"""The pieces of large messages that are on their way. They stay in the sender's memory, where
the receiver may read them for itself, until it has stored them."""

from rml import limits
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.carrier import Registration
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.paths import Path
from rml.protocol.links.rma import Lent, Mover

_SMALLEST_OFFER = 64 * limits.KIB


class Loans:
    def __init__(self, mover: Mover) -> None:
        self._mover = mover
        self._lent: dict[int, tuple[Lent, Registration | None]] = {}  # by position, in order

    def lend(self, path: Path | None, position: int, piece: Lent) -> tuple[str, int, int] | None:
        """The provider, key and address by which the receiver can read the piece, if it can."""
        offer = self._mover.lend(path, piece.view) if len(piece.view) >= _SMALLEST_OFFER else None
        self._lent[position] = (piece, offer)
        return None if path is None or offer is None else (path.carrier.name, offer.key, offer.base)

    def settle(self, conversation: Conversation, stored: int) -> None:
        while self._lent and (position := next(iter(self._lent))) < stored:
            piece, offer = self._lent.pop(position)
            conversation.bulk_bytes["rma" if offer else "messages"] += len(piece.view)
            if offer is not None:
                offer.close()

    def reclaim(self, position: int) -> memoryview:
        """The piece that the receiver could not read for itself."""
        if position not in self._lent:
            raise MalformedFrame("it asks for a piece that is not on its way")
        piece, offer = self._lent[position]
        self._lent[position] = (piece, None)
        if offer is not None:
            self._mover.bury(piece.view, offer)
        return piece.view

    def cancel(self) -> None:
        for position in self._lent:
            self.reclaim(position)
        self._lent.clear()
