"""One time-out for a call that waits several times."""

from time import monotonic

from rml.client.core import arguments
from rml.client.core.hints import Seconds

_SLACK = 0.001  # so that the first wait's time-out names the caller's own figure


class Deadline:
    def __init__(self, timeout: Seconds, slack: float = _SLACK) -> None:
        self.seconds = arguments.seconds(timeout)
        self._end = monotonic() + self.seconds + slack

    def left(self) -> float:
        return min(max(self._end - monotonic(), 0), self.seconds)
