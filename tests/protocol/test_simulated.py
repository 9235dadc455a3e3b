"""Mail, regions, watches and groups under seeded faults. $RML_SEEDS says how many seeds."""

import os

import pytest

from tests.simulation.groups import Groups
from tests.simulation.mail import BulkMail, Mail
from tests.simulation.regions import Regions
from tests.simulation.watches import Watches
from tests.support.marks import slow_after

QUICK, ALL = 4, int(os.environ.get("RML_SEEDS", 150))
OTHERS = ALL * 2 // 5  # seeds for each of the scenarios that ride on the same links


@pytest.mark.parametrize("seed", slow_after(QUICK, range(ALL), in_ci=None))
def test_mail(seed):
    assert any(letter.fate == "taken" for letter in Mail(seed).play().letters)


def test_bulk_mail():
    assert sum(BulkMail(seed).play().braked for seed in range(QUICK)), "no seed met the brake"


@pytest.mark.parametrize("seed", slow_after(1, range(OTHERS), in_ci=None))
def test_regions(seed):
    assert any(errand.answers == [None] for errand in Regions(seed).play().errands)


@pytest.mark.parametrize("seed", slow_after(1, range(OTHERS), in_ci=None))
def test_watches(seed):
    assert any("left" in watcher.kinds for watcher in Watches(seed).play().watchers)


@pytest.mark.parametrize("seed", slow_after(1, range(OTHERS), in_ci=None))
def test_groups(seed):
    assert any(member.formed and not member.broken for member in Groups(seed).play().members())


def test_a_seed_repeats_itself():
    first, second = ([(x.size, x.fate) for x in Mail(2).play().letters] for _ in range(2))
    assert first == second
