"""`rml-cli run --keep-going` and `--restart`."""

import os

import psutil
import pytest

from tests.support.launching import RUN, finish, launcher, python, started

# It hides each status, so that it is not the launcher that stops the other ranks.
HIDE = ["sh", "-c", '"$@"; echo "status $?"', "-"]


def job(env, options, *command, under=()):
    done = finish([*under, *RUN, "--node=n", *options.split(), "--", *command], env=env)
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
        next(each for each in family if "rml.daemon" in each.cmdline()).kill()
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
