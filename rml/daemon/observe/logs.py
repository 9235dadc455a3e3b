"""The daemon's log: one line a record on standard error, as text or JSON, never a flood."""

import atexit
import json
import logging
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime

from rml import limits
from rml.daemon.config.settings import Settings
from rml.daemon.observe import outlets
from rml.stdio import printable

Write = Callable[[str, int], None]  # a record's text, and for how many records it stands

_logger = logging.getLogger("rml")


def start(settings: Settings) -> None:
    """From here to the exit, nothing that the process writes to its standard streams blocks it."""
    streams = outlets.StandardStreams(_left_out_of_output, _left_out_of_log)
    handler = RateLimitedHandler(streams.log)
    # At exit, and not before, because the traceback of a bug comes after `main` has ended.
    atexit.register(streams.close)
    atexit.register(handler.close)
    _logger.handlers = [handler]
    _logger.setLevel(settings.log_level.upper())
    _logger.propagate = False
    configure(settings, settings.node or "")
    streams.capture()
    outlets.start_thread(handler.end_windows_on_time)


def configure(settings: Settings, node: str) -> None:
    """Once the node's name is known."""
    for handler in _logger.handlers:
        handler.setFormatter(_Formatter(node, as_json=settings.log_format == "json"))


def last_words(settings: Settings, reason: str) -> None:
    """Why the daemon exits: a plain line, unless a program reads the log."""
    if settings.log_format == "json" and _logger.handlers:
        _logger.error("exiting: %s", reason)
    else:
        print(f"rmld: {printable(reason)}", file=sys.stderr)


def _left_out_of_log(count: int) -> str:
    """Whatever the log's level is."""
    text = f"{count} lines of the log were left out, because standard error did not take them"
    record = logging.LogRecord(__name__, logging.WARNING, "", 0, text, None, None)
    record.left_out = count
    return _logger.handlers[0].format(record) + "\n"


def _left_out_of_output(count: int) -> str:
    _logger.error("%d lines were left out, because standard output did not take them", count)
    return ""


@dataclass
class _Window:
    start: float
    written: int = 0
    suppressed: int = 0
    last: logging.LogRecord | None = None


class RateLimitedHandler(logging.Handler):
    """Writes LOG_BURST records of one format string in LOG_WINDOW, and counts the rest.

    The count goes out on the last record left out, when the window ends or at exit.
    """

    def __init__(self, write: Write) -> None:
        super().__init__()
        self._write_text = write
        self._windows: dict[str, _Window] = {}  # oldest first
        self._owing = threading.Event()  # a count

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        self._end_windows(now - limits.LOG_WINDOW)
        window = self._windows.setdefault(str(record.msg), _Window(now))
        if window.written < limits.LOG_BURST:
            window.written += 1
            self._write(record)
        else:
            window.suppressed += 1
            window.last = record
            self._owing.set()

    def end_windows_on_time(self) -> None:
        """For a thread: no later record may come to end them."""
        while self._owing.wait():
            with self._locked():
                self._end_windows(time.monotonic() - limits.LOG_WINDOW)
                start = next((each.start for each in self._windows.values()), 0)
                if not any(each.last for each in self._windows.values()):
                    self._owing.clear()
                    continue
            time.sleep(max(start + limits.LOG_WINDOW - time.monotonic(), 0))

    def close(self) -> None:
        with self._locked():
            self._end_windows(time.monotonic())
        super().close()

    def _locked(self) -> AbstractContextManager[object]:
        assert self.lock is not None
        return self.lock

    def _end_windows(self, begun_by: float) -> None:
        while self._windows:
            key, window = next(iter(self._windows.items()))
            if window.start > begun_by:
                return
            del self._windows[key]
            if window.last:
                window.last.suppressed = window.suppressed - 1
                self._write(window.last)

    def _write(self, record: logging.LogRecord) -> None:
        try:
            self._write_text(self.format(record) + "\n", 1 + getattr(record, "suppressed", 0))
        except Exception:  # a line that cannot be made must not stop the mail
            self.handleError(record)


class _Formatter(logging.Formatter):
    def __init__(self, node: str, *, as_json: bool) -> None:
        super().__init__()
        self._node = node
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        when = when.replace("+00:00", "Z")
        level = record.levelname.lower()
        message = record.getMessage()
        if len(message) > limits.LOG_LINE:
            message = message[: limits.LOG_LINE] + "..."
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        suppressed = getattr(record, "suppressed", 0)
        if self._as_json:
            always = {"time": when, "level": level, "node": self._node, "logger": record.name}
            left_out = getattr(record, "left_out", 0)
            extras = {"suppressed": suppressed, "left_out": left_out, "traceback": trace}
            present = {key: value for key, value in extras.items() if value}
            return json.dumps({**always, "message": message, **present})
        if suppressed:
            message += f" ({suppressed} more like this suppressed)"
        lines = [f"{when} {self._node} {level}: {message}"]
        lines += ["    " + line for line in trace.splitlines()]
        return "\n".join(map(printable, lines))
