"""What `world()` does in a copy that `rml-cli run --restart` has started again."""

import pytest

from tests.cli.test_run_failures import job
from tests.support.launching import python

SOURCE = """
import os, sys, rml
first_life = os.environ["RANK"] == "0" and "RML_RESTART" not in os.environ
if first_life and sys.argv[1] == "before":
    os._exit(3)
with rml.connect() as client:
    group = client.world()
    if first_life:
        os._exit(3)
    try:
        group.barrier()
    except rml.PeerLost:
        if sys.argv[1] == "abandoned":
            sys.exit()
        group = group.regroup(min_size=2)
        group.barrier()
    print(os.environ["RANK"], group.rank, group.epoch, group.joined, client.world().epoch)
"""


def run(env, when):
    return job(env, "-n2 --restart=1", *python(SOURCE), when)


def test_a_restarted_copy_joins_at_the_next_regroup(env):
    assert run(env, "after")[:2] == (0, ["0 1 1 [1] 1", "1 0 1 [1] 1"])


@pytest.mark.slow
def test_it_takes_its_place_in_a_world_that_has_not_formed(env):
    assert run(env, "before")[:2] == (0, ["0 0 0 [] 0", "1 1 0 [] 0"])


@pytest.mark.slow
def test_it_does_not_wait_for_copies_that_have_ended(env):
    status, _, told = run(env, "abandoned")
    assert status == 3 and "the others ended before its replacement could join" in told[-1]
