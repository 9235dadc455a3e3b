"""Keeps a number of workers running: for `rml-cli worker`, or with a daemon for one executor.

It runs under the keeper of `rml-cli run`, so that nothing is left however it ends.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from rml import limits, stdio
from rml.bootstrap.ranks import without_pmi
from rml.daemon.config import keyfile
from rml.daemon.config.settings import daemon_command
from rml.daemon.config.sources import without_settings
from rml.errors import SetupError
from rml.futures import private
from rml.futures.worker import Order
from rml.ipc import shortage
from rml.launch import keeper
from rml.launch.suspension import Suspension

Say = Callable[[str], None]


class _Supervisor:
    def __init__(self, folder: Path, complain: Say, note: Say) -> None:
        self._folder, self._complain, self._note = folder, complain, note
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._signals = [*keeper.heeded_stops(), signal.SIGCHLD]
        signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)

    def start(self, command: list[str], env: Mapping[str, str] | None = None) -> int:
        parent = os.getpid()

        def prepare() -> None:
            keeper.die_with(parent)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])

        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=env, preexec_fn=prepare)
        self._children[child.pid] = child
        return child.pid

    def run(self, order: Order, count: int, grace: float) -> int:
        """Until a signal, or until workers cannot work. Returns the exit status."""
        command = [sys.executable, "-P", "-c", "from rml.futures.worker import main; main()"]
        command += [json.dumps(order), str(self._folder)]
        workers = {self.start(command) for _ in range(count)}
        while (number := signal.sigwaitinfo(self._signals).si_signo) == signal.SIGCHLD:
            for pid, code in self._reap():
                if pid not in workers:
                    return 1  # the daemon, whose executor says so
                if obstacle := self._obstacle(pid, code):
                    self._complain(obstacle)
                    return 1
                fate = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                self._note(f"the worker with pid {pid} {fate}; starting another")
                workers.remove(pid)
                workers.add(self.start(command))
        return 0 if number == signal.SIGTERM and self.stop(workers, grace) else 128 + number

    def stop(self, pids: set[int], grace: float) -> bool:
        """Whether they end in time, and before a harsher signal."""
        for pid in pids & self._children.keys():
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + grace
        while pids & self._children.keys():
            news = signal.sigtimedwait(self._signals, max(deadline - time.monotonic(), 0))
            # A SIGTERM to all of a job's processes comes here twice.
            if news is None or news.si_signo not in (signal.SIGCHLD, signal.SIGTERM):
                return False
            list(self._reap())
        return True

    def suspend_or_resume(self, number: int) -> None:
        """SIGTSTP does nothing to the keeper's own process group, which has no terminal."""
        for pid in self._children:
            os.kill(pid, signal.SIGSTOP if number == signal.SIGTSTP else number)

    def _reap(self) -> Iterator[tuple[int, int]]:
        """Also the orphans of tasks, which the keeper has adopted."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.pop(ended[0], None):
                    child.returncode = os.waitstatus_to_exitcode(ended[1])
                    yield child.pid, child.returncode

    def _obstacle(self, pid: int, code: int) -> str:
        """Why another worker would fare no better."""
        report = self._folder / str(pid)
        if not report.exists():
            return f"a worker exited with status {code} as it started" if code > 0 else ""
        text = report.read_text(errors="replace")
        report.unlink()
        return text


def serve(service: str, count: int, grace: float, complain: Say) -> int:
    """Runs workers on the default daemon, and returns the exit status."""
    order = Order(service, None, 0, [*sys.path[not sys.flags.safe_path :], os.getcwd()])

    def in_keeper(folder: Path, suspension: Suspension) -> int:
        supervisor = _Supervisor(folder, complain, complain)
        suspension.signal_copies = supervisor.suspend_or_resume
        return supervisor.run(order, count, grace)

    return keeper.run_kept(in_keeper)


def _serve_privately(reports: int, count: int, path: list[str], folder: Path, _: Suspension) -> int:
    def complain(text: str) -> None:
        print(f"rml.futures: {stdio.printable(text)}", file=sys.stderr, flush=True)

    socket, key_file = str(folder / "rmld.sock"), str(folder / "key")
    keyfile.generate(key_file)
    settings = {"node": "local", "listen": ("127.0.0.1", 0), "log_level": "error"}
    command = daemon_command(
        settings | {"socket": socket, "key_file": key_file, "max_clients": 2 * limits.WORKERS}
    )
    env = without_pmi(without_settings(os.environ))
    env.pop("NOTIFY_SOCKET", None)  # this daemon is no service
    supervisor = _Supervisor(folder, complain, lambda _: None)  # a future tells of each death
    daemon = supervisor.start(command, env)
    try:
        os.write(reports, os.fsencode(socket) + b"\n")
        order = Order(private.SERVICE, socket, limits.START_TIMEOUT, path)
        return supervisor.run(order, count, limits.STOP_GRACE)
    except BrokenPipeError:  # the executor was interrupted as it started
        return 1
    finally:
        supervisor.stop({daemon}, limits.EXIT_GRACE)  # some providers leave files when killed


if __name__ == "__main__":
    stdio.plug_closed_streams()
    _parent, *_order = json.loads(sys.argv[1])
    keeper.die_with(_parent)
    for _number in (signal.SIGINT, signal.SIGTERM):  # even if the program ignores them
        signal.signal(_number, signal.SIG_DFL)
    try:
        with shortage.explained():
            os._exit(keeper.run_kept(partial(_serve_privately, *_order)))
    except SetupError as _error:
        sys.exit(f"rml.futures: {_error}")
