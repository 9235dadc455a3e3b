"""What a flow has accepted and cannot send yet, and the search of it for a receive's message."""

from array import array
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from rml import limits
from rml.formats import records
from rml.protocol.flows.offers import Staged

Tags = frozenset[int] | None  # None for any


@dataclass
class Batch:
    data: bytes
    messages: int

    @property
    def cost(self) -> int:
        return len(self.data) + limits.BATCH_OVERHEAD

    @cached_property
    def tags(self) -> "array[int]":
        return array("Q", records.tags(self.data))

    def cut(self, count: int) -> list["Batch"]:
        """The first `count` messages, and the rest."""
        size = sum(map(len, records.split(self.data)[:count]))
        return [Batch(self.data[:size], count), Batch(self.data[size:], self.messages - count)]


class Begin(NamedTuple):
    data: bytes  # always empty: every item has the `data` that it takes up
    tag: int
    size: int


class Part(NamedTuple):
    data: memoryview
    piece: Staged


class Abort(NamedTuple):
    data: bytes
    skipped: int


Item = Batch | Begin | Part | Abort


def cost_before(queue: deque[Item], tags: Tags) -> tuple[int, bool]:
    """The room that the messages before the first with such a tag need, and whether there is one.

    A batch at the head is cut so that it holds only such messages, or none."""
    if queue and isinstance(head := queue[0], Batch) and tags and not tags.isdisjoint(head.tags):
        wanted = head.tags[0] in tags
        alike = len(list(takewhile(lambda tag: (tag in tags) == wanted, head.tags)))
        if alike < head.messages:
            queue.popleft()
            queue.extendleft(reversed(head.cut(alike)))
    cost = 0
    for item in queue:
        if isinstance(item, Batch):
            if tags is None or not tags.isdisjoint(item.tags):
                return cost, True
            cost += item.cost
        elif isinstance(item, Begin):
            if tags is None or item.tag in tags:
                return cost, True
            cost += item.size + limits.PARCEL_OVERHEAD
    return cost, False


def leading_cost(queue: deque[Item], most: int) -> int:
    """That of the batches at the head which `most` covers, or else of the first."""
    total = 0
    for item in queue:
        if not isinstance(item, Batch) or (total and total + item.cost > most):
            break
        total += item.cost
    return total
