"""The demo and the benchmarks run. How fast is not a test's business."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bench(folder, *arguments):
    results = folder / "results.json"
    python("-m", "bench", "--rounds", "1", "--seconds", "0.02", "--json", results, *arguments)
    return json.loads(results.read_text())["cases"]


def test_the_demo():
    assert "every message arrived intact" in python("examples/demo.py")


@pytest.mark.slow
def test_a_goal_with_a_side_left_out_is_not_judged(tmp_path):
    case = bench(tmp_path, "--only", "local-lat*", "--contender", "rml")["local-latency"]
    figures = case["medians"]["rml"]
    assert 0 < figures["median us"] <= figures["p99 us"]
    assert [goal["verdict"] for goal in case["goals"]] == ["not measured"] * 2


@pytest.mark.slow
def test_sealed_figures_stand_beside_the_clear_ones(tmp_path):
    case = bench(tmp_path, "--only", "sealed-regions")["sealed-regions"]
    assert list(case["medians"]) == ["rml", "rml sealed"]
    assert [goal["value"] > 0 for goal in case["goals"]] == [True] * 2


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_case(tmp_path):
    for name, case in bench(tmp_path).items():
        assert case["medians"], name
        assert case["skipped"] or all(goal["value"] is not None for goal in case["goals"]), name
