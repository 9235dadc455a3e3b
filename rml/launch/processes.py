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
from rml.launch.terminal import Terminal


class Child:
    def __init__(
        self, label: str, process: subprocess.Popen[bytes], terminal: Terminal | None
    ) -> None:
        """With a `terminal`, it shares the front's process group."""
        self._terminal = terminal
        self.label = label
        self.process = process
        self.status = 0
        self.ended = trio.Event()
        self.group_ended = trio.Event()  # and so have all that it left in its process group

    def signal(self, number: int, *, passed_on: bool = False) -> None:
        """Signal its whole process group, as a terminal would. `passed_on` is by the front."""
        if self.group_ended.is_set():
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)
        if self._terminal and not (passed_on and self._terminal.has_sent(number)):
            for pid in self._terminal.readers():
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    def is_outlived(self) -> bool:
        """By others in its process group."""
        try:
            os.killpg(self.process.pid, 0)
        except (ProcessLookupError, PermissionError):
            return bool(self._terminal and self._terminal.readers())
        return True

    def fate(self) -> str:
        code = self.process.returncode
        if code < 0:
            return f"{self.label} was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"{self.label} exited with status {code}"


class Processes:
    def __init__(self, output: Output, forwarders: trio.Nursery, terminal: Terminal | None) -> None:
        self._terminal = terminal
        self._output = output
        self._forwarders = forwarders
        self._running: dict[int, Child] = {}
        self._outlived: set[Child] = set()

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
        parent, terminal = os.getpid(), self._terminal if stdin else None

        def prepare() -> None:
            keeper.die_with(parent)
            if self._terminal:
                self._terminal.prepare_child(reads=stdin)
            for number in ignoring:
                signal.signal(number, signal.SIG_IGN)

        process = subprocess.Popen(
            command,
            stdin=None if stdin else subprocess.DEVNULL,
            stdout=files[0] if files else subprocess.PIPE,
            stderr=files[1] if files else subprocess.PIPE,
            env=env,
            close_fds=not descriptors,
            process_group=terminal.group if terminal else 0,
            preexec_fn=prepare,
        )
        child = self._running[process.pid] = Child(label, process, terminal)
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
        for child in [child for child in self._outlived if not child.is_outlived()]:
            self._outlived.remove(child)
            child.group_ended.set()


async def all_ended(children: Sequence[Child]) -> None:
    for child in children:
        await child.group_ended.wait()
