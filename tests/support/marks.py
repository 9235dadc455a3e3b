"""Choosing the cases that `make test` leaves to `make test-slow`, and those that CI leaves out."""

import pytest

lengthy = pytest.mark.slow, pytest.mark.lengthy


def slow_after(count, cases, in_ci=1):
    """Parameters of which only the first `count` are quick: the rest repeat their behaviour.

    CI runs `in_ci` of those; with None, all."""

    def marks(index):
        sampled = in_ci is None or index < count + in_ci
        return () if index < count else pytest.mark.slow if sampled else lengthy

    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=marks(index))
        for index, case in enumerate(cases)
    ]
