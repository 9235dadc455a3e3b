"""What the protocol needs of a provider's endpoint. The simulator has carriers of its own."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from rml.formats.records import Bytes

Done = Callable[[str | None], None]  # called with the error, if there was one


class Registration(Protocol):
    key: int
    base: int

    def close(self) -> None: ...


class Carrier(Protocol):
    """Sends are best effort, and False means "not now"."""

    name: str
    scope: str
    rma: bool
    pins: bool
    max_transfer: int
    receive_space: int

    def destination(self, address: bytes, /) -> Any: ...
    def forget(self, address: bytes, /) -> None: ...
    def send_small(self, destination: Any, frame: bytes, /) -> bool: ...
    def send(self, slot: int, destination: Any, parts: Sequence[Bytes], /) -> bool: ...
    def slot_ready(self, slot: int, /) -> bool: ...
    def slot_idle(self, slot: int, /) -> bool: ...
    def when_reopened(self, action: Callable[[], None], /) -> None: ...
    def register(self, view: memoryview, access: Any, /) -> Registration: ...
    def read(self, to: Any, local: memoryview, key: int, address: int, done: Done, /) -> bool: ...
    def write(self, to: Any, local: memoryview, key: int, address: int, done: Done, /) -> bool: ...
