"""`rml-cli run --keep-going` and `--restart`."""

import os

import psutil
import pytest

from rml import limits
from tests.support.launching import RUN, finish, launcher, python, started
from tests.support.marks import lengthy

# It hides each status, so that it is not the launcher that stops the other ranks.
HIDE = ["sh", "-c", '"$@"; echo "status $?"', "-"]
# Rank 2 is killed with a large sum under way. The rest go on, once there are `argv[1]` of them.
ELASTIC = """
import os, signal, sys, numpy, rml
with rml.connect() as client:
    world = client.world(direct=sys.argv[2:] == ["direct"])
    ones = numpy.ones(1 << 20, numpy.float32)
    if not world.epoch:
        try:
            world.allreduce(ones)
            if world.rank == 2:
                world.iallreduce(ones)
                os.kill(os.getpid(), signal.SIGKILL)
            for _ in range(2):
                world.allreduce(ones)
        except rml.PeerLost:
            world = world.regroup(min_size=int(sys.argv[1]))
    total = world.allreduce(ones)
    print(os.environ["RANK"], "is", world.rank, "of", total.min(), list(world.joined))
"""
KILLED = "rank 2 on n.1 was killed by signal 9 (Killed)"


def job(env, options, *command, under=()):
    done = finish([*under, *RUN, "--node=n", *options.split(), "--", *command], env=env)
    assert "mailbox world-" not in done.stderr  # a daemon's warning of mail that `run` left unread
    told = [line[9:] for line in done.stderr.splitlines() if line.startswith("rml-cli: ")]
    return done.returncode, sorted(done.stdout.splitlines()), told


def test_a_world_that_lacks_a_failed_copy_is_not_waited_for(env):
    source = """
import os, rml
if os.environ["RANK"] == "1":
    os._exit(7)
try:
    rml.connect().world()
except rml.PeerLost as error:
    print(str(error).partition("cannot form: ")[2])
"""
    fate = "rank 1 on n exited with status 7"
    assert job(env, "-n2 --keep-going", *python(source)) == (
        7,
        [fate],
        [f"{fate}; the job goes on"],
    )


@pytest.mark.slow
def test_a_restart_makes_a_failure_good_once_its_leftovers_have_gone(env):
    script = """cd
[ "$RML_RESTART" ] && kill -0 $(cat left) 2>/dev/null && echo "still there"
echo "run ${RML_RESTART-first}"
[ "$RML_RESTART" = 2 ] && exit
sleep 200 & echo $! > left; kill -9 $$"""
    fate = "rank 0 on n was killed by signal 9 (Killed)"
    assert job(env | {"RML_RESTART": "5"}, "--restart=3", "sh", "-c", script) == (
        0,
        ["run 1", "run 2", "run first"],
        [f"{fate}; restart 1 of 3", f"{fate}; restart 2 of 3"],
    )


def test_a_failure_after_the_last_restart_stops_the_job(env):
    script = '[ "$RANK" = 1 ] && exit $((7 + RML_RESTART)); sleep 200'
    assert job(env, "-n2 --restart=1", "sh", "-c", script) == (
        8,
        [],
        ["rank 1 on n exited with status 7; restart 1 of 1", "rank 1 on n exited with status 8"],
    )


@pytest.mark.slow
def test_a_job_that_is_told_to_stop_restarts_nothing(env):
    command = [*RUN, "--restart=9", "--keep-going", "sh", "-c", "echo ready; exec sleep 200"]
    with started(command, env) as run:
        assert run.stdout.readline() == "ready\n"
        run.terminate()
        assert (run.communicate(timeout=60)[0], run.returncode) == ("", 143)


@pytest.mark.slow
def test_a_failed_daemon_still_stops_the_job(env):
    with started([*RUN, "--keep-going", "sh", "-c", "echo ready; exec sleep 200"], env) as run:
        assert run.stdout.readline() == "ready\n"
        family = psutil.Process(run.pid).children(recursive=True)
        next(each for each in family if "rmld" in each.cmdline()).kill()
        assert run.wait(60) == 1
    assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.slow
def test_every_rank_of_a_launcher_returns_the_status_that_the_job_went_on_from(env):
    script = """cd
[ "$RANK" = 2 ] && exec 9>>tries && echo >&9 && exit 7
until [ "$(cat tries 2>/dev/null | wc -l)" = 2 ]; do sleep 0.05; done; echo "done $RANK"
"""
    under = [*launcher("mpich", 3), *HIDE]
    _, lines, told = job(env, "--restart=1 --keep-going", "sh", "-c", script, under=under)
    assert lines == ["done 0", "done 1", *["status 7"] * 3]
    assert told[-1] == "rank 2 on n.2 exited with status 7; the job goes on"


@pytest.mark.slow
def test_the_survivors_of_a_kill_regroup(env):
    assert job(env, "-n4 --local-daemons=2 --keep-going", *python(ELASTIC), "1") == (
        137,
        ["0 is 0 of 3.0 []", "1 is 1 of 3.0 []", "3 is 2 of 3.0 []"],
        [f"{KILLED}; the job goes on"],
    )


@pytest.mark.parametrize("way", ["mail", pytest.param("direct", marks=lengthy)])
@pytest.mark.slow
def test_a_restarted_copy_joins_at_the_next_regroup(env, way):
    assert job(env, "-n4 --local-daemons=2 --restart=1", *python(ELASTIC), "4", way) == (
        0,
        ["0 is 0 of 4.0 [3]", "1 is 1 of 4.0 [3]", "2 is 3 of 4.0 [3]", "3 is 2 of 4.0 [3]"],
        [f"{KILLED}; restart 1 of 1"],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "failing",
    [
        pytest.param("if first and rank == 1: os._exit(7)", id="before the world"),
        pytest.param("if first: client.world().barrier(); os._exit(7)", id="every copy"),
    ],
)
def test_restarted_copies_form_the_world_if_there_is_none(env, failing):
    source = f"""
import os, rml
client, rank, first = rml.connect(), int(os.environ["RANK"]), "RML_RESTART" not in os.environ
{failing}
world = client.world()
print(rank, world.rank, world.size, world.epoch)
"""
    status, lines, _ = job(env, "-n2 --local-daemons=2 --restart=1", *python(source))
    assert (status, lines) == (0, ["0 0 2 0", "1 1 2 0"])


@pytest.mark.slow
def test_a_replacement_that_nobody_takes_in_does_not_keep_the_job_alive(env):
    source = """
import os, rml
with rml.connect() as client:
    if client.world().rank == 1:
        os._exit(7)
"""
    # The third rank has no copy.
    under = [*launcher("mpich", 3), *HIDE]
    _, lines, told = job(env, "-n2 --restart=5", *python(source), under=under)
    fate = "rank 1 on n.1 exited with status 7"
    assert lines == ["status 7"] * 3
    assert told == [
        f"{fate}; restart 1 of 5",
        f"{fate}, and the others ended before its replacement could join",
    ]


@pytest.mark.slow
@pytest.mark.lengthy
def test_a_replacement_that_was_taken_in_may_outlast_the_others(env):
    source = f"""
import os, rml
with rml.connect() as client:
    world = client.world()
    if world.epoch:
        try:
            client.recv(timeout={2 * limits.JOIN_GRACE})
        except rml.Timeout:
            print("finished alone")
    elif world.rank == 1:
        os._exit(7)
    else:
        world.regroup(min_size=2)
"""
    assert job(env, "-n2 --restart=1", *python(source))[:2] == (0, ["finished alone"])
