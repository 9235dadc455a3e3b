"""The executor as a program sees it: its arguments, its threads, and the ways in which it ends."""

import atexit
import contextlib
import itertools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from typing import Any, ParamSpec, TypeVar

import rml
from rml import stdio
from rml.address import check_name
from rml.client.core.arguments import integer
from rml.futures import private
from rml.futures.backlog import Backlog, Task
from rml.futures.dispatcher import Dispatcher
from rml.futures.pickling import Dumper, Pickled
from rml.ipc import shortage
from rml.limits import TASK_SIZE, WORKERS

_ENVELOPE = 64  # bytes of a call beside its pickles

T = TypeVar("T")
P = ParamSpec("P")


class DaemonLost(BrokenProcessPool, rml.DaemonUnavailable):
    """Code that was written for either of the two catches it."""


class Executor(futures.Executor):
    """Runs tasks in `max_workers` processes of its own, or in those that offer `service`.

    A task whose worker dies is run again up to `retries` times, and then raises PeerLost.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        service: str | None = None,
        socket: str | os.PathLike[str] | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        retries: int = 0,
    ) -> None:
        if service is not None:
            service = check_name(service, "service name")
            if max_workers is not None:
                raise ValueError("give max_workers for workers of its own, or a service; not both")
        elif socket is not None:
            raise ValueError("a socket goes with a service: max_workers has a daemon of its own")
        count = len(os.sched_getaffinity(0)) if max_workers is None else max_workers
        if isinstance(count, int) and not 0 < count <= WORKERS:
            raise ValueError(f"max_workers must be greater than 0, and at most {WORKERS}")
        count, retries = integer(count, "max_workers", 1, WORKERS), integer(retries, "retries")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._dumper = Dumper(initializer)
        first = None if initializer is None else self._dumper.dump(initializer, (*initargs,), {})
        self._threads = _Threads(count, service, socket, first, retries)
        self._backlog = self._threads.backlog
        self._own_workers = count if service is None else 0
        weakref.finalize(self, self._backlog.close).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> futures.Future[T]:
        """The task is pickled now, so later changes to its arguments do not reach it."""
        if os.getpid() != self._threads.pid:
            raise RuntimeError("this executor was inherited through fork; make a new one")
        try:
            task = Task(self._backlog, self._dumper.dump(fn, args, kwargs))
            if task._size > self._threads.largest:
                raise _too_large("task", task._size, self._threads.largest)
        except Exception as error:
            self._backlog.check_open()
            task = Task(self._backlog, (b"", b""))
            task.set_exception(error)
        else:
            self._backlog.add(task)
        return task

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Each `chunksize` items are one task."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        items = zip(*iterables, strict=False)
        if chunksize == 1:
            return _results(
                self._backlog, deque(self.submit(fn, *args) for args in items), deadline
            )
        chunks = iter(lambda: list(itertools.islice(items, chunksize)), [])
        tasks = deque(self.submit(_run_chunk, fn, chunk) for chunk in chunks)
        return _unchunked(_results(self._backlog, tasks, deadline))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if os.getpid() == self._threads.pid:
            self._backlog.close()
            if cancel_futures:  # as in the standard library, a worker that is starting has a task
                self._backlog.cancel_all(self._own_workers)
            if wait:
                self._threads.join()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, KeyboardInterrupt) and os.getpid() == self._threads.pid:
            self._threads.interrupt()
        self.shutdown()


def _too_large(what: str, size: int, largest: int) -> ValueError:
    return ValueError(
        f"the {what}'s pickle has {size} bytes, and may have {largest}: "
        "pass large data by a file or a region"
    )


def _run_chunk(fn: Callable[..., T], chunk: list[tuple[Any, ...]]) -> list[T]:
    return [fn(*args) for args in chunk]


def _results(backlog: Backlog, tasks: deque[Any], deadline: float | None) -> Iterator[Any]:
    """It keeps nothing that it has given."""
    try:
        while tasks:
            yield _first_result(tasks, None if deadline is None else deadline - time.monotonic())
    finally:
        if tasks:
            backlog.abandon(tasks)


def _first_result(tasks: deque[Any], timeout: float | None) -> Any:
    result = tasks[0].result(timeout)
    tasks.popleft()
    return result


def _unchunked(chunks: Iterator[list[T]]) -> Iterator[T]:
    for chunk in chunks:
        chunk.reverse()
        while chunk:
            yield chunk.pop()


class _Threads:
    """All that goes on after the program has dropped its executor."""

    def __init__(
        self,
        count: int,
        service: str | None,
        socket: str | os.PathLike[str] | None,
        initializer: Pickled | None,
        retries: int,
    ) -> None:
        self.pid = os.getpid()
        self._interrupted = False
        self._ended = threading.Event()
        stdio.hold_closed_descriptors()
        with shortage.explained(), contextlib.ExitStack() as on_failure:
            self._pool = private.Pool(count) if service is None else None
            if self._pool:
                on_failure.callback(self._pool.stop, at_once=True)
            self._client = self._pool.connect() if self._pool else rml.connect(socket=socket)
            on_failure.callback(self._client.abort)
            self.largest = min(TASK_SIZE, self._client.message_limit - _ENVELOPE)
            if (size := sum(map(len, initializer or ()))) > self.largest:
                raise _too_large("initializer", size, self.largest)
            dispatcher = Dispatcher(self._client, service or private.SERVICE, initializer, retries)
            self.backlog = dispatcher.backlog
            # Daemons, or Python would wait for them before `_at_exit` could tell them to end.
            self._threads = [
                threading.Thread(None, self._dispatch, "rml-dispatch", [dispatcher], daemon=True),
                threading.Thread(None, self._settle, "rml-settle", daemon=True),
            ]
            _running.add(self)
            on_failure.callback(_running.discard, self)
            for thread in self._threads:
                thread.start()
            on_failure.pop_all()

    def _dispatch(self, dispatcher: Dispatcher) -> None:
        try:
            dispatcher.run()
        except BaseException as error:
            self.backlog.fail(self._explained(error))
        finally:
            try:
                self._client.abort()
                if self._pool:
                    self._pool.stop(at_once=self.backlog.failure is not None)
            finally:
                self.backlog.end_settling()

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, BrokenProcessPool):
            return error
        if self._interrupted:
            return BrokenProcessPool("the executor was interrupted")
        if isinstance(error, rml.DaemonUnavailable):
            return DaemonLost(str(error))
        broken = BrokenProcessPool(f"the executor has failed: {error!r}")
        broken.__cause__ = error
        return broken

    def _settle(self) -> None:
        self.backlog.settle()
        self._ended.set()
        _running.discard(self)

    def interrupt(self) -> None:
        """Ctrl-C does not reach the workers, so we end what it would have ended."""
        self._interrupted = True
        self.backlog.close()
        self.backlog.cancel_all()
        self._client.abort()

    def join(self) -> None:
        if threading.current_thread() in self._threads:
            raise RuntimeError("a future's callback cannot wait for shutdown; give wait=False")
        try:
            self._ended.wait()  # an interrupted `join` takes its thread for ended
        except KeyboardInterrupt:
            self.interrupt()
            self._ended.wait()
            raise
        for thread in self._threads:
            thread.join()


_running: set[_Threads] = set()
os.register_at_fork(after_in_child=_running.clear)


@atexit.register
def _at_exit() -> None:
    """As in the standard library, a program's end waits for its tasks. But not after Ctrl-C."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    running = list(_running)
    for threads in running:
        threads.interrupt() if isinstance(uncaught, KeyboardInterrupt) else threads.backlog.close()
    for threads in running:
        threads.join()
