"""`rml-cli worker`, and the example that uses it."""

import signal
import subprocess
import sys

import psutil
import pytest

import rml
from tests.futures.rig import await_end, workers
from tests.support import ROOT
from tests.support.client_rig import PATIENCE
from tests.support.command_line import cli, environment
from tests.support.waiting import until


def test_tasks_wait_for_a_worker_and_sigterm_lets_the_running_one_finish(
    nodes, executor, gate, unique
):
    held, pool = gate(), executor(unique)
    running, waiting = pool.submit(held), pool.submit(int)
    with workers(nodes[0], unique, 1, "--grace", PATIENCE) as command:
        worker = psutil.Process(until(held.visitors)[0])
        command.terminate()
        until(lambda: worker.num_threads() > 1, "the worker to hear of it")
        held.open()
        assert command.communicate(timeout=PATIENCE) == (b"", b"") and command.returncode == 0
    assert running.result(PATIENCE) == worker.pid and waiting.cancel()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "grace"),
    [
        (signal.SIGINT, PATIENCE),
        pytest.param(signal.SIGTERM, 0, marks=pytest.mark.lengthy),
        pytest.param(signal.SIGKILL, PATIENCE, marks=pytest.mark.lengthy),
    ],
)
def test_other_ends_take_the_running_task_along(nodes, executor, gate, unique, number, grace):
    held = gate()
    running = executor(unique).submit(held)
    with workers(nodes[0], unique, 1, "--grace", grace) as command:
        until(held.visitors)
        family = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(number)
        assert command.communicate(timeout=PATIENCE) == (b"", b"")
        assert command.returncode == (128 + number if number == signal.SIGTERM else -number)
        await_end(family)
    assert isinstance(running.exception(PATIENCE), rml.PeerLost)


def test_with_no_daemon_it_says_so_once():
    assert "no daemon at" in cli(None, "worker", "farm", "--count", 2, status=1)


def test_without_cloudpickle_the_error_names_the_extra(tmp_path):
    source = "import sys; sys.modules['cloudpickle'] = None; import rml_cli.__main__ as m; m.main()"
    command = [sys.executable, "-c", source, "worker", "farm"]
    ended = subprocess.run(command, capture_output=True, text=True, env=environment(None))
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 1 and "rml-ofi[futures]" in line


@pytest.mark.slow
def test_the_task_farm(nodes):
    command = [sys.executable, ROOT / "examples/task_farm.py"]
    output = subprocess.check_output(command, text=True, env=environment(nodes[0]))
    assert "25997 primes below 300000" in output and "60 tasks" in output
