"""Counting the mail that a failure has lost, for the first message that follows it.

The sender knows how many messages a failed flow had taken, and the receiver how many it had stored.
"""

from collections import OrderedDict
from dataclasses import astuple, dataclass
from itertools import count
from typing import TypeVar

from rml import limits

K = TypeVar("K")
V = TypeVar("V")

Ends = tuple[str, str, str]  # the source's name, and the destination's node and name
Claim = tuple[int, int, int]  # a Debt on the wire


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
    """The receiver's side: what broken flows had stored, by their daemon's life and number."""

    def __init__(self) -> None:
        self._stored: OrderedDict[tuple[bytes, int], int] = OrderedDict()

    def note(self, life: bytes, flow: int, stored: int) -> None:
        if flow:
            _remember(self._stored, (life, flow), max(stored, self._stored.get((life, flow), 0)))

    def missed(self, life: bytes, claimed: list[Claim]) -> int:
        return sum(
            max(sent - max(confirmed, self._stored.get((life, flow), 0)), 0)
            for flow, sent, confirmed in claimed
        )

    def settle(self, life: bytes, claimed: list[Claim]) -> None:
        """The gap has been told. The sender may not hear that, and claim it again."""
        for flow, sent, _ in claimed:
            self.note(life, flow, sent)


def _remember(table: OrderedDict[K, V], key: K, value: V) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > limits.GAPS:
        table.popitem(last=False)
