from collections.abc import Callable, Iterable

from rml.ipc._native import Bell

class Source:
    """A client or an endpoint. It is polled by its bell, or by a C hook with an argument."""

    bell: Bell | None
    work: Callable[[], object]
    arm: Callable[[], bool]  # asks to be woken; False if there is work already
    polls_on: Callable[[], tuple[int, int] | None] | None  # as a client's `Reader` has it
    always_hot: bool  # it has no descriptor by which to wake us
    active: bool  # since the sources were last cooled
    just_cooled: bool  # and not heard from since
    def __init__(
        self, polled: Bell | tuple[int, int], work: Callable[[], object], arm: Callable[[], bool]
    ) -> None: ...
    def come_again(self) -> None:
        """Makes its bell look rung, so that it has another turn after the others."""
    def let_go(self) -> None:
        """Of its client's memory. The loop may hold the source for the rest of its turn."""

class Spinner:
    def __init__(self, fd: int, readable: Callable[[], object]) -> None: ...
    def watch(self, sources: Iterable[Source]) -> None: ...
    def wait(self, window: float, limit: float) -> bool:
        """Whether any is ready."""
    def look(self) -> bool:
        """Once, and with no yield before it."""
    def next_ready(self) -> Source | None: ...
    def resting(self) -> bool:
        """Whether polling has backed off, because other processes want the core."""
