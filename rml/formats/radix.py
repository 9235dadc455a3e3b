"""A radix tree over the places 0, 1, 2…: of a cluster's members, a group's nodes, a job's ranks."""

from rml.limits import TREE_RADIX


def parent(place: int, radix: int = TREE_RADIX) -> int | None:
    return (place - 1) // radix if place else None


def children(place: int, size: int, radix: int = TREE_RADIX) -> list[int]:
    first = place * radix + 1
    return list(range(first, min(first + radix, size)))
