"""`rml-cli jobs`, and the commands that look at the only job."""

import contextlib
import json
import os
import socket
import sys

import pytest

import rml
from rml.launch import listing
from rml_cli import looking
from rml_cli.commands import cli as commands
from tests.support.command_line import PATIENCE, cli
from tests.support.launching import RUN, started
from tests.support.waiting import until

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be two users")


def jobs_of(pid):
    """Other tests' jobs run too."""
    return [job for job in listing.running() if job.pid == pid]


@pytest.fixture
def only(monkeypatch, env):
    """Makes the jobs of the pids in this set the only ones, and leaves no other daemon."""
    pids, running = set(), listing.running
    monkeypatch.setattr(listing, "running", lambda: [job for job in running() if job.pid in pids])
    for module in listing, rml.address:
        monkeypatch.setattr(module, "default_socket", lambda: f"{env['TMPDIR']}/default.sock")
    monkeypatch.setenv("RML_SOCKET", "")
    return pids


@pytest.fixture
def listen(env):
    with contextlib.ExitStack() as stack:

        def listen(name):
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(f"{env['TMPDIR']}/{name}.sock")
            listener.listen()
            return listener

        yield listen


@pytest.fixture
def post(listen):
    """Posts a notice in this process's name, and returns its socket's path."""
    with contextlib.ExitStack() as stack:

        def post(job, rank=0, command=("app",)):
            path = listen(f"{job}{rank}").getsockname()
            notice = stack.enter_context(contextlib.closing(listing.Notice()))
            notice.post(f"{job}-{os.getpid()}", rank, command, [path])
            return path

        yield post


def here(*arguments):
    commands.main(arguments, standalone_mode=False)


@pytest.mark.slow
def test_a_job_is_listed_and_looked_at_until_it_is_killed(env, only, capfd):
    command = ["sh", "-c", "echo ready; read _", "\x1b[2J\n\udcff"]
    with started([*RUN, "--node", "n", "--", *command], env) as run:
        assert run.stdout.readline() == "ready\n"
        only.add(run.pid)
        [job] = [each for each in json.loads(cli(None, "jobs", "--json")) if each["pid"] == run.pid]
        [path] = job["sockets"]
        assert job["command"] == command and job["seconds"] > 0
        assert path.startswith(env["TMPDIR"])

        here("jobs")
        _, row = capfd.readouterr().out.splitlines()
        assert row.isprintable() and path in row and "\\x1b[2J\\n\\udcff" in row

        for look in "status", "top --interval 0", "ping n", "waits", "peek x", "services":
            here(*look.split())
        for change in "send x text", "recv x", "purge x", "call x", "bench":
            with pytest.raises(rml.DaemonUnavailable, match=r"no daemon at .*default\.sock"):
                here(*change.split())

        run.kill()
        run.wait(PATIENCE)
        assert listing.running() == []
        until(lambda: not os.listdir(env["TMPDIR"]))


def test_the_ranks_of_one_launch_are_one_job(post):
    second, first = post("a", 1), post("a", 0)
    assert [job.sockets for job in jobs_of(os.getpid())] == [[first, second]]


def test_a_job_shows_only_while_it_has_its_sockets(post):
    with contextlib.closing(listing.Notice()):
        os.unlink(post("a"))
        assert jobs_of(os.getpid()) == []


def test_a_job_stands_in_only_if_there_is_no_other_choice(only, post, listen, monkeypatch):
    only.add(os.getpid())
    assert listing.stand_in() is None
    first = post("a")
    with listen("default"):
        assert listing.stand_in() is None
    assert listing.stand_in().sockets == [first]  # what is left there is a dead daemon's
    second = post("b", command=["x" * 1000])
    with pytest.raises(rml.DaemonUnavailable, match=rf"{first} .*{second} .*x\.\.\..*--socket"):
        looking.connect()
    monkeypatch.setenv("RML_SOCKET", "/nonexistent")
    assert listing.stand_in() is None


@as_root
def test_a_path_where_another_user_has_put_a_socket_is_no_jobs(post):
    os.chown(post("a"), NOBODY, NOBODY)
    assert jobs_of(os.getpid()) == []


@as_root
@pytest.mark.parametrize("steps", ["post(); become()", "become(); post(); os.seteuid(0)"])
def test_neither_another_users_process_nor_their_notice_counts(listen, env, steps):
    code = f"""
import ctypes, os, sys
from rml.launch.listing import Notice
def become(): os.seteuid({NOBODY})
def post(): Notice().post(str(os.getpid()), 0, ["app"], [{listen("ours").getsockname()!r}])
{steps}
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, which a change of user clears
print(flush=True)
sys.stdin.read()
"""
    with started([sys.executable, "-c", code], env) as other:
        assert other.stdout.readline() == "\n"
        assert jobs_of(other.pid) == []
