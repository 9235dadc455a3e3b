"""A case's results, as tables."""

from typing import Any

from bench.goals import SWEEP_PREFIX, sweep_rates
from rml_cli.output import console, format_bytes, print_table

Result = dict[str, Any]


def show(name: str, result: Result) -> None:
    rounds = max(map(len, result["rounds"].values()), default=0)
    effort = f"{rounds} round{'s' * (rounds != 1)}, {result['seconds']:.0f} s"
    console().print(f"\n{name}: {result['title']} ({effort})", style="bold")
    medians = result["medians"]
    columns = list(dict.fromkeys(figure for figures in medians.values() for figure in figures))
    if columns and columns[0].startswith(SWEEP_PREFIX):
        _show_sweep(medians)
    elif columns:
        print_table(
            ["", *columns],
            [
                [contender, *(_with_range(rounds.get(figure)) for figure in columns)]
                for contender, rounds in _samples(result).items()
            ],
        )
    for kind in ("skipped", "failed"):
        for contender, reason in result[kind].items():
            print(f"{contender} {kind}: {reason}")
    for goal in result["goals"]:
        print(f"  {describe(goal)}", flush=True)


def describe(goal: dict[str, Any]) -> str:
    if goal["value"] is None:
        return f"{goal['text']}: {goal['verdict']}"
    text = f"{goal['text']} = {_number(goal['value'])}"
    return f"{text} (goal {goal['goal']}): {goal['verdict']}" if goal["goal"] else text


def _samples(result: Result) -> dict[str, dict[str, tuple[float, list[float]]]]:
    return {
        contender: {
            figure: (median, [each[figure] for each in result["rounds"][contender]])
            for figure, median in medians.items()
        }
        for contender, medians in result["medians"].items()
    }


def _show_sweep(medians: dict[str, dict[str, float]]) -> None:
    rates = {contender: sweep_rates(figures) for contender, figures in medians.items()}
    print_table(
        ["size", *(f"{contender} {unit}" for contender in rates for unit in ("k/s", "GB/s"))],
        [
            [format_bytes(size)]
            + [_number(r[size] * scale) for r in rates.values() for scale in (1e-3, size / 1e9)]
            for size in next(iter(rates.values()))
        ],
    )


def _with_range(sample: tuple[float, list[float]] | None) -> str | None:
    if sample is None:
        return None
    median, values = sample
    spread = f" ({_number(min(values))}-{_number(max(values))})" if len(values) > 1 else ""
    return _number(median) + spread


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
