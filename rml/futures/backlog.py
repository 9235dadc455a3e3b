"""An executor's unfinished tasks: all that the program's threads share with the dispatcher's."""

import copy
import itertools
import logging
import math
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from queue import SimpleQueue

from rml.futures import outcomes
from rml.futures.future import LightFuture
from rml.futures.pickling import Pickled
from rml.limits import CANCEL_TIMEOUT, QUEUED_BYTES, QUEUED_TASKS

log = logging.getLogger("concurrent.futures")


class Task(LightFuture):
    """Its fields have underscores, as programs hang attributes of their own on futures."""

    _started = False  # or may have
    _unwanted = False  # to be dropped if it comes back unstarted
    _dropped = False
    _deaths = 0  # of workers that had started it
    _moves = 0  # away from workers that had not
    _worker = ""

    def __init__(self, backlog: "Backlog", pickled: Pickled) -> None:
        super().__init__()
        self._backlog = backlog
        self._pickled = pickled
        self._size = len(pickled[0]) + len(pickled[1])

    def cancel(self) -> bool:
        return not self._started and self._backlog.cancel(self) and super().cancel()


Ending = outcomes.Outcome | BaseException | None  # None if it was cancelled


class Backlog:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake  # the dispatcher
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queue: OrderedDict[Task, None] = OrderedDict()
        self._bytes = 0
        self._out: dict[Task, None] = {}  # with workers, in the order of their batches
        self._hungry = False  # the dispatcher has found the queue empty
        self._abandoned: deque[Iterable[Task]] = deque()
        self._endings: SimpleQueue[list[tuple[Task, Ending]] | None] = SimpleQueue()
        self.closed = False
        self.failure: BaseException | None = None

    # For the program's threads.

    def check_open(self) -> None:
        if self.failure is not None:
            raise _another(self.failure)
        if self.closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def add(self, task: Task) -> None:
        with self._lock:
            self.check_open()
            while len(self._queue) >= QUEUED_TASKS or self._bytes >= QUEUED_BYTES:
                self._changed.wait()
                self.check_open()
            self._bytes += task._size
            self._queue[task] = None
            if self._hungry:
                self._wake()
                self._hungry = False

    def cancel(self, task: Task) -> bool:
        """Whether it will never start."""
        with self._lock:
            if task in self._queue:
                self._drop([task])
                if self.closed:
                    self._wake()
            elif task in self._out:
                task._unwanted = True
                self.abandon([task])
                self._changed.wait_for(
                    lambda: task._started or task not in self._out, CANCEL_TIMEOUT
                )
                if task in self._out:
                    self.begin([task])
            return task._dropped

    def cancel_all(self, workers: int = 0) -> None:
        """But for one task for each of so many workers. Those that are out follow soon."""
        with self._lock:
            if workers:
                firsts = {task._worker: task for task in reversed(self._out)}
                self.begin(firsts.values())
                self.begin(itertools.islice(self._queue, max(workers - len(firsts), 0)))
            dropped = self._drop(list(self._queue))
            self.abandon(list(self._out))
        for task in dropped:
            task.cancel()

    # These two take no lock, as the garbage collector may call them in any thread.

    def abandon(self, tasks: Iterable[Task]) -> None:
        self._abandoned.append(tasks)
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._wake()

    # For the dispatcher.

    def take(self, most: int, size: int, sharers: int, worker: str) -> list[Task]:
        """The oldest, and up to `most` in all within `size` bytes and the worker's share."""
        tasks: list[Task] = []
        with self._lock:
            count = min(most, math.ceil(len(self._queue) / sharers))
            for task in self._queue:
                if tasks and (len(tasks) >= count or task._size > size):
                    break
                size -= task._size
                tasks.append(task)
            for task in tasks:
                del self._queue[task]
                self._bytes -= task._size
                task._worker = worker
                self._out[task] = None
            self._hungry = not tasks
            self._changed.notify_all()
        return tasks

    def begin(self, tasks: Iterable[Task]) -> None:
        with self._lock:
            for task in tasks:
                if not task._started:
                    task._started = True
                    task.set_running_or_notify_cancel()
            self._changed.notify_all()

    def put_back(self, tasks: list[Task]) -> None:
        with self._lock:
            for task in reversed(tasks):
                del self._out[task]
                self._bytes += task._size
                self._queue[task] = None
                self._queue.move_to_end(task, last=False)
            self._drop([task for task in tasks if task._unwanted])

    def end(self, endings: list[tuple[Task, Ending]]) -> None:
        tasks = [task for task, _ in endings]
        with self._lock:
            self.begin(tasks)
            for task in tasks:
                del self._out[task]
        self._endings.put(endings)

    def wanted_back(self) -> set[str]:
        """Drops the abandoned tasks that are here, and names the workers that have the others."""
        workers = set()
        while self._abandoned:
            with self._lock:
                tasks = list(self._abandoned.popleft())
                self._drop([task for task in tasks if task in self._queue])
                for task in tasks:
                    if task in self._out and not task._started:
                        task._unwanted = True
                        workers.add(task._worker)
        return workers

    def finished(self) -> bool:
        if not self.closed:
            return False
        with self._lock:
            self._changed.notify_all()  # whoever waits in `add` is refused
            return not (self._queue or self._out)

    def fail(self, failure: BaseException) -> None:
        with self._lock:
            self.failure = failure
            self._out |= self._queue
            self._queue.clear()
            self.end([(task, _another(failure)) for task in self._out])

    def end_settling(self) -> None:
        self._endings.put(None)

    def _drop(self, queued: list[Task]) -> list[Task]:
        dropped = [task for task in queued if not task._started]
        for task in dropped:
            del self._queue[task]
            self._bytes -= task._size
            task._dropped = True
        if dropped:
            self._endings.put([(task, None) for task in dropped])
        self._changed.notify_all()
        return dropped

    # For a thread of its own, so that neither a callback nor an unpickling holds up a worker.

    def settle(self) -> None:
        while (endings := self._endings.get()) is not None:
            endings.reverse()
            while endings:  # with no variable that would keep a result alive
                _settle(*endings.pop())


def _settle(task: Task, ending: Ending) -> None:
    task._pickled = b"", b""
    try:
        if ending is None:
            try:
                Future.cancel(task)
            finally:
                task.set_running_or_notify_cancel()  # only this tells `wait` and `as_completed`
        elif isinstance(ending, BaseException):
            task.set_exception(ending)
        else:
            outcomes.settle(task, ending, task._worker)
    except BaseException:  # a future catches only a callback's Exception
        log.exception("exception while finishing %r", task)


def _another(error: BaseException) -> BaseException:
    """One that is raised again and again would gather every traceback."""
    another = copy.copy(error)
    another.__cause__ = error.__cause__
    return another
