"""The area through which large sends, and puts and gets outside a region, reach the daemon."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rml import limits
from rml.fragment.extents import Extents
from rml.ipc.segment import STAGING_START

if TYPE_CHECKING:
    from rml.client.core import Core

_KEPT_WARM = 2 * limits.TRANSFER_WINDOW


class Staging:
    def __init__(self, core: "Core") -> None:
        self.view = core.segment.staging
        # Whatever found no room here or in the outbound ring, and tries again at each advance.
        self.blocked: dict[Callable[[], None], None] = {}
        self._core = core
        self._extents = Extents(len(self.view))
        self._sizes: dict[int, int] = {}
        core.handlers["unstaged"] = self.release

    def allocate(self, size: int) -> int | None:
        offset = self._extents.allocate(size)
        if offset is not None:
            self._sizes[offset] = size
        return offset

    def release(self, offset: int) -> None:
        self._extents.release(offset, self._sizes.pop(offset))
        if not (self._sizes or self._core.detached):
            for start, size in self._extents.trim(_KEPT_WARM):
                self._core.segment.mapping.discard(STAGING_START + start, size)

    def retry(self) -> None:
        blocked, self.blocked = self.blocked, {}
        for again in blocked:
            again()
