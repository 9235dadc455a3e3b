"""The pieces of large messages that are on their way. They stay in the sender's memory, where
the receiver may read them for itself, until it has stored them."""

from typing import NamedTuple

from rml import limits
from rml.fragment import frame
from rml.protocol.carrier import Registration
from rml.protocol.conversation import Conversation
from rml.protocol.mover import Mover
from rml.protocol.multiplexer import Outbox

_SMALLEST_OFFER = 64 * limits.KIB


class Staged(NamedTuple):
    data: memoryview
    owner: object  # keeps the pages from being discarded


class Loans:
    def __init__(self, mover: Mover) -> None:
        self._mover = mover
        self._lent: dict[int, tuple[Staged, Registration | None]] = {}  # by position, in order

    def send(
        self, conversation: Conversation, outbox: Outbox, flow: int, position: int, piece: Staged
    ) -> None:
        size, path = len(piece.data), conversation.path
        offer = self._mover.lend(path, piece.data) if size >= _SMALLEST_OFFER else None
        self._lent[position] = (piece, offer)
        if path is not None and offer is not None:
            fields = (flow, size, path.carrier.name, offer.key, offer.base)
            conversation.call("offer", *fields, outbox=outbox)
            return
        for _, part in frame.fragments(piece.data):
            conversation.outgoing.post(outbox, (frame.FRAGMENT, flow, size, part))

    def settle(self, conversation: Conversation, stored: int) -> None:
        while self._lent and (position := next(iter(self._lent))) < stored:
            piece, offer = self._lent.pop(position)
            conversation.bulk_bytes["rma" if offer else "messages"] += len(piece.data)
            if offer is not None:
                offer.close()

    def reclaim(self, position: int) -> memoryview:
        """The piece that the receiver could not read for itself."""
        piece, offer = self._lent[position]
        self._lent[position] = (piece, None)
        if offer is not None:
            self._mover.bury(piece.data, offer)
        return piece.data

    def cancel(self) -> None:
        for position in self._lent:
            self.reclaim(position)
        self._lent.clear()
