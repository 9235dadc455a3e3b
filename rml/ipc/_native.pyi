from collections.abc import Iterable
from typing import Any, Generic, TypeVar, final

from _typeshed import ReadableBuffer, WriteableBuffer

_Key = TypeVar("_Key")

def exit_on_bus_error(line: bytes, /) -> None: ...
def uncapture_on_crash(captured: int, real: int, /) -> None: ...
def address_of(buffer: ReadableBuffer, /) -> int: ...
def memory_file(name: str, /) -> int: ...

@final
class Mapping:
    def __new__(cls, fd: int, size: int, read_only: bool = ..., /) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    @classmethod
    def again(cls, source: WriteableBuffer, size: int, /) -> Mapping:
        """`size` bytes of the shared file behind `source`, from the page at which that starts."""
    def overlay(self, offset: int, source: WriteableBuffer, size: int, /) -> None:
        """Likewise, in the place of some of its own pages."""
    def discard(self, offset: int, size: int, /) -> None:
        """Gives whole pages back to the system. They read as zeros afterwards."""
    def detach(self) -> None:
        """Lets go of the shared pages, and leaves private zeros at the same addresses."""

@final
class Bell:
    seen: int
    fd: int
    def __new__(cls, memory: WriteableBuffer, fd: int, /) -> Bell: ...
    def ring(self) -> None: ...
    def count(self) -> int: ...
    def arm(self, seen: int, /) -> bool:
        """Asks for a byte on the socket at the next ring. False if it has rung since `seen`."""
    def spin(self, seen: int, seconds: float, /) -> bool: ...

@final
class Ring:
    def __new__(cls, memory: WriteableBuffer, peer: Bell = ..., /) -> Ring: ...
    def write(self, channel: int, tag: int, head: bytes, body: bytes, /) -> bool:
        """False if there is no room; the reader then rings once there is."""
    def read(self) -> tuple[int, int, bytes] | None: ...
    def drain(self, limit: int, /) -> list[tuple[int, int, bytes]]:
        """Up to `limit` bytes, as (channel, count, records). Channel 0 gives single payloads."""
    def pending(self) -> int: ...

@final
class Spinner(Generic[_Key]):
    def watch(self, pairs: Iterable[tuple[_Key, Bell | int | tuple[int, int]]], /) -> None:
        """Each source is a bell, a descriptor, or the addresses of a C hook and its argument."""
    def wait(self, seconds: float, /) -> list[_Key]: ...
    def look(self) -> list[_Key]:
        """Once, and with no yield before it."""
    def resting(self) -> bool:
        """Whether polling has backed off, because other processes want the core."""

@final
class Message:
    def __new__(cls, source: str, tag: int, data: bytes, missed: int = 0) -> Message: ...
    @property
    def source(self) -> str: ...
    @property
    def tag(self) -> int: ...
    @property
    def data(self) -> bytes:
        """With `copy=False` it is a read-only memoryview."""
    @property
    def missed(self) -> int: ...
    @property
    def rank(self) -> int | None: ...
    def obj(self, into: object = None) -> Any: ...
