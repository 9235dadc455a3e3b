"""The numbers by which the shim knows operations, and who hears of each one's completion."""

from collections import Counter
from collections.abc import Callable

from rml.providers.destinations import Destination
from rml.providers.pyfabric.library import describe_failure
from rml.providers.pyfabric.port import Port

Handler = Callable[[int, int, int], None]  # start, length, status


class Operations:
    def __init__(self, port: Port, provider: str, counters: Counter[str]) -> None:
        self.port = port
        self.provider = provider
        self.counters = counters
        self.handlers: dict[int, Handler | None] = {}
        self._free = list(range(port.small_count, port.operation_count))

    def claim(self, handler: Handler | None) -> int:
        number = self._free.pop()
        self.handlers[number] = handler
        return number

    def release(self, number: int) -> None:
        del self.handlers[number]
        self._free.append(number)

    def failed(self, call: str, code: int, destination: Destination | None = None) -> str:
        """Counts an error, and notes it where the daemon can tell the user."""
        self.counters["errors"] += 1
        reason = describe_failure(call, self.provider, code)
        if destination:
            destination.last_error = reason
            destination.just_failed = True
        return reason
