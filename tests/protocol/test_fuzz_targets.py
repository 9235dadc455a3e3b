"""The targets of `make fuzz` on seeded inputs, without sanitizers or guidance."""

import random

import pytest

from tests.fuzz import frames, rings


@pytest.mark.parametrize(("target", "inputs"), [(rings, 300), (frames, 30)])
def test_random_input_breaks_no_rule(target, inputs):
    for seed in range(inputs):
        target.fuzz(random.Random(seed).randbytes(1500))
