from collections.abc import Callable

from rml.ipc._native import Ring

class Marks:
    def __init__(self, ring: Ring, misbehaved: Callable[[Exception], None]) -> None: ...
    def read(self, open_run: int, shown: int) -> list[tuple[int, int, int]]:
        """Those since the last time: the kind, and from and to which message."""
