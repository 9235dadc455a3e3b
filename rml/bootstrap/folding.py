"""Lists of texts that differ by counting, such as n001 to n999, in room that does not grow."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

_NUMBER = re.compile(r"([0-9]{1,18})")


def fold(texts: Iterable[str]) -> list[Any]:
    """A text is a shape, and the steps from the numbers of the last text that had that shape."""
    latest: dict[tuple[str | int, ...], tuple[int, list[int]]] = {}
    rows = []
    for text in texts:
        pieces = _NUMBER.split(text)
        numbers = list(map(int, pieces[1::2]))
        shape = tuple(len(piece) if at % 2 else piece for at, piece in enumerate(pieces))
        index, before = latest.get(shape, (len(latest), [0] * len(numbers)))
        rows.append([index, *(new - old for new, old in zip(numbers, before, strict=True))])
        latest[shape] = index, numbers
    return [list(latest), [[len(list(run)), *row] for row, run in itertools.groupby(rows)]]


def unfold(folded: list[Any]) -> list[str]:
    shapes, runs = folded
    latest = [[0] * (len(shape) // 2) for shape in shapes]
    texts = []
    for count, index, *steps in runs:
        pieces, widths = list(shapes[index]), shapes[index][1::2]
        for _ in range(count):
            latest[index] = [old + step for old, step in zip(latest[index], steps, strict=True)]
            pieces[1::2] = [f"{n:0{width}}" for n, width in zip(latest[index], widths, strict=True)]
            texts.append("".join(pieces))
    return texts
