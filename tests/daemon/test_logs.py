"""The daemon's log, and what it tells systemd."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import sys
import termios
import textwrap
import tty

import pytest

import rml
from rml import limits
from rml.daemon import systemd
from rml.daemon.config import keyfile
from tests.support.traffic import PATIENCE
from tests.support.waiting import until

# A real rmld, which runs each line of its input on its main thread, as if that were its own code.
PUPPET = """
    import ctypes, logging, os, signal, sys
    from rml import limits
    from rml.daemon import main
    log, libc = logging.getLogger("rml.test"), ctypes.CDLL(None)
    signal.signal(signal.SIGUSR1, lambda *_: exec(sys.stdin.readline(), globals()))
    main.main()
"""


class Daemon:
    def __init__(self, process, socket):
        self.process, self.socket = process, socket

    def answers(self):
        with contextlib.suppress(rml.DaemonUnavailable), rml.connect(socket=self.socket) as client:
            client.send(client.address, 0, b"alive", timeout=PATIENCE)
            return client.recv(timeout=PATIENCE).data == b"alive"

    def run(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        self.process.send_signal(signal.SIGUSR1)

    def obey(self, line):
        self.run(line)
        assert self.answers()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


@pytest.fixture
def start(tmp_path):
    keyfile.generate(str(tmp_path / "key"))
    path = str(tmp_path / "s")

    def start(*flags, ready=True, **streams):
        command = [sys.executable, "-c", textwrap.dedent(PUPPET), "--node", "a", "--socket", path]
        command += ["--listen", "127.0.0.1:0", "--provider", "tcp", "--key-file", tmp_path / "key"]
        process = subprocess.Popen([*command, *flags], stdin=subprocess.PIPE, **streams)
        stack.enter_context(process)
        stack.callback(process.kill)
        daemon = Daemon(process, path)
        if ready:
            until(daemon.answers)
        return daemon

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def logged(start, tmp_path):
    """Starts a daemon that logs warnings to a file. Also gives the way to its lines."""

    def logged(*flags):
        with open(tmp_path / "log", "wb") as file:
            daemon = start("--log-level", "warning", *flags, stderr=file)
        return daemon, lambda: (tmp_path / "log").read_text().splitlines()

    return logged


def test_text_from_outside_stays_on_its_line(logged):
    daemon, lines = logged()
    daemon.obey(r'log.info("too quiet"); log.warning("bad name %s", "x\n\x1b[2J\u202e\udcff")')
    assert daemon.stop() == 0
    (line,) = lines()
    assert line.endswith(r"Z a warning: bad name x\n\x1b[2J\u202e\udcff")


def test_json_is_one_object_a_line(logged):
    daemon, lines = logged("--log-format", "json")
    daemon.obey(r"""log.error("lost %s", 'b"\n', exc_info=KeyError("why"))""")
    assert daemon.stop() == 0
    (record,) = map(json.loads, lines())
    assert (record["node"], record["level"], record["logger"]) == ("a", "error", "rml.test")
    assert record["message"] == 'lost b"\n'
    assert "KeyError" in record["traceback"]


@pytest.mark.parametrize("ending", ["silence", "exit"])
@pytest.mark.slow
def test_a_flood_is_counted_and_hides_no_other_line(logged, ending):
    daemon, lines = logged()
    daemon.obey(
        f"limits.LOG_WINDOW = {1 if ending == 'silence' else 3600}; "
        '[log.warning("junk %d", number) for number in range(100)]; log.warning("other")'
    )
    if ending == "exit":
        assert daemon.stop() == 0
    until(lambda: len(lines()) == limits.LOG_BURST + 2)
    assert lines()[-2].endswith("other")
    assert lines()[-1].endswith(f"junk 99 ({99 - limits.LOG_BURST} more like this suppressed)")


class Stuck:
    """A stream that takes nothing more until `read_until`."""

    def __init__(self, kind):
        self.kind, self.seen = kind, b""
        if kind == "terminal":
            self.near, self.far = pty.openpty()
            tty.setraw(self.far)
            termios.tcflow(self.far, termios.TCOOFF)
            return
        if kind == "socket":
            self.near, self.far = (end.detach() for end in socket.socketpair())
        else:
            self.near, self.far = os.pipe()
        os.set_blocking(self.far, False)
        with contextlib.suppress(BlockingIOError):
            while os.write(self.far, b"\n" * 4096):
                pass
        os.set_blocking(self.far, kind != "non-blocking pipe")

    def read_until(self, text):
        if self.kind == "terminal":
            termios.tcflow(self.far, termios.TCOON)
        while text not in self.seen:
            assert select.select([self.near], [], [], PATIENCE)[0]
            self.seen += os.read(self.near, 1 << 20)
        return self.seen.decode()

    def close(self):
        os.close(self.near)
        os.close(self.far)


# Each is a kind of line of its own, so the rate limit lets all of them through.
FLOOD = (
    '[log.warning(f"flood {n} " + "x" * 1000) for n in range(1500)]; '
    '[libc.dprintf(2, b"flood from C %01000d\\n", n) for n in range(1000)]; '
    '[print("flood from Python", file=sys.stderr) for n in range(500)]; '
    'print("the end", file=sys.stderr)'
)


def accounted_for(text, word="flood"):
    counts = re.findall(r": (\d+) lines of the log were left out", text)
    assert counts
    return text.count(word) + sum(map(int, counts))


@pytest.mark.parametrize("kind", ["pipe", "non-blocking pipe", "socket", "terminal"])
def test_a_stuck_log_holds_nothing_up_and_counts_what_it_leaves_out(start, kind):
    with contextlib.closing(Stuck(kind)) as stream:
        flags = fcntl.fcntl(stream.far, fcntl.F_GETFL)
        daemon = start("--log-level", "warning", stderr=stream.far)
        daemon.obey(FLOOD)
        assert fcntl.fcntl(stream.far, fcntl.F_GETFL) == flags
        assert accounted_for(stream.read_until(b"the end\n")) == 3000


@pytest.mark.slow
def test_stuck_streams_hold_up_neither_the_start_nor_the_exit(start):
    with contextlib.closing(Stuck("pipe")) as stream:
        daemon = start("--address-file", "/dev/stdout", stdout=stream.far, stderr=stream.far)
        failed = start("--hostfile", "/nonexistent", ready=False, stderr=stream.far)
        daemon.obey('limits.LOG_FAREWELL = 0.05; print("x" * 3_000_000, flush=True); ' + FLOOD)
        assert daemon.stop() == 0
        assert failed.process.wait(PATIENCE) == 1


def test_the_address_goes_to_standard_output(start):
    daemon = start("--address-file", "/dev/stdout", stdout=subprocess.PIPE)
    assert re.fullmatch(rb"127\.0\.0\.1:\d+\n", daemon.process.stdout.readline())


def test_a_slow_file_holds_nothing_up_and_gets_the_count_and_the_last_lines(logged):
    daemon, lines = logged()
    daemon.obey(
        "import time; write = os.write; "
        "os.write = lambda fd, data: time.sleep(0.05) or write(fd, data); " + FLOOD
    )
    daemon.obey('log.warning("last but one " + "x" * 2000); log.warning("last " + "x" * 2000)')
    assert daemon.stop() == 0
    assert accounted_for("\n".join(lines())) >= 3000
    assert "warning: last x" in lines()[-1]


def test_a_full_disk_is_told_of_once_there_is_room(logged):
    daemon, lines = logged()
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (%d, -1))"
    daemon.run(limit % 50 + '; log.warning("flood " * 20)')
    until(lines)
    daemon.obey(limit % -1)
    until(lambda: len(lines()) == 2)
    assert re.match(r"\S+Z a warning: 1 lines of the log were left out", lines()[1])


def test_what_a_library_says_as_it_aborts_is_not_lost(logged):
    daemon, lines = logged()
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    daemon.run(no_core + 'c = ctypes.PyDLL(None); c.dprintf(2, b"last words\\n"); c.abort()')
    assert daemon.process.wait(PATIENCE) == -signal.SIGABRT
    assert lines() == ["last words"]


def test_the_traceback_of_a_bug_is_not_lost(logged):
    daemon, lines = logged()
    daemon.run("from rml.daemon import systemd; systemd.notify = lambda state: 1 / 0")
    assert daemon.answers()
    assert daemon.stop() == 1
    assert any("ZeroDivisionError" in line for line in lines())


@pytest.mark.parametrize("abstract", [False, True])
def test_notify_reaches_the_service_manager(tmp_path, monkeypatch, abstract):
    path = str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + path if abstract else path)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + path if abstract else path)
        systemd.notify("READY=1")
        assert manager.recv(100, socket.MSG_DONTWAIT) == b"READY=1"


def test_the_watchdog_is_fed_twice_a_period_and_only_by_its_own_process(monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "30000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    assert systemd.watchdog_interval() == 15
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    assert systemd.watchdog_interval() is None
