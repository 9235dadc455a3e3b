"""Telling the daemon of long waits, so that it can show them when this process no longer could."""

import os
from collections.abc import Callable
from functools import partial
from itertools import count, islice
from typing import Any

from rml import limits
from rml.client.core.operation import Operation
from rml.client.core.session import Session
from rml.formats.notes import Command


class Board:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._numbers = count()
        self._shown: dict[Operation, tuple[int, Callable[[], None]]] = {}
        rank = os.environ.get("RML_RANK", "")
        self._rank = int(rank) if rank.isdecimal() and len(rank) < 10 else None

    def show(self, operations: list[Operation]) -> list[Operation]:
        """Gives what to `hide` when the wait ends."""
        shown, room = [], limits.WAITS - len(self._shown)
        ours = [each for each in operations if each.agenda is self._session.agenda]
        for part in islice([part for each in ours for part in _parts(each)], room):
            if not (part.finished or part in self._shown):
                fields = self._session.shielded(_describe, part)
                number, hide = self._shown[part] = next(self._numbers), partial(self.hide, [part])
                self._session.tell(Command.WAIT, number, self._rank, len(operations) > 1, *fields)
                part.when_done(hide)
                shown.append(part)
        return shown

    def hide(self, shown: list[Operation]) -> None:
        for part in shown:
            if part in self._shown:
                number, hide = self._shown.pop(part)
                part.forget_callback(hide)
                self._session.tell(Command.WAITED, number)


def _parts(operation: Operation) -> list[Operation]:
    """The whole stands for those that there is no room for."""
    parts = operation.parts()
    return parts if len(parts) <= limits.WAIT_PARTS else [operation, *parts[: limits.WAIT_PARTS]]


def _describe(operation: Operation) -> tuple[Any, ...]:
    return *operation.subject(), operation.awaited()[: limits.WAIT_TEXT]
