"""What the protocol needs of a provider's endpoint. The simulator has carriers of its own."""

from collections.abc import Callable
from typing import Any, Protocol

from rml.fragment.transmitter import Transmitter

Done = Callable[[str | None], None]  # called with the error, if there was one


class Registration(Protocol):
    key: int
    base: int

    def close(self) -> None: ...


class Carrier(Protocol):
    """False means "not now"."""

    name: str
    scope: str
    domain: str
    rma: bool
    pins: bool
    pushes: bool  # large messages go in frames, whose tails it sends from where they lie
    max_transfer: int
    receive_space: int

    @property
    def transmitter(self) -> Transmitter: ...
    def destination(self, address: bytes, /) -> Any: ...
    def forget(self, address: bytes, /) -> None: ...
    def void_tails(self, destination: Any, /) -> None: ...
    def slot_idle(self, slot: int, /) -> bool: ...
    def when_reopened(self, action: Callable[[], None], /) -> None: ...
    def register(self, view: memoryview, access: Any, /) -> Registration: ...
    def read(self, to: Any, local: memoryview, key: int, address: int, done: Done, /) -> bool: ...
    def write(self, to: Any, local: memoryview, key: int, address: int, done: Done, /) -> bool: ...
