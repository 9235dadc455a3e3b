"""What `world()` does in a copy that `rml-cli run --restart` has started again."""

import pytest

from tests.cli.test_run_failures import job
from tests.support.groups_rig import both_ways
from tests.support.launching import RUN, finish, python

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


DOOMED = """
import os, random, signal, sys, rml
life = int(os.environ.get("RML_RESTART", 0))
with rml.connect() as client:
    span = random.Random(f"{life} {os.environ['RANK']}").uniform(0, 2)
    if life in (0, 2, 4):  # the default action kills it, wherever it is
        signal.setitimer(signal.ITIMER_REAL, span)
    group = client.world(60, direct=sys.argv[1] == "True")
    if life in (1, 3, 5):  # so these are members, however slow the machine is
        print(group.epoch, group._team.number, group.joined, *group.members, flush=True)
        signal.setitimer(signal.ITIMER_REAL, span)
    while True:
        try:
            print(group.epoch, group._team.number, group.joined, *group.members, flush=True)
            while True:
                doomed, waiting = group.allreduce(int(life < 6)), group.allreduce(group.waiting)
                if group.size == 6 and not doomed:
                    sys.exit()
                if waiting:
                    break
        except rml.PeerLost:
            pass
        group = group.regroup(timeout=60)
"""


@pytest.mark.slow
@pytest.mark.lengthy
@both_ways
def test_copies_that_are_killed_at_any_moment_agree_and_come_together(env, direct):
    options = "--local-daemons=3 --per-node=2 --restart=6"
    done = finish([*RUN, *options.split(), "--", *python(DOOMED), str(direct)], env=env)
    assert done.returncode == 0, done.stderr
    views = {tuple(line.split(maxsplit=2)) for line in done.stdout.splitlines()}
    assert len(views) == len({number for _, number, _ in views})
    assert len({word for *_, rest in views for word in rest.split() if "/" in word}) >= 6 * 4


LATE = """
import rml
with rml.connect() as client:
    group = client.world()
    if group.rank == 0:
        alone = group.regroup(patience=0)
        client.send(group.members[1], 0, b"")
        alone.regroup(min_size=2)
    else:
        client.recv()
        group.leave()
        client.join(group.name)
    print(client.world().epoch, client.world().allreduce(1))
"""


@pytest.mark.slow
def test_a_copy_that_was_left_out_and_has_joined_has_the_world_again(env):
    assert job(env, "-n2", *python(LATE))[:2] == (0, ["2 2", "2 2"])
