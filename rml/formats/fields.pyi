from typing import Any

class Fields:
    count: int
    def __init__(self, letters: str) -> None:
        """A "q" is a count of something, from 0 to FLOW_POSITION. A "Q" may be any word."""
    def pack(self, values: tuple[Any, ...]) -> bytes: ...
    def unpack(self, body: bytes, first: object) -> tuple[Any, ...]:
        """Behind `first`, unless that is None. So they are a method's arguments as they stand."""
