"""The keeper's children. It reaps them itself, because it has to reap adopted orphans too."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import IO

import trio

from rml.launch import keeper
from rml.launch.output import STDERR, STDOUT, Output


class Child:
    def __init__(self, label: str, process: subprocess.Popen[bytes]) -> None:
        self.label = label
        self.process = process
        self.status = 0
        self.ended = trio.Event()
        self.group_ended = trio.Event()  # and so have all that it left in its process group

    def signal(self, number: int) -> None:
        """Signal its whole process group, as a terminal would."""
        if not self.group_ended.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def fate(self) -> str:
        code = self.process.returncode
        if code < 0:
            return f"{self.label} was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"{self.label} exited with status {code}"


class Processes:
    def __init__(self, output: Output, forwarders: trio.Nursery) -> None:
        self._output = output
        self._forwarders = forwarders
        self._running: dict[int, Child] = {}
        self._outlived: set[Child] = set()  # by others in their process groups

    def start(
        self,
        label: str,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        stdin: bool = False,
        descriptors: bool = False,
        ignoring: Sequence[int] = (),
        files: Sequence[IO[bytes]] = (),
        prefix: bytes = b"",
    ) -> Child:
        """Its output goes to the two `files`, or else to ours with `prefix` before each line."""
        parent = os.getpid()

        def prepare() -> None:
            keeper.die_with(parent)
            for number in ignoring:
                signal.signal(number, signal.SIG_IGN)

        process = subprocess.Popen(
            command,
            stdin=None if stdin else subprocess.DEVNULL,
            stdout=files[0] if files else subprocess.PIPE,
            stderr=files[1] if files else subprocess.PIPE,
            env=env,
            close_fds=not descriptors,
            process_group=0,
            preexec_fn=prepare,
        )
        child = self._running[process.pid] = Child(label, process)
        for pipe, target in ((process.stdout, STDOUT), (process.stderr, STDERR)):
            if pipe is not None:
                with pipe:
                    ours = os.dup(pipe.fileno())
                self._forwarders.start_soon(self._output.forward, ours, target, prefix)
        return child

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._running.pop(ended[0], None):
                    child.process.returncode = os.waitstatus_to_exitcode(ended[1])
                    child.status = keeper.exit_status(ended[1])
                    child.ended.set()
                    self._outlived.add(child)
        for child in [child for child in self._outlived if not _has_members(child.process.pid)]:
            self._outlived.remove(child)
            child.group_ended.set()


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def all_ended(children: Sequence[Child]) -> None:
    for child in children:
        await child.group_ended.wait()
