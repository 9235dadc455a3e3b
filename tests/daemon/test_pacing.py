"""When the progress loop polls and sleeps."""

from math import inf

import pytest
from pytest import approx

from rml.daemon.pacing import TURN, WARM, Pacing
from rml.limits import BULK_PATIENCE

HOT = 0.0002


@pytest.fixture
def pacing():
    """In a turn that began with work, at time 0."""
    pacing = Pacing(HOT, longest_sleep=1.0)
    pacing.begin_turn(0)
    pacing.worked_at = 0
    return pacing


def test_after_work_it_polls_then_naps_then_sleeps(pacing):
    assert pacing.poll_time(HOT / 4) == approx(HOT * 3 / 4)
    assert pacing.poll_time(HOT) <= 0
    assert pacing.nap_time(HOT, inf, inf) == TURN
    assert pacing.nap_time(WARM * 1.01, inf, inf) is None
    assert pacing.sleep_time(WARM * 1.01, inf, inf) == 1.0


def test_polling_can_be_off():
    pacing = Pacing(0, longest_sleep=1.0)
    pacing.worked_at = 7
    assert pacing.poll_time(7) == 0


def test_no_poll_outlasts_a_turn_or_a_timer(pacing):
    assert pacing.poll_limit(7, inf) == TURN
    assert pacing.poll_limit(7, 7.001) == approx(0.001)


def test_it_polls_longer_only_while_bulk_moves(pacing):
    pacing.review(0, in_bulk=True)
    assert pacing.poll_time(0) == approx(BULK_PATIENCE * HOT)
    pacing.review(0, in_bulk=False)
    assert pacing.poll_time(0) == HOT


@pytest.mark.parametrize("rest", [Pacing.nap_time, Pacing.sleep_time])
def test_a_review_tells_whether_it_has_only_polled(pacing, rest):
    assert [pacing.review(0, False), pacing.review(0, False)] == [False, True]
    rest(pacing, 0, inf, inf)
    assert not pacing.review(1, False)
    assert pacing.review_at == 1 + TURN


@pytest.mark.parametrize("rest", [Pacing.nap_time, Pacing.sleep_time])
def test_no_rest_outlasts_a_timer(pacing, rest):
    assert rest(pacing, 0.01, 0.011, inf) == approx(0.001)
    assert rest(pacing, 0.01, 0.009, inf) == 0


def test_an_endpoint_that_cannot_wake_it_is_polled_ever_less_often(pacing):
    assert [pacing.nap_time(now, inf, 0.001) for now in (0, 0.03)] == approx([0.001, 0.003])
    assert [pacing.sleep_time(now, inf, 0.001) for now in (0.2, 60)] == approx([0.02, 0.07])


def test_turns_grow_until_another_task_has_work(pacing):
    def turn():
        pacing.begin_turn(0)
        return pacing.turn_ends

    assert [turn() for _ in range(4)] == approx([0.01, 0.02, 0.04, 0.04])
    pacing.next_turn = TURN
    assert turn() == TURN


def test_what_ends_a_nap_prolongs_the_turn_but_not_for_ever(pacing):
    pacing.woken(TURN / 2)
    assert pacing.turn_ends == TURN
    pacing.woken(2 * TURN)
    assert pacing.turn_ends == approx(2.1 * TURN)
    pacing.woken(10 * TURN)
    assert pacing.turn_ends == approx(3 * TURN)


def test_idle_sources_are_looked_for_once_in_a_warm_time(pacing):
    cooling = [pacing.begin_turn(part * WARM) for part in (0.5, 1.1, 1.5, 2.2)]
    assert cooling == [False, True, False, True]


def test_a_pause_that_gathered_nothing_is_not_repeated_at_once(pacing):
    pacing.gathered(1, more_came=True)
    assert pacing.gather_from < 1 == pacing.worked_at
    pacing.gathered(2, more_came=False)
    assert pacing.gather_from > 2
