"""The doctor's child processes: a crash or a hang in libfabric ends only one of them."""

import multiprocessing
import os
import resource
import signal
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from rml import limits
from rml.errors import Error, SetupError

_T = TypeVar("_T")


class Child(Generic[_T]):
    """Starts `job` at once, in a fork that lacks the environment variables `without`."""

    def __init__(self, job: Callable[[], _T], without: Sequence[str] = ()) -> None:
        self._answers, answer = multiprocessing.Pipe(duplex=False)

        def work() -> None:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some providers print there
            for name in without:
                del os.environ[name]
            try:
                answer.send(job())
            except (Error, OSError) as error:  # to unpickle another class would load libfabric
                answer.send(error if isinstance(error, SetupError) else SetupError(str(error)))

        with answer:
            self._process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
            self._process.start()

    def answer(self) -> _T | SetupError:
        try:
            if not self._answers.poll(limits.DOCTOR_CHILD_TIMEOUT):
                return SetupError(f"it hung for {limits.DOCTOR_CHILD_TIMEOUT:.0f} s")
            result: _T | SetupError = self._answers.recv()
            return result
        except EOFError:
            self._process.join(limits.DOCTOR_CHILD_TIMEOUT)
            if (status := self._process.exitcode or 0) < 0:
                return SetupError(f"it crashed ({signal.strsignal(-status)})")
            return SetupError(f"it ended its process with status {status}")
        finally:
            self._answers.close()
            self._process.kill()
