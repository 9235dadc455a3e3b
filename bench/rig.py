"""The daemons and helper processes that a case runs on."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench import turns
from rml import testing

ROOT = Path(__file__).resolve().parent.parent
LOOPBACK = "127.0.0.1"
START_TIMEOUT = 10
RUN_TIMEOUT = 240

Figures = dict[str, float]


class Unavailable(Exception):
    """A peer is not installed."""


class Failed(Exception):
    """A measurement broke."""


class Rig(contextlib.ExitStack):
    """Clusters start at first use and serve all rounds of one case."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rml-bench-")))
        self._clusters: dict[str, testing.Cluster] = {}

    def cluster(self, size: int = 2, **settings: Any) -> testing.Cluster:
        key = repr((size, settings))
        if key not in self._clusters:
            self._clusters[key] = self.enter_context(testing.cluster(size, **settings))
        return self._clusters[key]

    def sealed_or_clear(self, size: int, sealed: bool) -> testing.Cluster:
        """Loopback is clear by default, by the same code as a provider that both ends trust."""
        cluster = self.cluster(size, encrypt=True) if sealed else self.cluster(size)
        if any(peer["sealed"] is not sealed for peer in cluster[0].status()["peers"]):
            raise Failed(f"the link is not {'sealed' if sealed else 'clear'}")
        return cluster


def worker(function: str, **arguments: Any) -> list[str]:
    """The command that calls `function`, "module:name" in this package."""
    return [sys.executable, "-m", "bench.worker", function, json.dumps(arguments)]


@contextlib.contextmanager
def running(
    command: Sequence[str], env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """`command` and its children, for the length of the block."""
    seat = turns.current.get()
    if seat and seat.left:
        raise Failed("its round is over")
    groups, seating = (seat.groups, {turns.VARIABLE: seat.path}) if seat else (set(), {})
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, **seating, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        groups.add(process.pid)
        try:
            yield process
        finally:
            groups.remove(process.pid)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def output(command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    with running(command, env) as process:
        try:
            text, _ = process.communicate(timeout=None if turns.current.get() else RUN_TIMEOUT)
        except subprocess.TimeoutExpired:
            raise Failed(f"no result in {RUN_TIMEOUT} s") from None
        if process.returncode:
            raise Failed(f"{Path(command[0]).name} ended with status {process.returncode}")
        return text


def figures(command: Sequence[str], env: Mapping[str, str] | None = None) -> Figures:
    return last_figures(output(command, env))


def last_figures(text: str) -> Figures:
    """A worker's result, among whatever its libraries have printed."""
    return json.loads([line for line in text.splitlines() if line.startswith("{")][-1])


def await_ready(process: subprocess.Popen[str]) -> None:
    assert process.stdout
    if process.stdout.readline() != "ready\n":
        raise Failed("a helper ended before it was ready")


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def await_listening(port: int) -> None:
    """Without connecting, since some servers take a single connection."""
    deadline = time.monotonic() + START_TIMEOUT
    while f":{port:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
        if time.monotonic() > deadline:
            raise Failed(f"nothing listens on port {port}")
        time.sleep(0.01)


def need_program(name: str, package: str) -> str:
    path = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin")
    if path is None:
        raise Unavailable(f"no {name}: install {package}")
    return path


def need_module(name: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise Unavailable(f"no Python package {name}: install the extra [bench]")
