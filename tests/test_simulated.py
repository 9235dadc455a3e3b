"""Links, relays, flows and mailboxes under seeded faults."""

import pytest
from simulation import mail

from rml.protocol.credit import Account
from rml.protocol.link import Link
from rml.protocol.mail import Entry
from rml.protocol.sequence import Receiving, Sending
from tests.marks import slow_after

QUICK, ALL = 4, 300


@pytest.mark.parametrize("seed", slow_after(QUICK, range(ALL)))
def test_faults(seed):
    scenario = mail.simulate(seed)
    assert any(letter.fate == "taken" for letter in scenario.letters)


def test_a_seed_repeats_itself():
    first, second = ([(x.size, x.fate) for x in mail.simulate(2).letters] for _ in range(2))
    assert first == second


def keep_the_lent_buffer(self, number, data):
    if number > self.expected:
        self.early[number] = data


release, restart = Account.release, Link.restart
PLANTED = {
    "nothing is replayed": (Sending, "replay", lambda self: 0),
    "an early frame is not copied": (Receiving, "hold", keep_the_lent_buffer),
    "credit leaks": (Account, "release", lambda self, amount: release(self, max(amount - 1, 0))),
    "received mail is shown to the next client": (Entry, "renumber", lambda self: 0),
    "an epoch is used twice": (Link, "restart", lambda self, error, _=0: restart(self, error, 0)),
}


@pytest.mark.parametrize("bug", slow_after(1, PLANTED))
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(*PLANTED[bug])
    with pytest.raises(AssertionError, match=r"seed \d+ failed"):
        for seed in range(ALL):
            mail.simulate(seed)
