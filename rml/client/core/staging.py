"""The area through which large sends, and puts and gets outside a region, reach the daemon."""

from collections import OrderedDict
from collections.abc import Callable

from rml import limits
from rml.client.core.session import Session
from rml.formats.extents import Extents
from rml.ipc.segment import PINNED
from rml.limits import SKEW

_KEPT_WARM = 2 * limits.TRANSFER_WINDOW

Again = Callable[[], object]


class Turns:
    """Whatever has found no room of one kind, and tries again in turn."""

    def __init__(self) -> None:
        self.taken = False
        self._waiting: OrderedDict[Again, None] = OrderedDict()

    def add(self, again: Again) -> None:
        self._waiting[again] = None
        self.taken = True

    def remove(self, again: Again) -> None:
        self._waiting.pop(again, None)
        self.taken = len(self._waiting) > 0

    def serve(self) -> None:
        """Until one has to wait again."""
        while self.taken:
            again = next(iter(self._waiting))
            self.remove(again)
            again()
            if again in self._waiting:
                return


class Staging:
    def __init__(self, session: Session) -> None:
        self.area = session.segment.staging
        self.for_ring = Turns()  # the outbound one
        self.for_pages = Turns()
        self._for_share = Turns()
        self._for_node: dict[str, Turns] = {}
        self._session = session
        self._extents = Extents(self.area.size)
        self._sizes: dict[int, int] = {}
        self._shares: dict[str, int] = {}  # by node: bytes of transfers under way
        self._shared = 0  # their sum

    def allocate(self, size: int) -> int | None:
        """None if it has to wait for pages; MemoryError if those cannot be mapped."""
        size += SKEW
        offset = self._extents.allocate(size)
        if offset is None:
            return None
        try:
            self.area.reach(offset + size)
        except MemoryError:
            self._extents.release(offset, size)
            raise
        self._sizes[offset] = size
        return offset + SKEW

    def allocate_for(self, node: str, size: int, again: Again) -> int | None:
        """For a transfer, within shares that keep a dead node from holding up anything else."""
        share = self._shares.get(node, 0)
        if share >= limits.NODE_STAGING:
            self._for_node.setdefault(node, Turns()).add(again)
        elif self._shared >= limits.TRANSFER_STAGING:
            self._for_share.add(again)
        elif (offset := self.allocate(size)) is None:
            self.for_pages.add(again)
        else:
            self._shares[node] = share + size
            self._shared += size
            return offset
        return None

    def end_share(self, node: str, size: int) -> None:
        """The pages themselves come back later, if the fabric may still touch them."""
        self._shared -= size
        if share := self._shares.pop(node) - size:
            self._shares[node] = share
        if node in self._for_node:
            self._session.agenda.callbacks.append(self._for_node[node].serve)

    def end_turn(self, node: str, again: Again) -> None:
        self._for_share.remove(again)
        self.for_pages.remove(again)
        if node in self._for_node:
            self._for_node[node].remove(again)
            if not self._for_node[node].taken:
                del self._for_node[node]

    def release(self, offset: int) -> None:
        offset -= SKEW
        self._extents.release(offset, self._sizes.pop(offset))
        if (
            not self._sizes
            and self._extents.touched > _KEPT_WARM
            and self._session.life.state.attached
            and not self._session.port.word(PINNED)
        ):
            for start, size in self._extents.trim(_KEPT_WARM):  # one stretch at most
                self.area.discard(start, size)
                self.area.shrink(_KEPT_WARM)

    def blocked(self) -> bool:
        return self.for_ring.taken or self.for_pages.taken or self._for_share.taken

    def retry(self) -> None:
        self.for_ring.serve()
        self.for_pages.serve()
        self._for_share.serve()
