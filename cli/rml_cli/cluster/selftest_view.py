"""A self-test's report: plain lines, written as the results come, to paste anywhere."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from rml.limits import SELFTEST_FAULTS
from rml.selftest.report import Case, Step
from rml.stdio import printable
from rml_cli.output import format_seconds, plural, print_json

_NAMED_NODES = 4
_WORDS = {"passed": "passed", "failed": "FAILED", "skipped": "skipped"}


class Json:
    def __init__(self) -> None:
        self._report: dict[str, Any] = {}

    def begin(self, versions: Mapping[str, Mapping[str, str]], one_host: bool) -> None:
        self._report = {"one_host": one_host, "nodes": versions, "cases": []}

    def add(self, case: Case) -> None:
        self._report["cases"].append({"result": case.result, **asdict(case)})

    def end(self, passed: bool) -> None:
        print_json({"passed": passed, **self._report})


class Text:
    def __init__(self) -> None:
        self._results = Counter[str]()

    def begin(self, versions: Mapping[str, Mapping[str, str]], one_host: bool) -> None:
        where = " on one host" * one_host
        _say(f"rml selftest: {plural(len(versions), 'node')}{where}: {_name(versions)}")
        for subject in next(iter(versions.values())):
            kinds = _by_value({node: each[subject] for node, each in versions.items()})
            for text, nodes in kinds.items():
                whose = f" on {_name(nodes)}" * (len(kinds) > 1)
                _say(f"{subject:10} {text or 'none'}{whose}")

    def add(self, case: Case) -> None:
        self._results[case.result] += 1
        title = case.provider + f" on {_name(_by_value(case.cards))}" * bool(case.cards)
        if case.result == "skipped":
            _say("", f"{title}: skipped: {case.steps[0].reason}")
            return
        if case.sealed is not None:
            title += f" ({'sealed' if case.sealed else 'clear'}, {'' if case.rma else 'no '}RMA)"
        _say("", f"{title}: {_WORDS[case.result]}")
        for step in case.steps:
            _say(f"  {step.name:12} {_WORDS[step.result]:8} {_figures(step)}".rstrip())
            faults = _by_value(step.faults)
            for fault, nodes in list(faults.items())[:SELFTEST_FAULTS]:
                first, *more = fault.split("\n")
                _say(f"    {_name(nodes)}: {first}", *(f"      {line}" for line in more))
            if len(faults) > SELFTEST_FAULTS:
                _say(f"    and {len(faults) - SELFTEST_FAULTS} more faults, which --json lists")

    def end(self, passed: bool) -> None:
        counts = ", ".join(f"{self._results[result]} {result}" for result in _WORDS)
        nothing = "; no provider has a card that leads to the other nodes"
        tried = self._results["passed"] or self._results["failed"]
        _say("", f"{'PASSED' if passed else 'FAILED'}: {counts}{nothing * (not tried)}")


def _figures(step: Step) -> str:
    if not step.seconds:
        return step.reason or ""
    latency = _spread(step.seconds, format_seconds, max)
    rate = _spread(step.bytes_per_second, lambda value: f"{value / 1e9:.3f} GB/s", min)
    return f"latency {latency}, bandwidth {rate}"


def _spread(
    values: Mapping[str, float], show: Callable[[float], str], pick: Callable[..., str]
) -> str:
    worst = pick(values, key=values.get)
    detail = f" (worst {show(values[worst])}, from {worst})" * (len(values) > 2)
    return show(statistics.median(values.values())) + detail


def _by_value(by_node: Mapping[str, str]) -> dict[str, list[str]]:
    nodes = defaultdict(list)
    for node, value in by_node.items():
        nodes[value].append(node)
    return nodes


def _name(things: Iterable[str]) -> str:
    names = list(things)
    more = len(names) - _NAMED_NODES
    return ", ".join(names[:_NAMED_NODES]) + f" and {more} more" * (more > 0)


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)), flush=True)
