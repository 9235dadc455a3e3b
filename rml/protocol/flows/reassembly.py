"""How the pieces of a large message come in: as fragments, or read from the sender's memory."""

from collections.abc import Callable

from rml import limits
from rml.formats.records import Bytes
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.rma import Operation, Rma
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.mail import Parcel

SLOW_READ = 0.05  # seconds

Allocate = Callable[[int], Piece]


class Reassembly:
    """A large message whose pieces have not all been announced."""

    def __init__(self, serial: int, parcel: Parcel, allocate: Allocate) -> None:
        self.serial = serial
        self.parcel = parcel
        self.cost = 0  # of the room that is reserved for it
        self.aside = 0  # or, having lost that by being slow, the bytes that it may hold without
        self.stuck = 0  # its cost, if it is slow and cannot be put aside
        self.allowed = 0
        self.left = parcel.size
        self.timed = (0.0, 0)  # when its pace was last looked at, and what was left then
        self._allocate = allocate
        self._piece: Piece | None = None  # the one that fragments are filling
        self._filled = 0

    def next_piece(self, size: int) -> Piece:
        if self._piece or not 0 < size <= min(self.allowed, self.left, limits.PIECE):
            raise MalformedFrame("a piece came that was not allowed")
        self.allowed -= size
        self.left -= size
        return Piece.private(size) if self.aside else self._allocate(size)

    def slow(self, now: float) -> bool:
        since, left = self.timed
        if now - since < limits.SLOW_TIME:
            return False
        self.timed = now, self.left
        return left - self.left < limits.SLOW_BYTES

    def leave_arena(self) -> None:
        pieces = self.parcel.pieces
        for index, piece in enumerate(pieces):
            pieces[index] = piece.leave_arena()

    def release(self) -> None:
        """It will never be whole. What a stream has brought is its mailbox's to release."""
        if self._piece is not None:
            self._piece.release()
            self._piece = None
        if not self.parcel.streamed:
            self.parcel.release()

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


class Fetch(Operation):
    """Reads one piece straight from the sender's memory, or else asks for it in frames."""

    def __init__(
        self,
        rma: Rma,
        conversation: Conversation,
        allocate: Allocate,
        piece: Piece,
        place: tuple[int, int],  # the flow, and the piece's position in it
    ) -> None:
        super().__init__(rma, conversation)
        self.piece = piece
        self._allocate = allocate
        self._place = place
        self._began = rma.timers.now
        self._fetched: Callable[[], None] | None = None

    def take_up(self, provider: int, key: int, base: int, fetched: Callable[[], None]) -> None:
        self._fetched = fetched
        path = self.conversation.path
        if path is not None and path.rma and path.provider_id == provider:
            self._being_read = self.piece.hold()
            self.start(self.piece.view, (key, base), write=False)
        else:
            self._ask_for_frames()

    def release(self) -> None:
        """The piece is not wanted any more."""
        self._fetched = None
        self.piece.release()

    def done(self, ok: bool) -> None:
        self._being_read.release()
        if self.stranded:
            return
        if not ok:
            self._ask_for_frames()
        elif self.rma.timers.now - self._began < SLOW_READ:
            self._answered(None)
        elif not self.conversation.fate:
            # The sender may have given us up meanwhile and used its memory again, which does
            # not stop a read that has begun. An answer in this epoch shows that it has not.
            self.conversation.request(self._answered, Call.PING)

    def given_up(self) -> None:
        self._ask_for_frames()

    def _ask_for_frames(self) -> None:
        if self._fetched is None or self.conversation.fate:
            return
        if self.stranded:  # the provider may yet write to the first one
            first, self.piece = self.piece, self._allocate(len(self.piece.view))
            first.release()
        self.conversation.fetch(self._filled, self.piece.hold().view, Call.REFETCH, *self._place)

    def _filled(self, result: object) -> None:
        self.piece.release()
        self._answered(result)

    def _answered(self, result: object) -> None:
        fetched, self._fetched = self._fetched, None
        if fetched is not None and not isinstance(result, Exception):
            fetched()
