"""Signals so dense that they find the short moments at which a process cannot take one."""

import itertools
import signal
import time

# Seconds between two. An unbroken flood makes handlers nest; the others reach more moments.
GAPS = [0, 1e-5, 3e-5, 1e-4]


def flood(process, gap, patience=100):
    """SIGINT and SIGTERM in turn until the process exits. Returns its status."""
    deadline = time.monotonic() + patience
    numbers = itertools.cycle((signal.SIGINT, signal.SIGTERM))
    while process.poll() is None:
        assert time.monotonic() < deadline, "it outlived the signals"
        process.send_signal(next(numbers))
        if gap:
            time.sleep(gap)
    return process.returncode
