"""Runs the cases. Contenders take turns, so that drift in the machine hits them all alike."""

import argparse
import fnmatch
import json
import os
import platform
import statistics
import sys
import time
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from bench import report, turns
from bench.cases import CASES
from bench.goals import Case
from bench.rig import Failed, Figures, Rig, Unavailable

PEER_PACKAGES = ("pyzmq", "nats-py", "mpi4py", "torch", "distributed", "ray", "grpcio")


def run_case(case: Case, rounds: int, seconds: float, wanted: list[str]) -> report.Result:
    names = [n for n in case.contenders if not wanted or n in wanted]
    samples: dict[str, list[Figures]] = {name: [] for name in names}
    skipped, failed = {}, {}
    start = time.monotonic()
    with Rig(seconds) as rig:
        for number in range(rounds):
            order = list(samples)[:: -1 if number % 2 else 1]
            measures = {name: partial(case.contenders[name], rig) for name in order}
            if case.in_turns:
                measures = {
                    name: each.result for name, each in turns.side_by_side(measures).items()
                }
            for name, measure in measures.items():
                try:
                    samples[name].append(measure())
                except (Unavailable, Failed) as error:
                    (failed if isinstance(error, Failed) else skipped)[name] = str(error)
                    del samples[name]
    medians = {
        name: {figure: statistics.median(each[figure] for each in taken) for figure in taken[0]}
        for name, taken in samples.items()
    }
    return {
        "title": case.title,
        "seconds": time.monotonic() - start,
        "rounds": samples,
        "medians": medians,
        "skipped": skipped,
        "failed": failed,
        "goals": [goal.judge(medians) for goal in case.goals],
    }


def describe_machine() -> dict[str, Any]:
    with Rig(0) as rig:
        status = rig.cluster(1)[0].status()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    installed = {each.name: each.version for each in metadata.distributions()}
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load": round(os.getloadavg()[0], 2),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "libfabric": status["libfabric"],
        "provider": status["providers"][0]["provider"],
        **{name: installed[name] for name in PEER_PACKAGES if name in installed},
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Measure rml and its peers on loopback. A missed goal is not a failure.",
        epilog="cases:\n" + "\n".join(f"  {name:17} {case.title}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", default="*", metavar="CASE,...", help="names, or patterns such as 'local-*'")
    add(
        "--contender",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME",
        help="only these rows",
    )
    add("--rounds", type=int, help="the median of these is reported (default 5; long cases, fewer)")
    add("--seconds", type=float, default=0.4, help="length of a measurement (default 0.4)")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    arguments = parser.parse_args()
    matches = {pattern: fnmatch.filter(CASES, pattern) for pattern in arguments.only.split(",")}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        parser.error(f"no case {unknown[0]!r}: choose from {', '.join(CASES)}")
    arguments.only = list(dict.fromkeys(name for names in matches.values() for name in names))
    rows = {row for name in arguments.only for row in CASES[name].contenders}
    if unknown := [row for row in arguments.contender if row not in rows]:
        parser.error(f"no contender {unknown[0]!r}: choose from {sorted(rows)}")
    if (arguments.rounds is not None and arguments.rounds < 1) or not 0 < arguments.seconds <= 10:
        parser.error("use 1 or more rounds, of up to 10 seconds")
    if arguments.json and not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"cannot write in {arguments.json.parent}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    machine = describe_machine()
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    print("medians of the rounds, with their range", flush=True)
    results = {}
    for name in arguments.only:
        rounds = arguments.rounds or CASES[name].rounds
        results[name] = run_case(CASES[name], rounds, arguments.seconds, arguments.contender)
        report.show(name, results[name])
        if arguments.json:
            arguments.json.write_text(json.dumps({"machine": machine, "cases": results}, indent=1))
    goals = [(name, goal) for name in results for goal in results[name]["goals"] if goal["goal"]]
    print(f"\n{sum(goal['verdict'] == 'met' for _, goal in goals)} of {len(goals)} goals met")
    for name, goal in goals:
        if goal["verdict"] == "MISSED" or (goal["value"] is None and not arguments.contender):
            print(f"  {name}: {report.describe(goal)}")
    return 1 if any(result["failed"] for result in results.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
