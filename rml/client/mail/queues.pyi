from typing import Any

BY_TAG: int
BY_NODE: int
BY_NAME: int
ASIDE: int

class Source:
    node: str | None
    name: str | None
    address: str
    shape: int
    vouched: int
    ranks: dict[str, int] | None  # by address, if it is for a receive by rank
    def __init__(self, node: str | None, name: str | None) -> None: ...
    def agrees(self, other: Source, shape: int) -> bool: ...

class Queues:
    shapes: int
    def add(
        self, item: object, shape: int, tag: int, source: Source, number: int, sibling: int
    ) -> int: ...
    def remove(self, place: int) -> None: ...
    def first(self, shape: int, tag: int, source: Source) -> Any: ...
    def scan(self, shape: int, tag: int, source: Source, most: int) -> Any: ...
    def all(self, shape: int, tag: int, source: Source, most: int = -1) -> list[Any]: ...
    def of_shapes(self, shapes: int) -> list[Any]: ...
