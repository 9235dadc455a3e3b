"""The pieces of large messages that are on their way. They stay in the sender's memory, where
the receiver may read them for itself, until it has stored them."""

from typing import NamedTuple, Protocol

from rml import limits
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.carrier import Registration
from rml.protocol.links.conversation import Traffic
from rml.protocol.links.paths import Path
from rml.protocol.links.rma import Rma

_SMALLEST_OFFER = 64 * limits.KIB


class Pages(Protocol):
    """They outlive their client for as long as they are held."""

    def hold(self) -> None: ...
    def release(self) -> None: ...


class Staged(NamedTuple):
    """A piece in its sender's memory. A flow holds its pages from accepting it to the end."""

    view: memoryview
    pages: Pages


class Offers:
    def __init__(self, rma: Rma) -> None:
        self._rma = rma
        self._pieces: dict[int, tuple[Staged, Registration | None]] = {}  # by position, in order

    def offer(self, path: Path | None, position: int, piece: Staged) -> tuple[int, int, int] | None:
        """The provider, key and address by which the receiver can read the piece, if it can."""
        offer = self._rma.lend(path, piece.view) if len(piece.view) >= _SMALLEST_OFFER else None
        if path is None or offer is None:
            return None
        self._pieces[position] = (piece, offer)
        return path.provider_id, offer.key, offer.base

    def keep(self, position: int, piece: Staged) -> None:
        """One that goes in frames."""
        self._pieces[position] = (piece, None)

    def settle(self, stored: int, traffic: Traffic) -> None:
        while self._pieces and (position := next(iter(self._pieces))) < stored:
            piece, offer = self._pieces.pop(position)
            if offer is None:
                traffic.message_bytes += len(piece.view)
            else:
                traffic.rma_bytes += len(piece.view)
                offer.close()
            piece.pages.release()

    def reclaim(self, position: int) -> memoryview:
        """The piece that the receiver could not read for itself."""
        if position not in self._pieces:
            raise MalformedFrame("it asks for a piece that is not on its way")
        piece, offer = self._pieces[position]
        self.keep(position, piece)
        if offer is not None:
            self._rma.bury(piece.view, offer)
        return piece.view

    def cancel(self) -> None:
        for position, (piece, _) in self._pieces.items():
            self.reclaim(position)
            piece.pages.release()
        self._pieces.clear()
