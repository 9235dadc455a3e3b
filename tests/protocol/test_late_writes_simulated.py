"""The simulator notices when any one of the guards against late transfers is taken away."""

import pytest

from rml.daemon.sessions.windows import Window
from rml.protocol.regions import initiator, leases, order, owner
from tests.simulation.regions import Regions
from tests.support.marks import slow_after


def do_nothing(*_):
    return None


def answer_at_once(self, node, done):
    done(None)


def repeat_at_once(self, step):
    step.in_frames()


def end_like_any_other(self, lease):
    self._end_lease(lease, in_doubt=False)


PLANTED = {
    "clients overtake each other": (order.Order, "obstacle", do_nothing),
    "a write is repeated without a fence": (leases.Dealings, "fence", repeat_at_once),
    "a gate only loses its keys": (Window, "blank", do_nothing),
    "a failed transfer keeps its buffer": (Window, "sever", do_nothing),
    "flush does not wait": (initiator.Transfers, "settle", answer_at_once),
    "a lost peer keeps its gate": (owner.Regions, "lose", end_like_any_other),
}


@pytest.mark.parametrize("bug", slow_after(0, PLANTED))
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(*PLANTED[bug])
    with pytest.raises(AssertionError, match=r"landed late|after it had failed|late|touched"):
        for seed in range(300):
            Regions(seed).play()
