from typing import Generic, TypeVar

T = TypeVar("T")

class Fifo(Generic[T]):
    """The collector does not look inside it, so no item may lead back to it."""

    length: int
    def push(self, item: T) -> None: ...
    def at(self, index: int) -> T: ...
    def pop(self) -> T:
        """The oldest."""
    def __len__(self) -> int: ...
