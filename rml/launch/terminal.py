"""A shell's terminal as standard input.

The kernel keeps a job in the background from its terminal by process group. So here copy 0 joins
the front's group, and the keeper stays in the front's session in order to start it there.
"""

import contextlib
import fcntl
import mmap
import os
import signal
import termios

import psutil

SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_TO_THE_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, *SUSPENDING)  # from the kernel


class Terminal:
    """The front makes it, and shares it with the keeper."""

    def __init__(self) -> None:
        self.group = os.getpgrp()
        self._on_writing = signal.getsignal(signal.SIGTTOU)
        self._sent = mmap.mmap(-1, signal.NSIG)  # by signal: whether the latest was the terminal's

    @classmethod
    def find(cls) -> "Terminal | None":
        try:
            os.tcgetpgrp(0)
        except OSError:
            return None
        # In the session's first group there is no shell that could continue a suspended job.
        return None if os.getpgrp() == os.getsid(0) else cls()

    def note(self, arrived: signal.struct_siginfo) -> None:
        number = signal.SIGTSTP if arrived.si_signo in SUSPENDING else arrived.si_signo
        self._sent[number] = arrived.si_code > 0 and number in _TO_THE_GROUP

    def has_sent(self, number: int) -> bool:
        """Then copy 0 has had it too."""
        return bool(self._sent[number])

    def step_aside(self) -> None:
        """In the keeper, which must get no signal from the terminal, and yet write to it."""
        os.setpgid(0, 0)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    def prepare_child(self, *, reads: bool) -> None:
        """Any but the reader would be stopped for good if it opened /dev/tty."""
        signal.signal(signal.SIGTTOU, self._on_writing)
        if not reads:
            with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as own:
                fcntl.ioctl(own, termios.TIOCNOTTY)

    def readers(self) -> list[int]:
        """Copy 0, and what it has started. The group also has the front, and maybe a pipeline."""
        found = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(process.pid) == self.group:
                    found.append(process.pid)
        return found
