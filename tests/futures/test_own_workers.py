"""An executor with a daemon and workers of its own, in programs that end in every way."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

import rml.futures
from tests.futures.rig import await_end
from tests.support.client_rig import PATIENCE, payload

LENGTHY = [pytest.mark.slow, pytest.mark.lengthy]
BUSY = """
    def stay():
        print("busy")
        signal.pause()

    def keep_busy(pool):
        global futures
        futures = [pool.submit(stay) for _ in range(3)]
        return futures[0]
"""


@contextlib.contextmanager
def script(folder, *sources):
    path = folder / "script.py"
    header = "import os, signal, sys, rml.futures\n"
    path.write_text(header + "".join(map(textwrap.dedent, sources)))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = {**os.environ, "PYTHONUNBUFFERED": "1", "RML_JOIN": "not a host"}  # which it must ignore
    with subprocess.Popen(
        [sys.executable, path], text=True, cwd=folder, env=env, process_group=0, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def family_once_it_says(process, word):
    assert process.stdout.readline() == f"{word}\n", process.stderr.read()
    return psutil.Process(process.pid).children(recursive=True)


def daemon_of(family):
    (daemon,) = [each for each in family if "rmld" in each.cmdline()]
    return daemon


def folder_of(family):
    (flag,) = [word for word in daemon_of(family).cmdline() if word.startswith("--socket=")]
    return os.path.dirname(flag.removeprefix("--socket="))


def test_a_script_with_no_guard_and_no_shutdown(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/mine.py").write_text("def double(x): return 2 * x")
    source = """
        import threading
        sys.path[0] = "lib"
        import mine

        class Point:
            pass

        def prepare(value):
            global STATE
            STATE = value

        def look():
            return STATE, os.getcwd(), Point()

        def make():
            global pool
            pool = rml.futures.Executor(max_workers=1, initializer=prepare, initargs=[7])

        maker = threading.Thread(target=make)  # which the pool outlives
        maker.start()
        maker.join()
        assert pool.submit(mine.double, 4).result() == 8
        assert isinstance(pool.submit(os._exit, 1).exception(), rml.PeerLost)
        state, folder, point = pool.submit(look).result()
        assert (state, folder, type(point)) == (7, os.getcwd(), Point)
        print("ready")
        input()
        pool.submit(print, "last")
    """
    with script(tmp_path, source) as process:
        family = family_once_it_says(process, "ready")
        folder = folder_of(family)
        assert {each.laddr.ip for each in daemon_of(family).net_connections()} == {"127.0.0.1"}
        assert process.communicate("\n", PATIENCE) == ("last\n", "")
        assert process.returncode == 0
        assert not any(each.is_running() for each in family) and not os.path.exists(folder)


@pytest.mark.parametrize(
    ("number", "source"),
    [
        pytest.param(signal.SIGKILL, "keep_busy(pool).result()", id="kill"),
        pytest.param(signal.SIGINT, "with pool: keep_busy(pool).result()", id="ctrl-c"),
        pytest.param(signal.SIGINT, "with pool: keep_busy(pool)", marks=LENGTHY, id="in-shutdown"),
        pytest.param(signal.SIGINT, "keep_busy(pool).result()", marks=LENGTHY, id="uncaught"),
        pytest.param(
            signal.SIGTERM, "with pool: keep_busy(pool).result()", marks=LENGTHY, id="term"
        ),
    ],
)
@pytest.mark.slow
def test_nothing_outlives_the_program(tmp_path, number, source):
    with script(tmp_path, BUSY, "pool = rml.futures.Executor(1)\n", source) as process:
        family = family_once_it_says(process, "busy")
        folder = folder_of(family)
        os.killpg(process.pid, number)
        complaints = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == -number
        assert complaints.count("Traceback") == (number == signal.SIGINT), complaints
        await_end(family)
        assert not os.path.exists(folder)


@pytest.mark.slow
@pytest.mark.lengthy
def test_a_caught_ctrl_c_and_a_fork_leave_the_pool_alone(tmp_path):
    source = """
        with rml.futures.Executor(1) as pool:
            pid = pool.submit(os.getpid).result()
            if not os.fork():
                try:
                    pool.submit(int)
                except RuntimeError:
                    sys.exit(0)
                os._exit(1)
            assert os.wait()[1] == 0
            try:
                print("ready")
                input()
            except KeyboardInterrupt:
                print(pool.submit(os.getpid).result() == pid)
    """
    with script(tmp_path, source) as process:
        family_once_it_says(process, "ready")
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "True\n" and process.wait(PATIENCE) == 0


@pytest.mark.slow
@pytest.mark.lengthy
def test_the_death_of_its_daemon_fails_the_futures(tmp_path):
    source = """
        with rml.futures.Executor(1) as pool:
            keep_busy(pool)
        print({isinstance(future.exception(), rml.DaemonUnavailable) for future in futures})
    """
    with script(tmp_path, BUSY, source) as process:
        family = family_once_it_says(process, "busy")
        daemon_of(family).kill()
        assert process.communicate(timeout=PATIENCE)[0] == "{True}\n"
        await_end(family)


@pytest.mark.slow
@pytest.mark.lengthy
def test_cancelling_leaves_a_task_to_each_worker_that_is_starting():
    pool = rml.futures.Executor(2)
    futures = [pool.submit(time.sleep, 0.1) for _ in range(9)]
    pool.shutdown(cancel_futures=True)
    assert [future.cancelled() for future in futures] == [False] * 2 + [True] * 7


@pytest.mark.slow
@pytest.mark.lengthy
def test_a_task_and_a_result_that_are_larger_than_a_mailbox():
    data = payload(rml.limits.MAILBOX_LIMIT + 1)
    with rml.futures.Executor(2) as pool:
        assert pool.submit(bytes, data).result(PATIENCE) == data
