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


_MISHANDLING = """
import signal, sys

def interrupted(*ignored):
    signal.raise_signal({number})

def wrapped():  # as a dataclass does, on Python 3.11, and a compiled module that is loading
    try:
        interrupted()
    except BaseException as error:
        raise RuntimeError from error

def swallowed():
    try:
        interrupted()
    except BaseException:
        pass

def finalized():
    type("Garbage", (), dict(__del__=interrupted))()

def on_event(event, arguments):
    if event == {event!r} and str(arguments[0]).endswith({subject!r}) and waiting:
        waiting.pop()()

waiting = [{fate}]
sys.addaudithook(on_event)
"""
FATES = ["wrapped", "swallowed", "finalized"]


def mishandled(number, fate, folder, event, subject=""):
    """The environment of a Python that gets a signal at an audit event, in code that mistreats
    the exception which its handler raises."""
    source = _MISHANDLING.format(number=int(number), fate=fate, event=event, subject=subject)
    (folder / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": str(folder)}
