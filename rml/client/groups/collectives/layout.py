"""Who talks to whom. It follows from the members' addresses alone, and is worked out once.

The first member on each node is its leader. So a payload crosses the fabric once for each node.
"""

from collections import Counter

from rml.formats import radix

# The moves of a small reduction. The first two send, and the others receive.
GREET, SEND, HEAR, TAKE, PUT_BEFORE, PUT_AFTER = range(6)


class Move:
    def __init__(self, kind: int, rank: int) -> None:
        self.kind, self.rank = kind, rank


class Layout:
    def __init__(self, members: list[str], rank: int) -> None:
        self.rank, self.size = rank, len(members)
        by_node: dict[str, list[int]] = {}
        for each, member in enumerate(members):
            by_node.setdefault(member.partition("/")[0], []).append(each)
        nodes, here = list(by_node.values()), by_node[members[rank].partition("/")[0]]

        # The tree: a radix tree of leaders, each with the others on its node.
        self.parents: list[int | None] = [None] * self.size
        for place, (leader, *followers) in enumerate(nodes):
            above = radix.parent(place)
            self.parents[leader] = None if above is None else nodes[above][0]
            for follower in followers:
                self.parents[follower] = leader
        self.fan = max(Counter(self.parents).values())
        self.parent = self.parents[rank]
        self.children = [each for each, parent in enumerate(self.parents) if parent == rank]
        # Other nodes come first: they are slower to reach, and have their own to pass it on to.
        self.children.sort(key=set(here).__contains__)
        self.neighbours = [*([] if self.parent is None else [self.parent]), *self.children]

        # A ring of all, which enters each node once.
        self.ring = [each for node in nodes for each in node]
        self.ring_place = self.ring.index(rank)

        # Reductions go up a binary tree on each node, and then among the leaders. On a single
        # node nothing is saved by that, so there all are leaders.
        if len(nodes) == 1:
            nodes, here = [[each] for each in here], [rank]
        place = here.index(rank)
        self.above = here[(place - 1) // 2] if place else None
        self.below = [here[each] for each in radix.children(place, len(here), 2)]
        self.leaders = [node[0] for node in nodes]
        self.leader_place = self.leaders.index(here[0])

        # After a broadcast, these find a second root.
        self.greeting = [Move(kind, each) for kind in (GREET, HEAR) for each in self.neighbours]
        self.doubling = [Move(*move) for move in self._doubling()]

    def _doubling(self) -> list[tuple[int, int]]:
        """It takes a power of two. The leaders beyond that join in as followers."""
        power, place = 1 << len(self.leaders).bit_length() - 1, self.leader_place
        above, below, middle = self.above, self.below, []
        if above is None and place >= power:
            above = self.leaders[place - power]
        if above is not None:
            middle = [(SEND, above), (TAKE, above)]
        else:
            below = [*below, *self.leaders[place + power : place + power + 1]]
            for bit in range(power.bit_length() - 1):
                partner = self.leaders[place ^ 1 << bit]
                put = PUT_AFTER if self.rank < partner else PUT_BEFORE
                middle += [(SEND, partner), (put, partner)]
        return [*[(PUT_AFTER, each) for each in below], *middle, *[(SEND, each) for each in below]]
