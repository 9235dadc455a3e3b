"""Daemons inside another launcher's job. The test is that launcher."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest

from rml.launch import listing, warden
from tests.support.waiting import until


class Job(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.ranks, self.said = [], []

    def start(self, *places):
        """Each place is a command's prefix, and its variables. Gives each rank's outcome."""
        for rank, (prefix, variables) in enumerate(places):
            command = [*prefix, sys.executable, Path(__file__).with_name("rank.py")]
            process = subprocess.Popen(
                [*command, str(rank), str(len(places))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={**os.environ, "TMPDIR": str(self.folder), **variables},
                start_new_session=True,
            )
            self.ranks.append(self.enter_context(process))
            self.callback(process.kill)
        while True:
            values = [json.loads(each.stdout.readline()) for each in self.ranks]
            if all(isinstance(value, dict) for value in values):
                return values
            assert all(isinstance(value, str) for value in values), values
            self.said += values
            for each in self.ranks:
                print(json.dumps(values), file=each.stdin, flush=True)

    def order(self, rank, code):
        print(json.dumps(code), file=self.ranks[rank].stdin, flush=True)
        return json.loads(self.ranks[rank].stdout.readline())

    def kill(self, rank):
        os.killpg(self.ranks[rank].pid, signal.SIGKILL)  # as torchrun does
        self.ranks[rank].wait()

    def processes(self, module):
        found = []
        for each in psutil.process_iter(["cmdline", "environ"]):
            ours = (each.info["environ"] or {}).get("TMPDIR") == str(self.folder)
            if ours and module in (each.info["cmdline"] or ()):
                found.append(each)
        return found

    def await_nothing_left(self):
        until(lambda: not self.processes("rml.launch.warden"), "the wardens to end")
        assert self.processes("rmld") == []
        assert list(self.folder.iterdir()) == []


@pytest.fixture
def job():
    with Job() as made:
        yield made


def listening(daemon):
    return {each.laddr.ip for each in daemon.net_connections() if each.status == "LISTEN"}


HERE = [], {}


def test_one_daemon_on_loopback_outlives_its_starter_and_ends_with_the_last_rank(job):
    outcomes = job.start(HERE, HERE, HERE)
    assert len({(each["job"], each["socket"]) for each in outcomes}) == 1
    [daemon] = job.processes("rmld")
    assert listening(daemon) == {"127.0.0.1"}
    job.kill(0)
    [listed] = [each for each in listing.running() if each.sockets == [outcomes[0]["socket"]]]
    assert listed.command[1].endswith("rank.py")
    assert listed.pid in [each.pid for each in job.processes("rml.launch.warden")]
    job.order(1, f"client.send({outcomes[2]['address']!r}, 1, b'still here')")
    job.order(1, "daemons.hold.release()")
    assert job.order(2, "client.recv(timeout=60).data.decode()") == "still here"
    # A forked child, such as a data loader's worker, keeps nothing alive.
    child = job.order(2, "__import__('os').fork() or __import__('signal').pause()")
    job.callback(os.kill, child, signal.SIGKILL)
    job.ranks[2].kill()
    job.await_nothing_left()


def test_a_failure_of_one_rank_is_raised_on_all(job):
    outcomes = job.start(HERE, ([], {"RML_PEER_TIMEOUT": "soon"}))
    assert "rank 1 could not start rml: RML_PEER_TIMEOUT" in outcomes[0]["error"]
    assert "RML_PEER_TIMEOUT" in outcomes[1]["error"]
    job.await_nothing_left()


@pytest.mark.slow
def test_a_daemon_that_cannot_start_says_why_and_leaves_nothing(job, capfd):
    wrong = [], {"RML_PROVIDERS": "nonesuch"}
    assert all("has ended" in each["error"] for each in job.start(wrong, wrong))
    job.await_nothing_left()
    assert "nonesuch" in capfd.readouterr().err


@pytest.mark.slow
def test_two_hosts_share_a_key_that_the_launcher_never_sees(job, lan):
    a, b = ((lan[name].prefix, {}) for name in "ab")
    outcomes = job.start(a, b, a, b)
    sockets = [each["socket"] for each in outcomes]
    assert sockets[:2] == sockets[2:] and sockets[0] != sockets[1]
    for host in lan.hosts.values():
        lines = host.run("ss", "--no-header", "--listening", "--tcp", "--numeric").splitlines()
        assert {line.split()[3].rpartition(":")[0] for line in lines} == {host.address}
    [key] = {Path(socket).with_name("key").read_text() for socket in sockets}
    secret = key.splitlines()[1]
    assert not any(secret in text or secret.encode().hex() in text for text in job.said)
    # What a node has accepted arrives, although all its ranks die at once.
    job.order(2, f"client.send({outcomes[3]['address']!r}, 1, bytes(100_000))")
    job.kill(0)
    job.kill(2)
    assert job.order(3, "len(client.recv(timeout=60).data)") == 100_000
    job.kill(1)
    job.kill(3)
    job.await_nothing_left()


def test_a_temporary_folder_without_locks_is_passed_over(job, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(job.folder))
    assert warden.folder_for_holds() == str(job.folder)
    with mock.patch("fcntl.lockf", side_effect=OSError(errno.ENOSYS, "no locks")):
        assert warden.folder_for_holds() == "/tmp"
