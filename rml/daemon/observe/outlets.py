"""The daemon's standard output and error, behind threads, so that neither can hold it up.

O_NONBLOCK would not do: it is shared with other processes, and a slow file ignores it. Descriptors
1 and 2 become pipes of our own, because libraries and the interpreter write there too.
"""

import contextlib
import os
import select
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from rml import limits, stdio
from rml.ipc._native import uncapture_on_crash

_OVERHEAD = 100  # bytes that it costs to keep a line

Notice = Callable[[int], str]  # is told how many lines were left out, and gives what to write


def start_thread(work: Callable[[], None]) -> None:
    """It takes no signals: they must interrupt the main thread, and SIGTTOU must stop nothing."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=work, daemon=True).start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Outlet:
    """Lines on their way to one descriptor."""

    def __init__(self, fd: int, notice: Notice) -> None:
        self.fd = fd
        self._notice = notice
        self._changed = threading.Condition()
        self._lines: deque[tuple[bytes, int]] = deque()  # each with how many it stands for
        self._size = self._left_out = 0
        self._writing = self._failing = False
        self._torn = False  # the last write ended within a line
        self._hurry = threading.Event()
        start_thread(self._write_all)

    def put(self, line: bytes, weight: int = 1) -> None:
        with self._changed:
            self._lines.append((line, weight))
            self._size += len(line) + _OVERHEAD
            self._trim(limits.LOG_BACKLOG)
            self._changed.notify_all()

    def _trim(self, most: int) -> None:
        while self._size > most and len(self._lines) > 1:
            self._left_out += self._pop()[1]

    def _pop(self) -> tuple[bytes, int]:
        line, weight = self._lines.popleft()
        self._size -= len(line) + _OVERHEAD
        return line, weight

    def _owes(self) -> bool:
        return bool(self._lines or self._left_out)

    def wait(self, seconds: float) -> bool:
        """True once all is written, or writing fails."""
        with self._changed:
            return self._changed.wait_for(
                lambda: self._failing or not (self._writing or self._owes()), seconds
            )

    def close(self) -> None:
        with self._changed:
            self._failing = False  # it gets one more try
            self._hurry.set()
        if not self.wait(limits.LOG_FAREWELL):
            with self._changed:
                self._trim(limits.LOG_TAIL)
            self.wait(limits.LOG_FAREWELL)

    def _write_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._owes)
                self._writing = True
                line, weight = (None, self._left_out) if self._left_out else self._pop()
                self._left_out = 0
            written = self._write(self._notice(weight).encode() if line is None else line)
            with self._changed:
                self._writing, self._failing = False, not written
                self._left_out += 0 if written else weight
                self._changed.notify_all()
            if not written and self._hurry.wait(limits.LOG_RETRY):
                self._hurry.clear()

    def _write(self, line: bytes) -> bool:
        rest = b"\n" * self._torn + line
        with contextlib.suppress(OSError):  # a full disk, or a reader that has gone
            while rest:
                rest = rest[stdio.write_some(self.fd, rest) :]
                self._torn = bool(rest)
        return not rest


class _Capture:
    """A pipe that stands in for a standard stream, and feeds its outlet."""

    def __init__(self, number: int, notice: Notice) -> None:
        self.number = number
        self.outlet = Outlet(os.dup(number), notice)
        self.pipe, self._inlet = os.pipe()
        os.set_blocking(self.pipe, False)
        self._unended = b""
        self._lock = threading.Lock()

    def begin(self) -> None:
        os.dup2(self._inlet, self.number)
        os.close(self._inlet)

    def pass_on(self, *, last: bool = False) -> None:
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                self._unended += os.read(self.pipe, limits.MIB)  # more than a pipe holds
            *lines, self._unended = self._unended.split(b"\n")
            if self._unended and (last or len(self._unended) > limits.FOREIGN_LINE):
                lines.append(self._unended)
                self._unended = b""
            for line in lines:
                self.outlet.put(line + b"\n")

    def close(self) -> None:
        os.set_blocking(self.number, False)  # it is ours alone, and soon nobody reads it
        self.pass_on(last=True)
        self.outlet.close()


class StandardStreams:
    def __init__(self, output_notice: Notice, error_notice: Notice) -> None:
        self._output, self._errors = _Capture(1, output_notice), _Capture(2, error_notice)
        self._begun: list[_Capture] = []
        self._second, self._waited = 0, 0.0

    def capture(self) -> None:
        start_thread(self._pass_on)
        for each in self._output, self._errors:
            self._begun.append(each)
            each.begin()
        uncapture_on_crash(self._errors.pipe, self._errors.outlet.fd)

    def _pass_on(self) -> None:
        captures, poll = {each.pipe: each for each in (self._output, self._errors)}, select.poll()
        for pipe in captures:
            poll.register(pipe, select.POLLIN)
        while True:
            for pipe, events in poll.poll():
                captures[pipe].pass_on()
                if events == select.POLLHUP:  # a library has closed the stream
                    poll.unregister(pipe)

    def log(self, text: str, weight: int) -> None:
        """While the stream keeps up, a line is out before what it tells of can be seen or crash."""
        outlet, began = self._errors.outlet, time.monotonic()
        keeps_up = outlet.wait(0)
        outlet.put(text.encode(sys.stderr.encoding, "backslashreplace"), weight)
        if int(began) != self._second:
            self._second, self._waited = int(began), 0.0
        if keeps_up and self._waited < limits.LOG_COURTESY:
            outlet.wait(limits.LOG_COURTESY - self._waited)
            self._waited += time.monotonic() - began

    def close(self) -> None:
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(OSError):
                stream.flush()
        for each in self._begun:
            each.close()
        if not self._begun:
            self._errors.outlet.close()
