"""The targets of `make fuzz` on seeded inputs, without sanitizers or guidance."""

import random

import pytest

from rml.protocol import watches
from tests.fuzz import frames, rings


@pytest.mark.parametrize(("target", "inputs"), [(rings, 300), (frames, 100)])
def test_random_input_breaks_no_rule(target, inputs):
    for seed in range(inputs):
        target.fuzz(random.Random(seed).randbytes(1500))


def test_a_planted_bug_is_caught(monkeypatch):
    def let_a_watch_begin_twice(self, conversation, number, *names):
        self._subscribers.pop((conversation, number), None)
        subscribe(self, conversation, number, *names)

    subscribe = watches.Watches._subscribe
    monkeypatch.setattr(watches.Watches, "_subscribe", let_a_watch_begin_twice)
    with pytest.raises(AssertionError, match=r"keeps \['subscribers"):
        test_random_input_breaks_no_rule(frames, 100)
