"""Leaving nothing behind, whichever process is killed.

`run` is two processes. The front is the one that the user or the launcher sees; it only passes
signals on. The keeper, out of reach of its terminal, runs the job. Both adopt orphans, so whichever
outlives the other finds every descendant, kills it and removes the job's folder. If both are
killed at once, the kernel kills the keeper's children, and a later job removes the folder.
"""

import contextlib
import ctypes
import fcntl
import os
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from rml.daemon import signals
from rml.daemon.sessions.listener import folder_for_sockets
from rml.errors import Error
from rml.ipc import shortage
from rml.launch.suspension import Suspension
from rml.launch.terminal import SUSPENDING, Terminal
from rml.stdio import printable

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)  # of batch systems
PASSED_ON = (*STOPPING, *WARNINGS)
FRONT_DIED = signal.SIGPWR  # what the kernel sends the keeper then

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl


def run_kept(job: Callable[[Path, Suspension], int], terminal: Terminal | None = None) -> int:
    """Run `job`, given a private folder, in the keeper. Returns its exit status."""
    sys.stdout.flush()
    passed_on = heeded(PASSED_ON)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    suspending = heeded(SUSPENDING if terminal else [signal.SIGTSTP])
    awaited = [*passed_on, *suspending, signal.SIGCHLD]
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    with _job_folder() as folder:
        _set(_PR_SET_CHILD_SUBREAPER, 1)
        front, suspension = os.getpid(), Suspension()
        keeper = os.fork()
        if keeper == 0:
            _be_keeper(job, folder, front, passed_on, suspension, terminal)
        try:
            status, interrupted = _be_front(keeper, awaited, suspension, terminal)
        finally:
            kill_descendants()
    if interrupted and status == 128 + signal.SIGINT:  # a shell ends its loop only for such a death
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    return status


def heeded(numbers: Iterable[signal.Signals]) -> list[signal.Signals]:
    """An ignored signal stays ignored, as under nohup."""
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def heeded_stops() -> list[signal.Signals]:
    return [*heeded(STOPPING), FRONT_DIED]


def exit_status(wait_status: int) -> int:
    """As a shell gives it: 128 plus the signal, for a process that was killed."""
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def die_with(parent: int, number: int = signal.SIGKILL) -> None:
    _set(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:
        os.kill(os.getpid(), number)


def children() -> list[int]:
    mine = str(os.getpid()).encode()
    found = []
    for entry in os.listdir("/proc"):
        if entry.isdecimal():
            with contextlib.suppress(OSError, IndexError):
                stat = Path("/proc", entry, "stat").read_bytes()
                if stat.rpartition(b")")[2].split()[1] == mine:
                    found.append(int(entry))
    return found


def kill_descendants() -> None:
    """Each generation's death makes the next one our children."""
    while killed := [pid for pid in children() if _kill(pid)]:
        for pid in killed:
            os.waitpid(pid, 0)


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # it has changed user, as sudo does
        return False
    return True


def _be_front(
    keeper: int, awaited: list[signal.Signals], suspension: Suspension, terminal: Terminal | None
) -> tuple[int, bool]:
    """The job's status, and whether SIGINT has come."""
    interrupted = False
    while True:
        arrived = signal.sigwaitinfo(awaited)
        number = arrived.si_signo
        if terminal:
            terminal.note(arrived)
        interrupted |= number == signal.SIGINT
        if number in SUSPENDING:
            suspension.suspend_front(keeper, number)
        elif number != signal.SIGCHLD:
            os.kill(keeper, number)
        elif (ended := os.waitpid(keeper, os.WNOHANG))[0]:
            return exit_status(ended[1]), interrupted


def _be_keeper(
    job: Callable[[Path, Suspension], int],
    folder: Path,
    front: int,
    passed_on: list[signal.Signals],
    suspension: Suspension,
    terminal: Terminal | None,
) -> NoReturn:
    status = 1
    try:
        if terminal:
            terminal.step_aside()
        else:
            os.setsid()
        _set(_PR_SET_CHILD_SUBREAPER, 1)
        for number in heeded(WARNINGS):
            signal.signal(number, lambda number, frame: None)  # there is no copy to warn yet
        signals.exit_at_once(heeded_stops(), lambda number: 128 + number)
        die_with(front, FRONT_DIED)
        suspension.follow_front()
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        with shortage.explained(), signals.exit_upheld():
            status = job(folder, suspension)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except (Error, OSError) as error:
        print(f"rml-cli: {printable(str(error))}", file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            signals.ignore([*passed_on, FRONT_DIED])
            kill_descendants()
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os._exit(status)


@contextlib.contextmanager
def _job_folder() -> Iterator[Path]:
    parent = folder_for_sockets()
    # The host is in the name because a lock on a shared folder may be local to each.
    prefix = f"rml-run-{os.geteuid()}-{os.uname().nodename[:16]}-"
    for earlier in Path(parent).glob(prefix + "*"):
        _remove_if_abandoned(earlier)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        with open(folder / "lock.new", "w") as lock:
            # Where there are no locks, it keeps its name, so no later job removes the folder.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.rename(lock.name, folder / "lock")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_if_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if folder.lstat().st_uid == os.geteuid():
            with open(folder / "lock", "r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


def _set(option: int, value: int) -> None:
    if _prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "prctl")
