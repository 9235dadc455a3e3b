"""Python runs a signal's handler, and raises what that raises, between any two steps of ours."""

from collections.abc import Callable
from typing import Any, TypeVar

from rml import errors

T = TypeVar("T")


class Guard:
    def __init__(self, break_down: Callable[[BaseException], None]) -> None:
        self.at_work = False
        self.interrupt: BaseException | None = None  # held back until `let_interrupt_through`
        self._break_down = break_down

    def whole(self, work: Callable[..., T], *arguments: Any) -> T:
        """Half of `work` could damage or repeat mail, so if it is cut short the client ends."""
        outer, self.at_work = self.at_work, True
        try:
            return work(*arguments)
        except BaseException as error:
            self._break_down(error)
            raise
        finally:
            self.at_work = outer

    def copy(self, copy: Callable[..., T], *arguments: Any) -> T:
        """Most interrupts come during a long copy. That can be made again, and the work go on."""
        try:
            return copy(*arguments)
        except MemoryError:
            raise
        except BaseException as error:
            self.interrupt = error
        return copy(*arguments)

    def let_interrupt_through(self) -> None:
        interrupt, self.interrupt = self.interrupt, None
        if interrupt is not None:
            raise interrupt

    def refuse_if_at_work(self) -> None:
        if self.at_work:
            raise errors.Error(
                "a signal handler cannot use a client that it has interrupted at work; "
                "set a flag there, and act on it after the call"
            )
