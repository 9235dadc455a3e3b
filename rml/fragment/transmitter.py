"""How frames leave. Compiled code reaches a compiled subclass without the interpreter."""

from typing import Any

from rml.fragment.codec import Chunk, Draft

NO_SLOT = -1  # a small frame needs none


class Transmitter:
    """Sends are best effort. False or None means "not now": make progress, and try again.

    This one passes each call on to an object in plain Python."""

    def __init__(self, plain: Any) -> None:
        self._plain = plain

    def send_small(self, to: Any, frame: bytes) -> bool:
        return bool(self._plain.send_small(to, frame))

    def slot_ready(self, slot: int) -> bool:
        return bool(self._plain.slot_ready(slot))

    def draft(self, slot: int, to: Any) -> Draft | None:
        """Where to write the next frame."""
        draft: Draft | None = self._plain.draft(slot, to)
        return draft

    def send_draft(self, slot: int, to: Any, tail: Chunk | None, tail_at: int) -> bool:
        """With `tail` put in, which is read for as long as the send takes."""
        return bool(self._plain.send_draft(slot, to, tail, tail_at))
