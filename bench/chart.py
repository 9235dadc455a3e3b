"""Draws the sweep: python -m bench.chart RESULTS.json CHART.svg"""

import argparse
import itertools
import json
from pathlib import Path

from matplotlib.figure import Figure

from bench.goals import sweep_rates
from rml_cli.output import format_bytes


def draw(results: dict, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    markers = itertools.cycle("os^")
    for name, medians in results["cases"]["sweep"]["medians"].items():
        rates = {size: rate for size, rate in sweep_rates(medians).items() if size}
        speeds = [size * rate / 1e9 for size, rate in rates.items()]
        axes.plot(list(rates), speeds, marker=next(markers), markersize=4, label=name)
    ticks = [1 << power for power in range(4, 29, 4)]
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, [format_bytes(tick).replace(".0", "") for tick in ticks])
    axes.set(xlabel="message size", ylabel="GB/s", ylim=(0, None))
    title = "Two nodes on loopback: {cores} cores, libfabric {libfabric}, {provider}"
    axes.set_title(title.format(**results["machine"]), loc="left")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description="Draw the sweep.")
    parser.add_argument("results", type=Path, help="from python -m bench --json")
    parser.add_argument("chart", type=Path, help="an .svg or .png file to write")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    if "sweep" not in results["cases"]:
        parser.error("these results have no sweep: run python -m bench --only sweep --json FILE")
    draw(results, arguments.chart)
