"""The targets of `make fuzz` on seeded inputs, without sanitizers or guidance."""

import random
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1]))  # the targets are modules of the package `tests`

from tests.fuzz import frames, rings


@pytest.mark.parametrize(("target", "inputs"), [(rings, 300), (frames, 30)])
def test_random_input_breaks_no_rule(target, inputs):
    for seed in range(inputs):
        target.fuzz(random.Random(seed).randbytes(1500))
