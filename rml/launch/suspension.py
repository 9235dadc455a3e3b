"""Ctrl-Z. The terminal stops the front, but not the copies in other process groups."""

import mmap
import os
import signal
from collections.abc import Callable


class Suspension:
    """The keeper and the daemons run on, so that no other node takes them for lost."""

    def __init__(self) -> None:
        """Before the fork. The front's signals only say to look, as they may come in any order."""
        self._state = mmap.mmap(-1, 1)
        self.signal_copies: Callable[[int], None] = lambda number: None

    @property
    def active(self) -> bool:
        return bool(self._state[0])

    def suspend_front(self, keeper: int, number: int) -> None:
        """In the front, which has that signal blocked. Returns once the shell has continued it."""
        self._state[0] = True
        os.kill(keeper, signal.SIGTSTP)
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        self._state[0] = False
        os.kill(keeper, signal.SIGCONT)

    def follow_front(self) -> None:
        """In the keeper."""
        if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, self._pass_on)
            signal.signal(signal.SIGCONT, self._pass_on)

    def _pass_on(self, number: int, frame: object) -> None:
        passed = None
        while passed != self.active:  # a later handler may run in the middle of this one
            passed = self.active
            self.signal_copies(signal.SIGTSTP if passed else signal.SIGCONT)
