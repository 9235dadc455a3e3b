"""Living within the shell's limits, and refusing at once those that no daemon can live in."""

import ctypes
import os
import resource
import threading

from rml import limits
from rml.errors import SetupError
from rml.limits import KIB, MIB

_M_ARENA_MAX = -8


def fit() -> None:
    """Before any thread starts, and before libfabric, which may crash if it runs short."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    needed = len(os.listdir("/proc/self/fd")) + limits.DAEMON_DESCRIPTORS
    if most < needed:
        raise SetupError(
            f"a daemon needs {needed} descriptors, and one more for each client and peer, "
            f"but may have {most}",
            "raise the limit with ulimit -n",
        )
    for kind, flag in (resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d"):
        if 0 <= (most := resource.getrlimit(kind)[0]) < limits.DAEMON_SPACE:
            raise SetupError(
                f"a daemon needs {limits.DAEMON_SPACE // MIB} MiB of address space, "
                f"but may have {most // MIB}",
                f"raise the limit with ulimit {flag} {limits.DAEMON_SPACE // KIB} or more",
            )
    # Else each thread reserves a stack as large as `ulimit -s`, and 64 MiB for a heap of its own.
    threading.stack_size(limits.THREAD_STACK)
    if hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, 1)
