"""`rml-cli run` as a job of an interactive shell."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.command_line import PATIENCE, Terminal
from tests.support.launching import RUN
from tests.support.marks import lengthy
from tests.support.waiting import until

READER = """
import os, sys, time
print(f"pid{os.environ['RANK']}={os.getpid()};")
if os.environ["RANK"] == "0":
    for line in sys.stdin:
        print("copy got", line.strip().upper(), sys.stdin.isatty())
time.sleep(100)
"""
COUNTER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
try:
    tty = bool(open("/dev/tty"))
except OSError:
    tty = False
rank, count = os.environ["RANK"], 0
print(f"pid{rank}={os.getpid()};")
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    count += 1
    print(f"rank {rank} interrupted")
print(f"rank {rank}: count {count}, tty {tty}")
"""


class Shell:
    def __init__(self, terminal, folder):
        self._terminal, self._folder, self._shown = terminal, folder, ""

    def type(self, text):
        os.write(self._terminal.near, text.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self._shown)):
            assert select.select([self._terminal.near], [], [], PATIENCE)[0], self._shown
            self._shown += os.read(self._terminal.near, 1 << 16).decode()
        return found

    def run(self, code, *options, end=""):
        """The processes of two copies."""
        (self._folder / "app.py").write_text(code)
        command = [*RUN, "-n", "2", *options, sys.executable, str(self._folder / "app.py")]
        self.type(f"{shlex.join(command)} {end}\n")
        return [psutil.Process(int(self.expect(rf"pid{rank}=(\d+);")[1])) for rank in (0, 1)]


@pytest.fixture
def shell(env, tmp_path):
    terminal = Terminal()
    command = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i", "-b"]
    with subprocess.Popen(command, env=env | {"HISTFILE": ""}, **terminal.streams) as bash:
        try:
            yield Shell(terminal, tmp_path)
        finally:
            started = psutil.Process(bash.pid).children(recursive=True)
            bash.kill()
            for process in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            os.close(terminal.near)
            os.close(terminal.far)


def stopped(copies):
    return [copy.status() == psutil.STATUS_STOPPED for copy in copies]


def test_in_the_background_copy_0_leaves_the_shell_its_input(shell):
    copies = shell.run(READER)
    shell.type("one\n")
    shell.expect("copy got ONE True")
    shell.type("\x1a")
    shell.expect("Stopped")
    until(lambda: all(stopped(copies)))
    shell.type("bg; wait %1; echo status $?\n")
    shell.expect("status 149")  # by SIGTTIN
    until(lambda: all(stopped(copies)))
    shell.type("echo $((6 * 7)) for the shell; fg\n")
    shell.expect("42 for the shell")
    until(lambda: not any(stopped(copies)))
    shell.type("two\n")
    shell.expect("copy got TWO")
    shell.type("\x03")
    until(lambda: not any(copy.is_running() for copy in copies))
    shell.type("echo status $?\n")
    shell.expect("status 130")


@pytest.mark.slow
def test_each_copy_gets_ctrl_c_once_and_other_signals_too(shell):
    copies = shell.run(COUNTER, "--grace=60")
    shell.type("\x03")
    shell.expect("rank 0 interrupted")
    shell.expect("rank 1 interrupted")
    copies[0].parent().parent().send_signal(signal.SIGUSR1)
    assert shell.expect("rank 0: (.*)\r")[1] == "count 1, tty True"
    assert shell.expect("rank 1: (.*)\r")[1] == "count 1, tty False"


@pytest.mark.parametrize("tostop", [pytest.param(x, marks=lengthy) for x in ("-tostop", "tostop")])
def test_a_job_that_does_not_read_runs_in_the_background_and_spares_its_pipeline(shell, tostop):
    shell.type(f"stty {tostop}; set -o pipefail\n")
    code = "import os, time; print(f'pid{os.environ[\"RANK\"]}={os.getpid()};'); time.sleep(100)"
    pipeline = "| (trap '' TTOU; cat; echo reader $((1 + 1)) ends) &"
    copies = shell.run(code, end=pipeline)
    copies[1].kill()
    shell.expect("rank 1 on .* was killed")
    shell.expect("reader 2 ends")
    assert not copies[0].is_running()
