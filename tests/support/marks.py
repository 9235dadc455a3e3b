"""Choosing the cases that `make test` leaves to `make test-slow`."""

import pytest


def slow_after(count, cases):
    """Parameters of which only the first `count` are quick: the rest repeat their behaviour."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=[pytest.mark.slow] * (index >= count),
        )
        for index, case in enumerate(cases)
    ]


lengthy = pytest.mark.slow, pytest.mark.lengthy
