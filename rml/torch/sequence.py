"""A process group's collectives, one after another in the order of their calls."""

import threading
import time
from collections import deque
from collections.abc import Callable

import rml
from rml import limits
from rml.torch import errors
from rml.torch.work import Work

TimeLeft = Callable[[], float]
Steps = Callable[[TimeLeft], None]


class Sequence:
    """They run in a thread, so that the caller can compute meanwhile.

    After one has failed the ranks are out of step, so all later ones fail at once.
    """

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure
        self._waiting: deque[tuple[Work, Steps, float]] = deque()
        self._changed = threading.Condition()
        self._running = False
        self._closed = False
        self.failure: rml.Error | None = None
        self._thread: threading.Thread | None = None

    def add(self, work: Work, steps: Steps, seconds: float, *, awaited: bool) -> None:
        """What is `awaited` at once runs in the caller's thread, if its turn has come."""
        with self._changed:
            if self._closed:
                raise errors.Error("this process group has been destroyed")
            queued = not awaited or self._running or bool(self._waiting)
            if queued:
                if len(self._waiting) >= limits.REQUESTS:
                    raise errors.Error(f"{len(self._waiting)} collectives wait: wait for some")
                self._waiting.append((work, steps, seconds))
                if self._thread is None:
                    self._thread = threading.Thread(target=self._serve, name="rml", daemon=True)
                    self._thread.start()
                self._changed.notify()
            else:
                self._running = True
        if not queued:
            self._run(work, steps, seconds)
        # A future's callback runs in the thread, and may then wait for this, as PowerSGD's does.
        while threading.current_thread() is self._thread and not work.is_completed():
            self._serve_one()

    def busy(self) -> bool:
        with self._changed:
            return self._running or bool(self._waiting)

    def fail(self, error: rml.Error) -> None:
        if self.failure is None:
            self.failure = error
            self._on_failure()

    def close(self, *, wait: bool) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        if wait and self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        with self._changed:
            while self._running or not self._waiting:
                if self._closed and not self._waiting:
                    return False
                self._changed.wait()
            self._running, entry = True, self._waiting.popleft()
        self._run(*entry)
        return True

    def _run(self, work: Work, steps: Steps, seconds: float) -> None:
        deadline, outcome = time.monotonic() + seconds, None
        try:
            if (earlier := self.failure) is not None:
                outcome = errors.for_torch(earlier, f"this process group has failed: {earlier}")
            else:
                steps(lambda: max(0.0, deadline - time.monotonic()))
        except rml.Error as error:
            self.fail(error)
            outcome = error
        except (TypeError, ValueError) as error:
            self.fail(rml.Error(f"{work.what} was refused on this rank: {error}"))
            outcome = error
        except BaseException as error:
            outcome = rml.Error(f"{work.what} was cut short by {error!r}")
            self.fail(outcome)
            if threading.current_thread() is not self._thread:
                raise
        finally:
            with self._changed:
                self._running = False
                if self._waiting or self._closed:
                    self._changed.notify()
            work.finish(outcome)
