"""The rules at the top of state.py hold on every path through its table."""

import itertools

import pytest

from rml import errors
from rml.client.core import state
from rml.client.core.state import TRANSITIONS, Change, Life

STEPS = [(one, change, other) for one, row in TRANSITIONS.items() for change, other in row.items()]


def after(*changes):
    life = Life()
    for change in changes:
        life.move(change, change.name)
    return life


def paths(start=state.OPEN):
    """Each to an end. A loop in the table would make this overflow the stack."""
    rests = [path for following in TRANSITIONS[start].values() for path in paths(following)]
    return [[start, *rest] for rest in rests or [[]]]


def test_every_state_is_reached_and_every_life_ends_closed():
    assert set(itertools.chain(*paths())) == set(TRANSITIONS)
    assert {path[-1] for path in paths()} == {state.CLOSED}


def test_only_an_open_client_takes_calls():
    assert [each for each in TRANSITIONS if each.refusal is None] == [state.OPEN]


def test_nothing_leads_back_from_parting_or_hanging_up():
    for one, _, other in STEPS:
        assert one.before_parting or other.hung_up


def test_whoever_has_a_daemon_can_lose_it_and_be_forked():
    for each in (each for each in TRANSITIONS if not each.hung_up):
        for change in (Change.DAEMON_STOPS, Change.DAEMON_VANISHES, Change.FORK):
            assert TRANSITIONS[each][change].hung_up
    assert not any(each.attached and each.hung_up for each in TRANSITIONS)


@pytest.mark.parametrize("start", TRANSITIONS, ids=lambda each: each.name)
def test_abort_hangs_up_from_any_state(start):
    life = Life()
    life.state = start
    for change in (Change.CLOSE, Change.PART, Change.HANG_UP):
        life.move(change)
    assert life.state is state.CLOSED


def test_a_change_that_comes_too_late_does_nothing():
    life = after(Change.DAEMON_VANISHES)
    assert not life.move(Change.PART, "later")
    assert (life.state, life.reason) == (state.ORPHANED, "DAEMON_VANISHES")


@pytest.mark.parametrize(
    ("changes", "refusal", "reason"),
    [
        ([Change.CLOSE, Change.DAEMON_VANISHES], errors.Closed, "CLOSE"),
        ([Change.DAEMON_STOPS], errors.DaemonUnavailable, "DAEMON_STOPS"),
        ([Change.DAEMON_STOPS, Change.CLOSE], errors.Closed, "CLOSE"),
        ([Change.CUT_SHORT, Change.PART, Change.HANG_UP], errors.Closed, "CUT_SHORT"),
    ],
)
def test_a_refusal_keeps_the_reason_that_first_led_to_it(changes, refusal, reason):
    life = after(*changes)
    assert (life.state.refusal, life.reason) == (refusal, reason)
