"""The radix tree over the members that are alive.

It is a heap in order of seniority, so every node works out the same tree from the same table,
a join only adds a leaf, and a parent is always older than its child.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator

from rml.formats import radix
from rml.protocol.membership.member import Member


class Tree:
    def __init__(self) -> None:
        self._order: list[tuple[int, str]] = []

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[str]:
        return (name for _, name in self._order)

    def __getitem__(self, position: int) -> str:
        return self._order[position][1]

    def add(self, member: Member) -> None:
        insort(self._order, member.seniority)

    def remove(self, member: Member) -> None:
        del self._order[self._position(member)]

    def parent(self, member: Member) -> str | None:
        above = radix.parent(self._position(member))
        return None if above is None else self[above]

    def neighbours(self, member: Member) -> list[str]:
        """The parent, if there is one, and then the children."""
        children = [self[below] for below in radix.children(self._position(member), len(self))]
        parent = self.parent(member)
        return children if parent is None else [parent, *children]

    def _position(self, member: Member) -> int:
        return bisect_left(self._order, member.seniority)
