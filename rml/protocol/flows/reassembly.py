"""Where the pieces of a large message go as they come in."""

from rml.fragment.codec import Chunk
from rml.fragment.frame import MalformedFrame
from rml.limits import PIECE, SLOW_BYTES, SLOW_TIME
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.mail import Parcel
from rml.protocol.mailboxes.mailbox import Mailbox


class Reassembly:
    """A large message whose pieces have not all been announced."""

    def __init__(self, serial: int, parcel: Parcel, mailbox: Mailbox) -> None:
        self.serial = serial
        self.parcel = parcel
        self.cost = 0  # of the room that is reserved for it
        self.aside = 0  # or, having lost that by being slow, the bytes that it may hold without
        self.stuck = 0  # its cost, if it is slow and cannot be put aside
        self.allowed = 0
        self.left = parcel.size
        self.timed = (0.0, 0)  # when its pace was last looked at, and what was left then
        self._mailbox = mailbox
        self._rest: Piece | None = None  # of one stretch of the arena for the whole message
        self._piece: Piece | None = None  # the one that fragments are filling
        self._filled = 0

    def next_piece(self, size: int) -> Piece:
        if self._piece or not 0 < size <= min(self.allowed, self.left, PIECE):
            raise MalformedFrame("a piece came that was not allowed")
        if self.cost and size < self.left == self.parcel.size:
            self._rest = self._mailbox.in_arena(self.left)
        self.allowed -= size
        self.left -= size
        rest = self._rest
        if rest is None or not rest.can_cut(size):
            self._release_rest()
            return Piece.private(size) if self.aside else self._mailbox.allocate(size)
        if self.left:
            return rest.cut(size)
        self._rest = None
        return rest

    def _release_rest(self) -> None:
        if self._rest is not None:
            self._rest.release()
            self._rest = None

    def slow(self, now: float) -> bool:
        since, left = self.timed
        if now - since < SLOW_TIME:
            return False
        self.timed = now, self.left
        return left - self.left < SLOW_BYTES

    def leave_arena(self) -> None:
        self._release_rest()
        pieces = self.parcel.pieces
        for index, piece in enumerate(pieces):
            pieces[index] = piece.leave_arena()

    def release(self) -> None:
        """It will never be whole. What a stream has brought is its mailbox's to release."""
        self._release_rest()
        if self._piece is not None:
            self._piece.release()
            self._piece = None
        if not self.parcel.streamed:
            self.parcel.release()

    def fill(self, fragment: Chunk) -> Piece | None:
        """The piece, once this fragment has made it whole."""
        if self._piece is None:
            self._piece, self._filled = self.next_piece(fragment.argument), 0
        piece, start = self._piece, self._filled
        self._filled += fragment.size
        if self._filled > piece.size:
            raise MalformedFrame("a fragment is longer than its piece")
        earlier = self.parcel.size - self.left - piece.size
        piece.write(start, fragment, 0 if self.parcel.streamed else earlier + start)
        if self._filled < piece.size:
            return None
        self._piece = None
        return piece
