"""The daemon's log: one line a record on standard error, as text or JSON, never a flood."""

import json
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from rml import limits
from rml.daemon.settings import Settings


def escape(text: str) -> str:
    """`text` as one line that cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def configure(settings: Settings, node: str) -> None:
    handler = RateLimitedHandler()
    handler.setFormatter(_Formatter(node, as_json=settings.log_format == "json"))
    logger = logging.getLogger("rml")
    logger.handlers = [handler]
    logger.setLevel(settings.log_level.upper())
    logger.propagate = False


def last_words(settings: Settings, reason: str) -> None:
    """Why the daemon exits: a plain line, unless a program reads the log."""
    logger = logging.getLogger("rml")
    if settings.log_format != "json":
        print(f"rmld: {escape(reason)}", file=sys.stderr)
        return
    if not logger.handlers:
        configure(settings, settings.node or "")
    logger.error("exiting: %s", reason)


@dataclass
class _Window:
    start: float
    written: int = 0
    suppressed: int = 0
    last: logging.LogRecord | None = None


class RateLimitedHandler(logging.Handler):
    """Writes LOG_BURST records of one format string in LOG_WINDOW, and counts the rest.

    The count goes out, on the last record left out, with the first line of any kind after the
    window, or at exit.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._windows: dict[str, _Window] = {}  # oldest first

    def emit(self, record: logging.LogRecord) -> None:
        now = self._clock()
        self._end_windows(now - limits.LOG_WINDOW)
        window = self._windows.setdefault(str(record.msg), _Window(now))
        if window.written < limits.LOG_BURST:
            window.written += 1
            self._write(record)
        else:
            window.suppressed += 1
            window.last = record

    def close(self) -> None:
        self._end_windows(self._clock())
        super().close()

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
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:  # a full disk or a closed pipe must not stop the mail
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
            extras = {"suppressed": suppressed, "traceback": trace}
            present = {key: value for key, value in extras.items() if value}
            return json.dumps({**always, "message": message, **present})
        if suppressed:
            message += f" ({suppressed} more like this suppressed)"
        lines = [f"{when} {self._node} {level}: {message}"]
        lines += ["    " + line for line in trace.splitlines()]
        return "\n".join(map(escape, lines))
