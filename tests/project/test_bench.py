"""The demo and the benchmarks run. How fast is not a test's business."""

import json
import subprocess
import sys

import pytest

import rml.testing
from bench import isolation, tenfold, turns
from bench.cases import CASES
from bench.rig import figures, output, worker
from tests.support import ROOT, netns


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def bench(folder, *arguments):
    results = folder / "results.json"
    python("-m", "bench", "--rounds", "1", "--seconds", "0.02", "--json", results, *arguments)
    return json.loads(results.read_text())["cases"]


@pytest.mark.slow
@pytest.mark.lengthy  # CI runs `make demo`
def test_the_demo():
    assert "every message arrived intact" in python("examples/demo.py")


@pytest.mark.slow
def test_a_goal_with_a_side_left_out_is_not_judged(tmp_path):
    case = bench(tmp_path, "--only", "local-lat*", "--contender", "rml")["local-latency"]
    figures = case["medians"]["rml"]
    assert 0 < figures["median us"] <= figures["p99 us"]
    assert [goal["verdict"] for goal in case["goals"]] == ["not measured"] * 3


@pytest.mark.slow
@pytest.mark.lengthy
def test_sealed_figures_stand_beside_the_clear_ones(tmp_path):
    case = bench(tmp_path, "--only", "sealed-regions")["sealed-regions"]
    assert list(case["medians"]) == ["rml", "rml sealed"]
    assert [goal["value"] > 0 for goal in case["goals"]] == [True] * 2


@pytest.mark.slow
@pytest.mark.lengthy
def test_sums_and_recovery_through_the_daemons_and_direct(tmp_path):
    cases = bench(tmp_path, "--only", "allreduce,recovery", "--contender", "rml", "rml direct")
    for name, columns in ("allreduce", 3), ("recovery", 1):
        rows = cases[name]["medians"].values()
        assert [[value > 0 for value in row.values()] for row in rows] == [[True] * columns] * 2


@pytest.mark.slow
@pytest.mark.lengthy
def test_calls_and_tasks_beside_our_mail_and_the_standard_pool(tmp_path):
    rows = "rml", "rml mail", "ProcessPoolExecutor"
    cases = bench(tmp_path, "--only", "call,tasks", "--contender", *rows)
    for case in cases["call"], cases["tasks"]:
        assert [min(row.values()) > 0 for row in case["medians"].values()] == [True] * 2
        assert case["goals"][0]["verdict"] == "not measured"  # with some of the others left out


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.lengthy
def test_every_case_of_speed(tmp_path):
    names = ",".join(name for name in CASES if name not in isolation.CASES)
    for name, case in bench(tmp_path, "--only", names).items():
        assert case["medians"], name
        assert case["skipped"] or all(goal["value"] is not None for goal in case["goals"]), name


@pytest.mark.slow
@pytest.mark.lengthy
def test_the_loads_of_excess_in_small():
    loads = [
        ("tenfold:measure", {"load": load, "count": 20})
        for load in tenfold.LOADS
        if load != "sends"
    ]
    loads += [
        ("tenfold:measure", {"load": "sends", "count": 2000}),
        ("excess:purge", {"waiting": 100}),
        ("excess:close", {"sends": 10_000, "timeout": 0}),
        ("excess:visitors", {"warm_up": 4, "count": 4}),
        ("loads:backlog", {"waiting": 10}),
    ]
    with rml.testing.cluster(2, **isolation.SMALL_MAILBOXES) as nodes:
        for function, arguments in loads:
            assert figures(worker(function, sockets=nodes.sockets, **arguments)), function


@pytest.mark.slow
def test_the_long_path_carries_traffic(tmp_path):
    netns.require()
    case = bench(tmp_path, "--only", "long-path", "--contender", "plain TCP")["long-path"]
    assert case["skipped"] or case["medians"]["plain TCP"]["200 kB, MB/s"] > 0


TAKES_TURNS = """
from bench import turns
for _ in turns.take({count}):
    with open({log!r}, "a") as log:
        log.write({name!r})
raise SystemExit({status})
"""


def test_contenders_take_turns_until_each_has_ended_or_failed(tmp_path):
    log = tmp_path / "log"

    def contender(name, count, status):
        program = TAKES_TURNS.format(log=str(log), name=name, count=count, status=status)
        return lambda: output([sys.executable, "-c", program])

    plans = [("a", 3, 0), ("b", 1, 1), ("c", 0, 0), ("d", 2, 0)]
    outcomes = turns.side_by_side({plan[0]: contender(*plan) for plan in plans})
    assert log.read_text() == "abdada"
    assert [name for name, each in outcomes.items() if each.exception()] == ["b"]


@pytest.mark.slow
def test_a_contender_that_hangs_fails_alone(monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_TURN", 8)
    takes_two = "from bench import turns; print(len(list(turns.take(2))))"
    outcomes = turns.side_by_side(
        {
            "sound": lambda: output([sys.executable, "-c", takes_two]),
            "hung": lambda: output(["sleep", "60"]),
        }
    )
    assert outcomes["sound"].result() == "2\n"
    assert "status -9" in str(outcomes["hung"].exception())
