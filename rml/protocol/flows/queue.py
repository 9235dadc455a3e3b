"""What a flow has accepted and cannot send yet, and the search of it for a receive's message."""

from array import array
from collections import deque
from itertools import takewhile

from rml import limits
from rml.formats import batches
from rml.limits import BATCH_OVERHEAD, OPENING_WINDOW, OUTBOUND_POOL, PARCEL_OVERHEAD
from rml.protocol.flows.offers import Staged

_MOST_AHEAD = 2 * limits.MIB

Tags = frozenset[int] | None  # None for any


class Totals:
    """Of all the flows that leave a node."""

    def __init__(self) -> None:
        self.flows = self.messages_sent = 0
        self.queued = 0  # bytes of accepted mail that has no credit yet

    def allowance(self) -> int:
        """How far a client may write beyond the room that the mailbox has promised."""
        if self.queued >= OUTBOUND_POOL:
            return 0
        share = OUTBOUND_POOL // (4 * self.flows + 1)
        return min(max(share, OPENING_WINDOW), _MOST_AHEAD)


class Item:
    def __init__(self, size: int) -> None:
        self.size = size  # the bytes that it takes up


class Batch(Item):
    def __init__(self, data: bytes, messages: int) -> None:
        self.data = data
        self.size = len(data)
        self.messages = messages
        self._tags: array[int] | None = None

    @property
    def cost(self) -> int:
        return self.size + BATCH_OVERHEAD

    @property
    def tags(self) -> "array[int]":
        if self._tags is None:
            self._tags = batches.tags(self.data)
        return self._tags

    def cut(self, count: int) -> list["Batch"]:
        """The first `count` messages, and the rest."""
        size = sum(map(len, batches.split(self.data)[:count]))
        return [Batch(self.data[:size], count), Batch(self.data[size:], self.messages - count)]


class Begin(Item):
    def __init__(self, tag: int, length: int) -> None:
        self.size = 0
        self.tag = tag
        self.length = length


class Part(Item):
    def __init__(self, piece: Staged) -> None:
        self.size = piece.size
        self.piece = piece


class Abort(Item):
    def __init__(self, skipped: int) -> None:
        self.size = 0
        self.skipped = skipped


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
            cost += item.length + PARCEL_OVERHEAD
    return cost, False


def leading_cost(queue: deque[Item], most: int) -> int:
    """That of the batches at the head which `most` covers, or else of the first."""
    total = 0
    for item in queue:
        if not isinstance(item, Batch) or (total and total + item.cost > most):
            break
        total += item.cost
    return total
