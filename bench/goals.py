"""What a case should show, as bounds on figures or on ratios of them."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bench.rig import Figures, Rig

Medians = dict[str, Figures]  # by contender

RELATIONS = {"<=": operator.le, ">=": operator.ge}
SWEEP_PREFIX = "messages/s at "


class Goal(NamedTuple):
    """With no `relation`, the value is only reported."""

    text: str
    value: Callable[[Medians], float]
    relation: str | None = None
    bound: float | None = None

    def judge(self, medians: Medians) -> dict[str, object]:
        try:
            value = self.value(medians)
        except KeyError:
            value, verdict = None, "not measured"
        else:
            verdict = self.relation and (
                "met" if RELATIONS[self.relation](value, self.bound) else "MISSED"
            )
        goal = self.relation and f"{self.relation} {self.bound:g}"
        return {"text": self.text, "value": value, "goal": goal, "verdict": verdict}


class Case(NamedTuple):
    title: str
    contenders: dict[str, Callable[[Rig], Figures]]
    goals: Sequence[Goal] = ()
    rounds: int = 5  # fewer where a round is long, or no goal rests on it
    in_turns: bool = False  # the contenders of a round run side by side


def ratio(
    figure: str, ours: str, theirs: str, relation: str | None = None, bound: float | None = None
) -> Goal:
    def value(medians: Medians) -> float:
        return medians[ours][figure] / medians[theirs][figure]

    return Goal(f"{figure}: {ours} / {theirs}", value, relation, bound)


def ratio_to_best(
    figure: str, ours: str, others: Sequence[str], relation: str, bound: float
) -> Goal:
    """The best is the least if ours should be at most the bound, and otherwise the greatest."""
    best = min if relation == "<=" else max

    def value(medians: Medians) -> float:
        return medians[ours][figure] / best(medians[other][figure] for other in others)

    return Goal(f"{figure}: {ours} / the best of {', '.join(others)}", value, relation, bound)


def at_most(figure: str, contender: str, bound: float) -> Goal:
    return Goal(f"{figure}: {contender}", lambda medians: medians[contender][figure], "<=", bound)


def sweep_rates(figures: Figures) -> dict[int, float]:
    """Messages a second, by size."""
    return {int(name.removeprefix(SWEEP_PREFIX)): rate for name, rate in figures.items()}


def no_cliff(contender: str, bound: float) -> Goal:
    def worst_step(medians: Medians) -> float:
        speeds = [size * rate for size, rate in sorted(sweep_rates(medians[contender]).items())]
        return min(after / before for before, after in itertools.pairwise(speeds) if before)

    return Goal(f"{contender}: worst bandwidth / that of the size below", worst_step, ">=", bound)
