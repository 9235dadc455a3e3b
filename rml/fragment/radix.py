"""The tree of a group's nodes, by their places in its list. Daemons and clients both follow it."""

RADIX = 4


def parent(place: int) -> int | None:
    return (place - 1) // RADIX if place else None


def children(place: int, size: int) -> list[int]:
    return list(range(place * RADIX + 1, min(place * RADIX + RADIX + 1, size)))
