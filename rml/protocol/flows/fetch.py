"""A piece that the receiver reads from the sender's memory."""

from collections.abc import Callable

from rml.fragment.frame import RECEIPT
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.rma import Operation, Rma
from rml.protocol.mailboxes.arena import Piece
from rml.protocol.mailboxes.mailbox import Mailbox

SLOW_READ = 0.05  # seconds


class Fetch(Operation):
    """Reads one piece straight from the sender's memory, or else asks for it in frames."""

    def __init__(
        self,
        rma: Rma,
        conversation: Conversation,
        mailbox: Mailbox,
        piece: Piece,
        place: tuple[int, int],  # the flow, and the piece's position in it
    ) -> None:
        Operation.__init__(self, rma, conversation)
        self.rationed = True  # frames share its connection, and would wait behind every piece
        self.piece = piece
        self._mailbox = mailbox
        self._place = place
        self._senders_ticket = 0
        self._began = rma.timers.now
        self._fetched: Callable[[], None] | None = None

    def take_up(self, way: int, key: int, base: int, fetched: Callable[[], None]) -> None:
        """`way` holds the sender's card, and above that its ticket."""
        self._fetched = fetched
        path, spread, card = self.conversation.path, self.conversation.spread, way & 0xFFFFFFFF
        if spread is not None and (rail := spread.reading_from(card)) is not None:
            path, self._senders_ticket = rail.path, way >> 32 & 0xFFFF
        if path is not None and path.rma and path.far_card_id == card:
            self._being_read = self.piece.hold()
            self.start(path, self.piece.view, key, base, False)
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
        if ok and self._senders_ticket and self._rail is not None:
            self._rail.signal(self.path, RECEIPT, self._senders_ticket)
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
            first, self.piece = self.piece, self._mailbox.allocate(len(self.piece.view))
            first.release()
        self.conversation.fetch(self._filled, self.piece.hold().view, Call.REFETCH, *self._place)

    def _filled(self, result: object) -> None:
        self.piece.release()
        self._answered(result)

    def _answered(self, result: object) -> None:
        fetched, self._fetched = self._fetched, None
        if fetched is not None and not isinstance(result, Exception):
            fetched()
