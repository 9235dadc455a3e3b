"""Timing a batch, which is a function that does something so many times."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from bench import turns

Batch = Callable[[int], Any]
Step = Callable[[], None]

TURNS = 5  # of a measurement, where contenders take them
FEW = 16  # a batch of fewer is made twice, as the first may still be touching new memory


class Timed(NamedTuple):
    count: int
    seconds: float
    result: Any


def sustain(batch: Batch, seconds: float, least: int = 1, renew: Step = lambda: None) -> float:
    """Operations a second. A batch has at least so many, and a turn begins with `renew`."""
    batches = _measure(batch, seconds, least, renew)
    return sum(each.count for each in batches) / sum(each.seconds for each in batches)


def round_trips(batch: Batch, seconds: float) -> dict[str, float]:
    """For a batch that gives the time of each."""
    batches = _measure(batch, seconds, 1, lambda: None)
    return summary([sample for each in batches for sample in each.result])


def summary(samples: list[float]) -> dict[str, float]:
    samples = sorted(samples)
    return {
        "median us": samples[len(samples) // 2] * 1e6,
        "p99 us": samples[len(samples) * 99 // 100] * 1e6,
        "mean us": sum(samples) / len(samples) * 1e6,
    }


def _measure(batch: Batch, seconds: float, least: int, renew: Step) -> list[Timed]:
    if not turns.has_seat():
        return [_long_enough(batch, seconds, least)]
    count, batches = _long_enough(batch, seconds / TURNS, least).count, []
    for _ in turns.take(TURNS):
        renew()
        batch(max(count // 3, 1))  # the others have had the caches and the cores
        batches.append(_timed(batch, count))
    return batches


def _long_enough(batch: Batch, seconds: float, least: int) -> Timed:
    """Batches grow until one takes about that long, so the earlier ones are the warm-up."""
    batch(1)
    count = max(least, 2)
    while (timed := _timed(batch, count)).seconds < seconds * 0.7:
        count = max(count + 1, int(count * min(seconds / timed.seconds, 10)))
    return timed if count >= FEW else _timed(batch, count)


def _timed(batch: Batch, count: int) -> Timed:
    start = time.perf_counter()
    result = batch(count)
    return Timed(count, time.perf_counter() - start, result)
