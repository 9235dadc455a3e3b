"""The area through which large sends, and puts and gets outside a region, reach the daemon."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from rml import limits
from rml.client.core.session import Session
from rml.formats.extents import Extents
from rml.ipc.segment import STAGING_START

_KEPT_WARM = 2 * limits.TRANSFER_WINDOW


class Staging:
    def __init__(self, session: Session) -> None:
        self.view = session.segment.staging
        # Whatever found no room here or in the outbound ring, and tries again at each advance.
        self.blocked: dict[Callable[[], None], None] = {}
        self._session = session
        self._extents = Extents(len(self.view))
        self._sizes: dict[int, int] = {}
        self._shares: Counter[str] = Counter()  # by node: bytes of transfers under way
        self._turns: dict[str, dict[Callable[[], None], None]] = {}  # those beyond a share

    def allocate(self, size: int) -> int | None:
        offset = self._extents.allocate(size)
        if offset is not None:
            self._sizes[offset] = size
        return offset

    def allocate_for(self, node: str, size: int, again: Callable[[], None]) -> int | None:
        """For a transfer, within shares that keep a dead node from holding up anything else."""
        if self._shares[node] >= limits.NODE_STAGING:
            self._turns.setdefault(node, {})[again] = None
            return None
        offset = self.allocate(size) if self._shares.total() < limits.TRANSFER_STAGING else None
        if offset is None:
            self.blocked[again] = None
        else:
            self._shares[node] += size
        return offset

    def end_share(self, node: str, size: int) -> None:
        """The pages themselves come back later, if the fabric may still touch them."""
        self._shares -= Counter({node: size})
        if node in self._turns:
            self.blocked[partial(self._give_turns, node)] = None

    def _give_turns(self, node: str) -> None:
        while node in self._turns and self._shares[node] < limits.NODE_STAGING:
            again = next(iter(self._turns[node]))
            self.end_turn(node, again)
            again()

    def end_turn(self, node: str, again: Callable[[], None]) -> None:
        if node in self._turns:
            self._turns[node].pop(again, None)
            if not self._turns[node]:
                del self._turns[node]

    def release(self, offset: int) -> None:
        self._extents.release(offset, self._sizes.pop(offset))
        if not self._sizes and self._session.life.state.attached:
            for start, size in self._extents.trim(_KEPT_WARM):
                self._session.segment.mapping.discard(STAGING_START + start, size)

    def retry(self) -> None:
        blocked, self.blocked = self.blocked, {}
        for again in blocked:
            again()
