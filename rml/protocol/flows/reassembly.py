"""How the pieces of a large message come in: as fragments, or read from the sender's memory."""

from collections.abc import Callable

from rml import limits
from rml.formats.records import Bytes
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.rma import Mover, Rma
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.mail import Parcel
from rml.protocol.timers import nothing

SLOW_READ = 0.05  # seconds

Allocate = Callable[[int], Piece]


class Assembly:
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
        self.parcel.pieces = [piece.outside_arena() for piece in self.parcel.pieces]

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


class Fetch(Rma):
    """Reads one piece straight from the sender's memory, or else asks for it in frames."""

    def __init__(
        self,
        mover: Mover,
        conversation: Conversation,
        allocate: Allocate,
        piece: Piece,
        place: tuple[int, int],  # the flow, and the piece's position in it
    ) -> None:
        super().__init__(mover, conversation)
        self.piece = piece
        self._allocate = allocate
        self._place = place
        self._began = mover.timers.now

    def take_up(self, provider: str, key: int, base: int, fetched: Callable[[], None]) -> None:
        self._fetched = fetched
        path = self.conversation.path
        if path is not None and path.rma and path.carrier.name == provider:
            self.start(self.piece, (key, base), write=False)
        else:
            self._ask_for_frames()

    def done(self, ok: bool) -> None:
        if self.stranded:
            return
        if not ok:
            self._ask_for_frames()
        elif self.mover.timers.now - self._began < SLOW_READ:
            self._answered(None)
        elif not self.conversation.over:
            # The sender may have given us up meanwhile and used its memory again, which does
            # not stop a read that has begun. An answer in this epoch shows that it has not.
            self.conversation.request(self._answered, "ping")

    def given_up(self) -> None:
        self._ask_for_frames()

    def _ask_for_frames(self) -> None:
        conversation = self.conversation
        if not conversation.over and self._place[0] in conversation.inflows:
            if self.stranded:  # the provider may yet write to the first one
                self.piece = self._allocate(len(self.piece.view))
            self.mover.fetch(conversation, self.piece, self._answered, "refetch", *self._place)

    def _answered(self, result: object) -> None:
        fetched, self._fetched = self._fetched, nothing  # a cycle would keep the pages in use
        if not isinstance(result, Exception):
            fetched()
