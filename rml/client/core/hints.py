"""The types of what callers pass."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    class DLPack(Protocol):
        def __dlpack__(self) -> object: ...

    Readable: TypeAlias = ReadableBuffer | DLPack
    Writable: TypeAlias = WriteableBuffer | DLPack
else:
    Readable = Writable = Any

Data: TypeAlias = "Readable | Sequence[Readable]"
Seconds = float | None
Inspect = Callable[[memoryview], None]
