"""The types of what callers pass."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

    Readable: TypeAlias = ReadableBuffer
    Writable: TypeAlias = WriteableBuffer
else:
    Readable = Writable = Any

Data: TypeAlias = "Readable | Sequence[Readable]"
Seconds = float | None
Inspect = Callable[[memoryview], None]
