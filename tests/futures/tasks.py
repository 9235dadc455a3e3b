"""What workers run for the tests. It imports little, as each new worker has to import it."""

import os
import signal
import sys
import threading
import time

PATIENCE = 60


class Gate:
    """A task that goes on until the test opens it."""

    def __init__(self, path):
        self._entered, self._open = f"{path}.entered", f"{path}.open"

    def __call__(self):
        note(self._entered, os.getpid())
        deadline = time.monotonic() + PATIENCE
        while not os.path.exists(self._open) and time.monotonic() < deadline:
            time.sleep(0.005)
        return os.getpid()

    def visitors(self):
        return noted(self._entered)

    def open(self):
        note(self._open, 0)


def note(path, number):
    with open(path, "a") as file:
        file.write(f"{number}\n")
    return number


def noted(path):
    if not os.path.exists(path):
        return []
    with open(path) as file:
        return list(map(int, file))


def die(path, times):
    """The first so many times."""
    note(path, os.getpid())
    if len(noted(path)) <= times:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


def freeze(path):
    """As code that holds the GIL does, it keeps every thread of the worker from running."""
    note(path, os.getpid())
    os.kill(os.getpid(), signal.SIGSTOP)


def throw(kind, *args):
    raise kind(*args)


class Picky(Exception):
    """Its `args` do not fit its `__init__`, and it holds something that pickle refuses."""

    def __init__(self, code, reason, locked):
        super().__init__(f"{code}: {reason}")
        self.code, self.lock = code, locked and threading.Lock()


class Unloadable:
    def __reduce__(self):
        return sys.exit, ("no unpickling",)


def throw_a_stranger():
    """Of a class that only this worker has."""
    globals()["Stranger"] = type("Stranger", (Exception,), {"__module__": __name__})
    raise globals()["Stranger"]("from afar")
