"""Counting the mail that a failure has lost, for the first message that follows it.

The sender knows how many messages a failed flow had taken, and the receiver how many it had stored.
"""

from collections import OrderedDict
from dataclasses import astuple, dataclass
from itertools import count
from typing import TypeVar

from rml import limits
from rml.protocol.shapes import Natural

K = TypeVar("K")
V = TypeVar("V")

Ends = tuple[str, str, str]  # the source's name, and the destination's node and name
Claim = tuple[Natural, Natural, Natural]  # a Debt on the wire


@dataclass
class Debt:
    flow: int
    sent: int
    confirmed: int


class Debts:
    """The sender's side."""

    def __init__(self) -> None:
        self.flow_numbers = count(1)
        self._owed: OrderedDict[Ends, list[Debt]] = OrderedDict()

    def owe(self, ends: Ends, debts: list[Debt]) -> None:
        if debts:
            _remember(self._owed, ends, self._owed.get(ends, []) + debts)
            owed = self._owed[ends]
            while len(owed) > limits.GAP_FLOWS:  # the receiver can no longer correct these
                owed[:2] = [Debt(0, sum(each.sent - each.confirmed for each in owed[:2]), 0)]

    def take(self, ends: Ends) -> list[Debt]:
        return [debt for debt in self._owed.pop(ends, ()) if debt.sent > debt.confirmed]


def claims(debts: list[Debt]) -> list[Claim]:
    return list(map(astuple, debts))


class Receipts:
    """The receiver's side."""

    def __init__(self) -> None:
        # What broken flows had stored, by their daemon's life and their number.
        self.stored: OrderedDict[tuple[bytes, int], int] = OrderedDict()
        # Sources and mailboxes between which mail was under way, with the life of its daemon.
        self.cut_off: OrderedDict[tuple[str, str], bytes] = OrderedDict()


class Gap:
    """What may be missing before one flow's first message."""

    def __init__(
        self,
        receipts: Receipts,
        ends: tuple[str, str],
        life: bytes,
        flow: int,
        claimed: list[Claim],
    ) -> None:
        self._receipts = receipts
        self._ends = ends
        self._life = life
        self._flow = flow
        self._claimed = claimed
        self.untold = bool(claimed) or ends in receipts.cut_off

    def size(self) -> int:
        """A daemon that has ended took its count along, and we know only of one message."""
        stored, life = self._receipts.stored, self._life
        return (self._receipts.cut_off.get(self._ends, life) != life) + sum(
            max(sent - max(confirmed, stored.get((life, flow), 0)), 0)
            for flow, sent, confirmed in self._claimed
        )

    def told(self) -> None:
        """The sender may not hear that, and claim it again."""
        for flow, sent, _ in self._claimed:
            self._note(flow, sent)
        self._receipts.cut_off.pop(self._ends, None)
        self._claimed = []

    def leave_receipt(self, stored: int, more_was_coming: bool = False) -> None:
        """For the flow that follows this one, should it fail."""
        self._note(self._flow, stored)
        if more_was_coming and self._ends not in self._receipts.cut_off:
            _remember(self._receipts.cut_off, self._ends, self._life)

    def _note(self, flow: int, count: int) -> None:
        stored, key = self._receipts.stored, (self._life, flow)
        if flow:
            _remember(stored, key, max(count, stored.get(key, 0)))


def _remember(table: OrderedDict[K, V], key: K, value: V) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > limits.GAPS:
        table.popitem(last=False)
