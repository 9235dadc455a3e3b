"""This user's running jobs on this host.

A job's first process holds a notice in a nameless file, which others find through /proc. So it is
found whatever anyone's TMPDIR is, goes with that process, and has no path at which to plant one.
"""

import contextlib
import json
import os
import shlex
import socket
import stat
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rml.address import default_socket
from rml.errors import DaemonUnavailable
from rml.ipc._native import memory_file
from rml.limits import NAMED_COMMAND, NAMED_JOBS

_NOTICE = "rml-job-1"  # the number is that of its format


class Job(NamedTuple):
    pid: int
    command: list[str]
    seconds: float  # its age
    sockets: list[str]  # in the order of the copies' ranks


class _Share(NamedTuple):
    """What one of the launcher's ranks says. A job may have several on a host."""

    job: str
    rank: int
    pid: int
    began: float
    command: Sequence[str]
    sockets: list[str]


class Notice:
    """It stands while the process that made it keeps it open. A forked child may `post` it."""

    def __init__(self) -> None:
        self._descriptor = memory_file(_NOTICE)
        self._pid, self._began = os.getpid(), time.monotonic()

    def post(self, job: str, rank: int, command: Sequence[str], sockets: Iterable[str]) -> None:
        paths = [os.path.abspath(path) for path in sockets]
        with open(self._descriptor, "w", closefd=False) as file:
            json.dump(_Share(job, rank, self._pid, self._began, command, paths), file)

    def close(self) -> None:
        os.close(self._descriptor)


def running() -> list[Job]:
    """Those whose daemons have opened their sockets, oldest first."""
    by_job = defaultdict[str, list[_Share]](list)
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        for share in _shares(int(pid)):
            by_job[share.job].append(share)
    jobs, now = [], time.monotonic()
    for first, *others in map(sorted, by_job.values()):
        sockets = [path for share in (first, *others) for path in share.sockets]
        jobs.append(Job(first.pid, list(first.command), now - first.began, sockets))
    return sorted(jobs, key=lambda job: -job.seconds)


def stand_in() -> Job | None:
    """The job to look at if no daemon is named and none is at the default socket, if any runs."""
    if os.environ.get("RML_SOCKET") or not _is_vacant(default_socket()):
        return None
    jobs = running()
    if len(jobs) > 1:
        named = [*map(_describe, jobs[:NAMED_JOBS]), *["..."] * (len(jobs) > NAMED_JOBS)]
        raise DaemonUnavailable(
            f"no daemon at {default_socket()}, and {len(jobs)} jobs run: {', '.join(named)}; "
            "give one's socket to --socket or $RML_SOCKET (`rml-cli jobs` lists them)"
        )
    return jobs[0] if jobs else None


def _describe(job: Job) -> str:
    command = shlex.join(job.command)
    cut = "..." * (len(command) > NAMED_COMMAND)
    return f"{job.sockets[0]} (pid {job.pid}, {command[:NAMED_COMMAND]}{cut})"


def _shares(pid: int) -> Iterator[_Share]:
    folder, descriptors = f"/proc/{pid}/fd", []
    with contextlib.suppress(OSError):  # it has ended, or hides its files
        if _is_ours(os.stat(folder)):
            descriptors = os.listdir(folder)
    for descriptor in descriptors:
        share = _read(f"{folder}/{descriptor}")
        # Seen from another mount namespace, a socket's path may be anybody's.
        if share and share.pid == pid and all(map(_is_our_socket, share.sockets)):
            yield share


def _read(path: str) -> _Share | None:
    # It may be closed meanwhile, or not yet be posted in full.
    with contextlib.suppress(OSError, ValueError):
        if os.readlink(path) == f"/memfd:{_NOTICE} (deleted)":
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                # Another user's file can reach a process of ours through a set-user-ID program.
                status = os.fstat(file.fileno())
                if stat.S_ISREG(status.st_mode) and _is_ours(status):
                    return _Share(*json.load(file))
    return None


def _is_our_socket(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISSOCK(status.st_mode) and _is_ours(status)


def _is_ours(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid()


def _is_vacant(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:  # any other is for `connect` to explain
            return isinstance(error, FileNotFoundError | ConnectionRefusedError)
    return False
