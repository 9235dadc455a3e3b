"""A process that keeps one daemon for as long as any rank holds it, and then leaves nothing.

It is no child of the rank that starts it, and has a session of its own, so that it outlives that
rank and its process group. A hold is a POSIX lock: the kernel drops it however its process ends,
and a forked child, such as a data loader's worker, does not inherit it.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from rml import limits, stdio
from rml.bootstrap.ranks import without_pmi
from rml.daemon.config.settings import Settings, daemon_command
from rml.daemon.config.sources import without_settings
from rml.daemon.sessions.listener import folder_for_sockets
from rml.errors import SetupError
from rml.ipc import shortage
from rml.launch import keeper
from rml.launch.listing import Notice

_HOLDS = "holds"


def folder_for_holds() -> str:
    """The temporary folder, unless it has no locks, as Lustre may not."""
    folder = folder_for_sockets()
    with tempfile.TemporaryFile(dir=folder) as trial:
        try:
            fcntl.lockf(trial, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return "/tmp"
    return folder


class Hold:
    """It lasts until `release`, or the end of the process."""

    def __init__(self, folder: str) -> None:
        try:
            self._descriptor = os.open(os.path.join(folder, _HOLDS), os.O_RDONLY)
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH)
        except OSError as error:
            raise SetupError(
                f"cannot hold this node's daemon in {folder} ({error.strerror})",
                "check that the node's lowest rank lives, and that TMPDIR is a local folder",
            ) from None

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class Warden:
    """As the rank that starts it sees it. If that closes it before `run`, it ends."""

    def __init__(self) -> None:
        stdio.hold_closed_descriptors()
        env = without_pmi(without_settings(os.environ))
        env.pop("NOTIFY_SOCKET", None)  # a job's daemons are no service
        env["TMPDIR"] = folder_for_holds()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        self._orders, self._reports = process.stdin, process.stdout
        process.wait()  # it forks

    def folder(self) -> str:
        """A private one, which goes when the warden does."""
        if not (line := self._reports.readline()):
            raise SetupError("cannot start this node's daemon", "see the error above")
        return str(json.loads(line))

    def run(self, settings: Settings, job: str, rank: int, cpus: list[int]) -> None:
        """Take a hold first."""
        share = [job, rank, sys.orig_argv, [settings.socket]]
        order = [daemon_command(dataclasses.asdict(settings)), settings.drain_timeout, cpus, share]
        self._orders.write(json.dumps(order).encode() + b"\n")
        self._orders.flush()

    def ends_within(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._reports, select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    def close(self) -> None:
        self._reports.close()
        with contextlib.suppress(BrokenPipeError):
            self._orders.close()


def _keep(notice: Notice, folder: Path) -> int:
    with open(folder / _HOLDS, "w") as holds:
        with contextlib.suppress(BrokenPipeError):  # the rank has gone, so no order comes
            os.write(sys.stdout.fileno(), json.dumps(str(folder)).encode() + b"\n")
        if not (order := sys.stdin.readline()):
            return 0
        command, drain_timeout, cpus, share = json.loads(order)
        os.sched_setaffinity(0, cpus)
        notice.post(*share)
        parent, over = os.getpid(), threading.Event()
        daemon = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: keeper.die_with(parent),
        )

        def await_end() -> None:
            daemon.wait()
            over.set()

        def await_release() -> None:
            fcntl.lockf(holds.fileno(), fcntl.LOCK_EX)
            over.set()

        try:
            for wait in (await_end, await_release):
                threading.Thread(target=wait, daemon=True).start()
            over.wait()
        finally:
            daemon.terminate()  # it first delivers what it has accepted
            with contextlib.suppress(subprocess.TimeoutExpired):
                daemon.wait(drain_timeout + limits.EXIT_GRACE)
    return 0


if __name__ == "__main__":
    stdio.plug_closed_streams()
    # A batch system may send these to every process, though they are meant for the ranks.
    for _number in (*keeper.WARNINGS, signal.SIGHUP):
        signal.signal(_number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # even if the rank ignores it
    try:
        with shortage.explained():
            if os.fork():
                os._exit(0)
            _notice = Notice()
            sys.exit(keeper.run_kept(lambda folder, _: _keep(_notice, folder)))
    except SetupError as _error:
        sys.exit(f"rml: {_error}")
