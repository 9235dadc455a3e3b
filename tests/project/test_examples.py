"""The examples, run as their own first lines say."""

import subprocess
import sys

import pytest

from tests.support import ROOT

EXAMPLES = ROOT / "examples"


def run(example):
    launch = [sys.executable, "-m", "rml_cli", "run", "--local-daemons", "2", "--per-node", "2"]
    command = [*launch, "--", sys.executable, EXAMPLES / example]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_the_halo_exchange_matches_one_process():
    assert "50 steps on 4 ranks match" in run("halo.py")


@pytest.mark.slow
def test_the_work_queue_does_each_task_once():
    output = run("work_queue.py")
    assert "9592 primes below 100000" in output
    assert "100 tasks" in output


@pytest.mark.slow
def test_the_jacobi_solver_matches_one_process():
    assert "steps on 4 ranks, as on one" in run("jacobi.py")
