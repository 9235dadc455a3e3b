"""Training goes on after a death."""

import re
import sys
from collections import defaultdict

import pytest

from tests.support import ROOT
from tests.support.launching import RUN, finish

LINE = re.compile(r"step (\d+), rank \d+ of (\d+), pid (\d+), weights (\S+): (.*)")


@pytest.mark.slow
def test_the_example_does_what_it_says():
    example = ROOT / "examples/elastic_training.py"
    options = re.search(r"rml-cli run (.*) -- python", example.read_text())[1].split()
    ended = finish([*RUN, *options, "--", sys.executable, example])
    assert ended.returncode == 0, ended.stderr
    [complaint] = ended.stderr.splitlines()
    assert "killed by signal 9" in complaint
    events, losses = defaultdict(dict), {}
    for step, size, pid, weights, text in LINE.findall(ended.stdout):
        if text.startswith("loss"):
            losses[int(step)] = float(text.split()[1])
        else:
            events[int(step), int(size), text][pid] = weights

    [joined] = [step for step, size, text in events if step and (size, text) == (4, "starts")]
    first, bereaved = events[0, 4, "starts"], events[100, 4, "lost a peer"]
    short, whole, last = (
        events[100, 3, "starts"],
        events[joined, 4, "starts"],
        events[300, 4, "done"],
    )
    assert len(events) == 5 and 100 <= joined <= 200
    assert [len(each) for each in (first, short, whole)] == [4, 3, 4]
    # Three of the first processes go on with the weights that they had, and take in a new one.
    assert short == bereaved and first.keys() & whole.keys() == short.keys()
    assert all(len(set(each.values())) == 1 for each in events.values())
    # Without the optimizer's state, its weights would have drifted from theirs.
    assert last.keys() == whole.keys() and last != whole
    assert sorted(losses) == [50, 100, 150, 200, 250, 300]
    assert losses[50] > losses[100] > losses[200] > losses[300]
