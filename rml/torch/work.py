"""What an asynchronous call gives its caller."""

import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rml.torch import errors
from rml.torch.streams import gpus_of


class Work(dist.Work):
    """Another thread calls `finish`."""

    def __init__(self, what: str, outputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.what = what
        self._outputs = outputs
        self._error: Exception | None = None
        self._lock = threading.RLock()
        self._done = threading.Event()
        self._promise: Any = None
        self._future: Any = None

    def finish(self, error: Exception | None = None) -> None:
        with self._lock:
            if self._done.is_set():
                return
            self._error = error and errors.for_torch(error)
            self._done.set()
            promise = self._promise
        if promise is not None:
            promise.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """If the time given here runs out, the work goes on. To torch, zero means none is given."""
        seconds = timeout.total_seconds() if timeout else None
        if not self._await(seconds):
            raise errors.Timeout(f"{self.what} is not done after {seconds:g} s")
        if self._error is not None:
            raise self._error
        return True

    def _await(self, seconds: float | None) -> bool:
        return self._done.wait(seconds and min(seconds, threading.TIMEOUT_MAX))

    def is_completed(self) -> bool:
        return self._done.is_set()

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Any:
        with self._lock:
            if self._future is None:
                self._promise = torch.futures.Future(devices=gpus_of(self._outputs))
                # Only a callback can fail a future in a way that DDP's C++ sees.
                self._future = self._promise.then(lambda _: self.result())
                if self._done.is_set():
                    self._promise.set_result(None)
            return self._future
