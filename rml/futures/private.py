"""An executor's own daemon and workers, as the executor sees them. `supervisor` runs them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import rml
from rml.errors import SetupError
from rml.limits import START_TIMEOUT

SERVICE = "pool"
_POLL = 0.01


class Pool:
    def __init__(self, count: int) -> None:
        started: Future[subprocess.Popen[bytes]] = Future()
        self._reports, theirs = os.pipe()
        try:
            path = [entry for entry in sys.path if isinstance(entry, str)]
            order = json.dumps([os.getpid(), theirs, count, path])
            self._parent = threading.Thread(
                None, _be_parent, "rml-pool", [order, theirs, started], daemon=True
            )
            self._parent.start()
            self._process = started.result()
        except BaseException:
            os.close(self._reports)  # which ends it, if it has started
            raise
        finally:
            os.close(theirs)

    def connect(self) -> rml.Client:
        with open(self._reports, "rb") as reports:
            socket = os.fsdecode(reports.readline().rstrip(b"\n"))
        deadline = time.monotonic() + START_TIMEOUT
        while socket and self._parent.is_alive():
            with contextlib.suppress(rml.DaemonUnavailable):
                return rml.connect(socket=socket, timeout=START_TIMEOUT)
            if time.monotonic() > deadline:
                raise SetupError(f"the executor's daemon is not up after {START_TIMEOUT:g} s")
            self._parent.join(_POLL)
        raise SetupError("the executor's daemon or workers could not start", "see the error above")

    def stop(self, *, at_once: bool) -> None:
        """Returns when they have all gone."""
        self._process.send_signal(signal.SIGINT if at_once else signal.SIGTERM)
        self._parent.join()


def _be_parent(order: str, reports: int, started: "Future[subprocess.Popen[bytes]]") -> None:
    """The kernel ends the supervisor with the thread that started it, so this one stays."""
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rml.futures.supervisor", order],
            stdin=subprocess.DEVNULL,
            pass_fds=[reports],
            start_new_session=True,  # a program that catches Ctrl-C keeps its pool
        )
    except BaseException as error:
        started.set_exception(error)
    else:
        started.set_result(process)
        process.wait()
