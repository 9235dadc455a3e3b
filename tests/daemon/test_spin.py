"""How long a daemon or a client polls, on a simulated clock."""

from ctypes import CDLL, c_bool, c_double
from math import inf
from pathlib import Path

import pytest
from pytest import approx

from tests.support import ROOT
from tests.support.compiling import build_library

WINDOW, MOST_OVERTIME, SLICE, NEVER = 0.0002, 0.004, 0.0035, 10
READINGS = 5e-6  # of the clock, around a poll


class Spin:
    def __init__(self, library):
        self._polls_for, self.rests_after_yield = library.polls_for, library.rests_after_yield
        self._polls_for.restype, self._polls_for.argtypes = c_double, [c_double] * 3
        self.rests_after_yield.restype, self.rests_after_yield.argtypes = c_bool, [c_double] * 2
        self.has_three_quarters = library.has_three_quarters
        self.has_three_quarters.restype, self.has_three_quarters.argtypes = c_bool, [c_double]

    def poll(self, delay, window=WINDOW, limit=inf):
        return self._polls_for(delay, window, limit)

    def stay_busy(self, seconds):
        for _ in range(round(seconds / (WINDOW / 2))):
            self.poll(WINDOW / 2)


@pytest.fixture
def spin(tmp_path):
    source, library = Path(__file__).with_name("spin_clock.c"), tmp_path / "spin.so"
    build_library(library, "-I", ROOT / "rml/ipc/native", source)
    return Spin(CDLL(library))


def about(seconds):
    return approx(seconds, abs=READINGS, rel=0.03)


@pytest.mark.parametrize(("busy", "overtime"), [(0, 0), (0.001, 0.001), (0.1, MOST_OVERTIME)])
def test_a_busy_spell_earns_overtime_which_is_spent_once(spin, busy, overtime):
    spin.stay_busy(busy)
    assert [spin.poll(NEVER), spin.poll(NEVER)] == about([WINDOW + overtime, WINDOW])


def test_late_news_uses_it_up_so_that_sparse_traffic_sleeps(spin):
    spin.stay_busy(0.1)
    late = WINDOW + MOST_OVERTIME * 0.4
    times = [spin.poll(late) for _ in range(5)]
    assert times == about([late, late, WINDOW + MOST_OVERTIME * 0.2, WINDOW, WINDOW])


def test_it_never_passes_the_limit_and_keeps_the_rest(spin):
    spin.stay_busy(0.1)
    assert [spin.poll(NEVER, limit=limit) for limit in (-1, 0, WINDOW)] == about([0, 0, WINDOW])
    assert spin.poll(NEVER, window=-1) == about(MOST_OVERTIME)


def test_without_a_window_there_is_no_polling(spin):
    assert max(spin.poll(delay, window=0) for delay in [0] * 100 + [NEVER]) == about(0)


@pytest.mark.parametrize("window", [0, WINDOW, 1])
@pytest.mark.parametrize(("busy", "let_off"), [(0, 0), (0.1, 1)])
def test_slow_yields_begin_a_rest_once_the_overtime_is_gone(spin, busy, let_off, window):
    spin.stay_busy(busy)
    rests = [spin.rests_after_yield(SLICE, window) for _ in range(let_off + 1)]
    assert rests == [False] * let_off + [True]
    assert spin.poll(NEVER) == about(0)


def test_a_thread_knows_its_share_of_a_core_over_the_last_64_waits(spin):
    known = False
    for share in 1, 0.7, 0.8, 0.3, 0.3, 1:
        answers = [spin.has_three_quarters(share) for _ in range(64)]
        assert answers == [known] * 63 + [share > 0.75]
        known = answers[-1]
