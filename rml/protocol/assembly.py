"""How the pieces of a large message come in: as fragments, or read from the sender's memory."""

from collections.abc import Callable

from rml import limits
from rml.fragment.frame import Bytes, MalformedFrame
from rml.protocol.arena import Piece
from rml.protocol.conversation import Conversation
from rml.protocol.mail import Parcel
from rml.protocol.mover import Mover
from rml.protocol.timers import Timers

SLOW_READ = 0.05  # seconds

Allocate = Callable[[int], Piece]


class Assembly:
    """A large message whose pieces have not all been announced."""

    def __init__(self, serial: int, parcel: Parcel, allocate: Allocate) -> None:
        self.serial = serial
        self.parcel = parcel
        self.cost = 0  # of the room that has been set aside for it
        self.allowed = 0
        self.left = parcel.size
        self._allocate = allocate
        self._piece: Piece | None = None  # the one that fragments are filling
        self._filled = 0

    def next_piece(self, size: int) -> Piece:
        if self._piece or not 0 < size <= min(self.allowed, self.left, limits.PIECE):
            raise MalformedFrame("a piece came that was not allowed")
        self.allowed -= size
        self.left -= size
        return self._allocate(size)

    def fill(self, piece_size: int, body: Bytes) -> Piece | None:
        """The piece, once this fragment has made it whole."""
        if self._piece is None:
            self._piece, self._filled = self.next_piece(piece_size), 0
        piece, start = self._piece, self._filled
        self._filled += len(body)
        if self._filled > len(piece.view):
            raise MalformedFrame("a fragment is longer than its piece")
        piece.view[start : self._filled] = body
        if self._filled < len(piece.view):
            return None
        self._piece = None
        return piece


class Fetch:
    """Reads one piece straight from the sender's memory, or else asks for it in frames."""

    def __init__(
        self,
        conversation: Conversation,
        mover: Mover,
        timers: Timers,
        allocate: Allocate,
        piece: Piece,
        place: tuple[int, int],  # the flow, and the piece's position in it
    ) -> None:
        self.piece = piece
        self._conversation = conversation
        self._mover = mover
        self._timers = timers
        self._allocate = allocate
        self._place = place

    def start(self, offer: tuple[str, int, int], done: Callable[[], None]) -> None:
        conversation, began = self._conversation, self._timers.now

        def answered(result: object) -> None:
            if not isinstance(result, Exception):
                done()

        def read(result: object) -> None:
            if self._timers.now - began < SLOW_READ:
                done()
            elif not conversation.over:
                # The sender may have given us up meanwhile and used its memory again, which does
                # not stop a read that has begun. An answer in this epoch shows that it has not.
                conversation.request(answered, "ping")

        def ask_for_frames(let_go: bool) -> None:
            if not conversation.over and self._place[0] in conversation.inflows:
                if not let_go:
                    self.piece = self._allocate(len(self.piece.view))
                self._mover.fetch(conversation, self.piece, answered, "refetch", *self._place)

        self._mover.read_piece(conversation, self.piece, offer, read, ask_for_frames)
