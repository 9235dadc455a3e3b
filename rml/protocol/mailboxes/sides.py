"""What a mailbox needs of its client, and of the flows into it."""

from collections.abc import Callable
from typing import Any, Protocol

from rml import errors
from rml.formats.notes import Notice
from rml.protocol.mailboxes.arena import Arena
from rml.protocol.mailboxes.mail import Origin


class Reader:
    """The attached client."""

    arena: Arena

    def show(self, channel: int, number: int, label: bytes, batch: bytes) -> bool:
        raise NotImplementedError

    def marks(self, shown: int) -> list[tuple[int, int, int]]:
        raise NotImplementedError

    def waits_for(self, lane: int) -> bool:
        raise NotImplementedError

    def waits_to_send(self) -> bool:
        raise NotImplementedError

    def has_marked_all(self) -> bool:
        raise NotImplementedError

    def begin_withdrawal(self) -> None:
        raise NotImplementedError

    def notify(self, notice: Notice, *fields: Any) -> None:
        raise NotImplementedError

    def set_more(self, more: bool) -> None:
        raise NotImplementedError

    def set_stalled(self, stalled: bool) -> None:
        raise NotImplementedError


class Sender(Protocol):
    """A flow into the mailbox."""

    origin: Origin

    @property
    def need(self) -> int | None: ...
    def seek(self, round_: int, tags: list[int] | None) -> None: ...
    def overdraw(self, amount: int) -> None: ...
    def leave_receipt(self) -> None: ...
    def end(self, error: errors.DeliveryError, untaken: list[int]) -> Callable[[], None]: ...
    def refuse(self, error: errors.DeliveryError) -> None: ...
