"""Mail, regions, watches and groups under seeded faults."""

import pytest

from rml.fragment.sequence import Receiving, Sending
from rml.protocol import watches
from rml.protocol.groups import rendezvous, seats
from rml.protocol.links.link import Link
from rml.protocol.mailboxes.credit import Account
from rml.protocol.mailboxes.mail import Entry
from rml.protocol.regions import owner, steps
from tests.simulation.groups import Groups
from tests.simulation.mail import Mail
from tests.simulation.regions import Regions
from tests.simulation.watches import Watches
from tests.support.marks import slow_after

QUICK, ALL = 4, 300
OTHERS = 60  # seeds for each of the scenarios that ride on the same links


@pytest.mark.parametrize("seed", slow_after(QUICK, range(ALL // 2)))
def test_mail(seed):
    assert any(letter.fate == "taken" for letter in Mail(seed).play().letters)


@pytest.mark.parametrize("seed", slow_after(1, range(OTHERS)))
def test_regions(seed):
    assert any(errand.answers == [None] for errand in Regions(seed).play().errands)


@pytest.mark.parametrize("seed", slow_after(1, range(OTHERS)))
def test_watches(seed):
    assert any("left" in watcher.kinds for watcher in Watches(seed).play().watchers)


@pytest.mark.parametrize("seed", slow_after(1, range(OTHERS)))
def test_groups(seed):
    assert any(member.formed and not member.broken for member in Groups(seed).play().members())


def test_a_seed_repeats_itself():
    first, second = ([(x.size, x.fate) for x in Mail(2).play().letters] for _ in range(2))
    assert first == second


def keep_the_lent_buffer(self, number, data):
    if number > self.expected:
        self.early[number] = data


def leak_credit(self, amount, release=Account.release):
    release(self, max(amount - 1, 0))


def reuse_the_epoch(self, error, epoch=None, restart=Link.restart):
    restart(self, error, 0)


def close_at_once(self, region, closed, withdraw=owner.Regions.withdraw):
    withdraw(self, region, do_nothing)
    closed()


def do_nothing(*_):
    return 0


PLANTED = {
    "nothing is replayed": (Mail, Sending, "replay", do_nothing),
    "an early frame is not copied": (Mail, Receiving, "hold", keep_the_lent_buffer),
    "credit leaks": (Mail, Account, "release", leak_credit),
    "received mail is shown to the next client": (Mail, Entry, "renumber", do_nothing),
    "an epoch is used twice": (Mail, Link, "restart", reuse_the_epoch),
    "a region closes under its leases": (Regions, owner.Regions, "withdraw", close_at_once),
    "a stranded transfer waits on": (Regions, steps.Step, "given_up", do_nothing),
    "a watch ends with its link": (Watches, watches.Watches, "node_changed", do_nothing),
    "a departure is not passed on": (Groups, seats.Groups, "_departed", do_nothing),
    "a node that the roster missed waits on": (Groups, rendezvous, "_handed_down", do_nothing),
}


@pytest.mark.parametrize("bug", slow_after(1, PLANTED))
def test_a_planted_bug_is_caught(bug, monkeypatch):
    scenario, *patch = PLANTED[bug]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=r"seed \d+ failed"):
        for seed in range(ALL):
            scenario(seed).play()
