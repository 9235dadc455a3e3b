"""Standard streams that were closed when the process started."""

import os
import sys


def plug_closed_streams() -> None:
    """Keeps sockets off their numbers. Reading input or writing output still fails."""
    for name, fd, flags, mode in (
        ("stdin", 0, os.O_WRONLY, "r"),
        ("stdout", 1, os.O_RDONLY, "w"),
        ("stderr", 2, os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, flags), fd)
            os.set_inheritable(fd, True)
            setattr(sys, name, os.fdopen(fd, mode, closefd=False))
