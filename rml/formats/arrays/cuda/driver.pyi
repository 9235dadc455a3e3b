from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

class Gpu:
    def after_queued_work(self, export: Callable[[int], T]) -> T: ...

def gpu_numbered(number: int) -> Gpu: ...
def forget() -> None: ...
