from collections.abc import Iterable
from collections.abc import Mapping as _Mapping
from typing import Any, Generic, Literal, TypeVar, final, overload

from _typeshed import ReadableBuffer, WriteableBuffer

_Key = TypeVar("_Key")

def copy_piece(into: memoryview, piece: memoryview, /) -> None: ...
def exit_on_bus_error(line: bytes, /) -> None: ...
def uncapture_on_crash(captured: int, real: int, /) -> None: ...
def address_of(buffer: ReadableBuffer, /) -> int: ...
def memory_file(name: str, /) -> int: ...

@final
class Mapping:
    def __new__(cls, fd: int, size: int, /) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def discard(self, offset: int, size: int, /) -> None:
        """Gives the pages back to the system. They read as zeros afterwards."""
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
    def data(self) -> bytes: ...
    @property
    def missed(self) -> int: ...
    def obj(self) -> Any: ...

class Window:
    id: int
    limit: int
    written: int
    sent: int
    direct: bool

@final
class Port:
    gate: int
    hot_window: float
    bulk_window: float
    withdrawals: int
    @property
    def number(self) -> int:
        """The number of the next message in the mail ring."""
    def __new__(
        cls,
        outbound: Ring,
        mail: Ring,
        notices: Ring,
        taken: Ring,
        bell: Bell,
        marks: WriteableBuffer,
        arena: ReadableBuffer,
        patterns: dict[str, tuple[str, str]],
        plain_buffers: set[type],
        eager_limit: int,
        hot_window: float,
        /,
    ) -> Port: ...
    def send(
        self,
        routes: _Mapping[str, Window],
        address: object,
        tag: object,
        data: object,
        timeout: object,
        /,
    ) -> bool: ...
    @overload
    def recv(
        self, tag: object, source: object, timeout: object, /
    ) -> Message | Literal[False] | None:
        """False if it has polled in vain, and None if Python has to look for any other reason."""
    @overload
    def recv(
        self, tag: object, source: object, timeout: object, into: memoryview, /
    ) -> tuple[str, int, int] | Literal[False] | None: ...
    def gather(self, description: bytes, into: memoryview = ..., /) -> bytes:
        """A large message's bytes; empty if they went to `into`."""
    def doze(self, seconds: float, /) -> None:
        """Sleeps until the daemon rings. Only for a process with no other thread."""
    def put(self, window: Window, tag: int, data: ReadableBuffer, /) -> bool: ...
    def pull(self) -> tuple[int, int, Message] | None:
        """The next message with its number and kind, without marking it taken."""
    def take(self, number: int, /) -> bool:
        """False if the daemon has yet to read too many earlier marks."""
    def hung_up(self) -> bool: ...
