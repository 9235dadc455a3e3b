"""Ctrl-Z. The terminal stops only the front, whose copies are in another session."""

import os
import signal
from collections.abc import Callable


def suspend_front(keeper: int) -> None:
    """In the front, which has SIGTSTP blocked. Returns once the shell has continued it."""
    os.kill(keeper, signal.SIGTSTP)
    signal.raise_signal(signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
    os.kill(keeper, signal.SIGCONT)


class Suspension:
    """In the keeper. It and the daemons run on, so that no other node takes them for lost."""

    def __init__(self) -> None:
        self.active = False
        self.signal_copies: Callable[[int], None] = lambda number: None
        if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, self._pass_on)
            signal.signal(signal.SIGCONT, self._pass_on)

    def _pass_on(self, number: int, frame: object) -> None:
        self.active = number == signal.SIGTSTP
        self.signal_copies(number)
