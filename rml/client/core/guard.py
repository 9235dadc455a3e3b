"""Python runs a signal's handler, and raises what that raises, between any two steps of ours."""

import gc
import io
from collections.abc import Callable
from typing import Any, TypeVar

from rml import errors

T = TypeVar("T")


class Guard:
    def __init__(self) -> None:
        self.at_work = False
        self.interrupt: BaseException | None = None  # held back until `let_interrupt_through`
        self._paused_collector = False

    def undisturbed(self, work: Callable[..., T], *arguments: Any) -> T:
        """Keeps signal handlers and finalizers from using the client meanwhile."""
        outer, self.at_work = self.at_work, True
        pausing = False  # only who has paused the collector resumes it
        try:
            if gc.isenabled():
                pausing = self._paused_collector = True
                gc.disable()
            return work(*arguments)
        finally:
            self.at_work = outer
            if pausing:
                self._paused_collector = False
                gc.enable()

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

    def forked(self) -> None:
        """In the child, where the thread that was at work does not go on."""
        if self._paused_collector:
            gc.enable()
        self.at_work = self._paused_collector = False
        self.interrupt = None

    def refuse_if_at_work(self) -> None:
        if self.at_work:
            raise errors.Error(
                "a signal handler cannot use a client that it has interrupted at work; "
                "set a flag there, and act on it after the call"
            )


def write_at(file: io.BytesIO, position: int, piece: memoryview) -> None:
    """A write that `Guard.copy` can repeat."""
    file.seek(position)
    file.write(piece)
