"""Whichever launcher started it, a job is one job, or is refused."""

import json
import os
import shlex
import subprocess
import sys
from unittest import mock

import psutil
import pytest

import rml
from rml.bootstrap import open_launcher, patience, pmix
from rml.bootstrap.ports import reserve_port
from rml.errors import SetupError
from tests.bootstrap.test_bootstrap import MEET
from tests.cli.conftest import env as env
from tests.cli.test_run import REPORT, check_world, files_left, reports
from tests.support.launching import RUN, finish, launcher, python, started
from tests.support.marks import lengthy
from tests.support.netns import cluttered
from tests.support.traffic import cluster
from tests.support.waiting import until

PMIX = {"PMIX_RANK": "0", "PMIX_NAMESPACE": "job"}
IN_SLURM = {"SLURM_PROCID": "0", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "1", "SLURM_JOB_ID": "9"}


def meet(variables, spec="auto"):
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(pmix, "_libraries", list),
    ):
        return open_launcher(spec, 0.01)


@pytest.mark.parametrize("around", [{}, IN_SLURM])
@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (PMIX | {"PRTE_LAUNCHED": "1"}, "no libpmix.so.2"),
        ({"PMI_PORT": "127.0.0.1:1", "PMI_ID": "0"}, "PMI on a port"),
        ({"ALPS_APP_PE": "0"}, "aprun"),
        ({"TORCHELASTIC_RUN_ID": "none"}, "torchrun"),
    ],
)
def test_a_launcher_that_cannot_be_spoken_to_is_refused(around, variables, cause):
    with pytest.raises(SetupError, match=f"{cause}.*--bootstrap alone"):
        meet(around | variables)
    assert meet(around | variables, "alone").size == 1


def test_without_libpmix_ranks_that_know_their_number_meet_in_the_folder(tmp_path):
    ompi = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "HOME": str(tmp_path)}
    with pytest.raises(SetupError, match=f"rank 1 in {tmp_path}/.cache/rml-job"):
        meet(PMIX | ompi)
    with pytest.raises(SetupError, match="no libpmix"):
        meet(PMIX | ompi, "pmix")


@pytest.mark.slow
def test_a_pmix_that_has_no_server_makes_up_no_job_of_one(env):
    isolated = launcher("openmpi", 1)
    isolated = isolated[: isolated.index("mpirun.openmpi")]
    done = finish([*isolated, *python(MEET), "auto", "30"], env=env | PMIX)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot reach the launcher" in done.stderr


def test_prterun_starts_one_job(env):
    done = finish([*launcher("prterun", 3), *RUN, *python(REPORT)], env=env | IN_SLURM)
    check_world(reports(done), nodes=3, per_node=1)
    assert files_left(env) == []


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=lengthy) for name in ("mpich", "openmpi", "prterun")]
)
def test_ranks_of_several_levels_meet(name):
    done = finish([*launcher(name, 11), *python(MEET), "auto", "60"])
    assert done.returncode == 0, done.stderr
    joins = [join for _, join, *_ in sorted(map(json.loads, done.stdout.splitlines()))]
    assert joins == [[]] + [["h:0"]] * 8 + [["h:1"]] * 2


@pytest.mark.parametrize("name", [pytest.param("openmpi", marks=pytest.mark.slow), "prterun"])
def test_a_rank_s_script_may_meet_the_others_twice(name):
    script = MEET.replace('node="n"', "node=sys.argv[3]")
    twice = ["sh", "-c", '"$@" first && "$@" second', "-", *python(script), "auto", "30"]
    done = finish([*launcher(name, 2), *twice])
    assert done.returncode == 0, done.stderr
    nodes = sorted(json.loads(line)[2] for line in done.stdout.splitlines())
    assert nodes == [["first", "first.1"]] * 2 + [["second", "second.1"]] * 2


@pytest.mark.parametrize("name", [pytest.param("openmpi", marks=lengthy), "prterun"])
def test_pmix_does_not_wait_for_ever(name):
    late = ["sh", "-c", '[ "$PMIX_RANK" != 1 ] || exec sleep 90; exec "$@"', "-"]
    done = finish([*launcher(name, 2), *late, *python(MEET), "auto", "2"])
    assert done.returncode != 0
    assert "waiting for rank 1:" in done.stderr


@pytest.mark.parametrize("name", [pytest.param("openmpi", marks=lengthy), "prterun"])
def test_pmix_between_two_hosts(name, env, lan, tmp_path):
    command = launcher(name, 2)
    command = command[command.index("-") + 1 :]  # the hosts are namespaces already
    entries = f"{lan['a'].address} a\n{lan['b'].address} b"
    a, b = (cluttered(lan[host], host, entries, tmp_path) for host in "ab")
    for host in "ab":
        lan[host].ip("link delete docker0", "link delete storage")  # which the launcher would try
    agent = tmp_path / "agent"
    agent.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(b)} sh -c "$*"\n')
    agent.chmod(0o755)
    env |= {"PRTE_MCA_plm_ssh_agent": str(agent), "OMPI_MCA_plm_rsh_agent": str(agent)}
    job = [*RUN, "--bootstrap=pmix", *python(REPORT)]
    found = reports(finish([*a, *command, "--host", "a,b", *job], env=env))
    assert [(each["node"], each["host"]) for each in found] == [(x, lan[x].address) for x in "ab"]


def test_a_suspension_uses_up_no_time_limit():
    with mock.patch.object(patience.time, "monotonic", side_effect=[0, 3600, *range(3601, 3700)]):
        assert len(list(patience.waits(2))) == 4


@pytest.mark.parametrize("whole", [pytest.param(whole, marks=lengthy) for whole in (False, True)])
def test_a_job_that_is_suspended_while_it_starts_goes_on(env, tmp_path, whole):
    command = [*RUN, f"--bootstrap=dir:{tmp_path}", "--join-timeout=4", "echo", "ran"]
    env |= {"PMI_SIZE": "2"}
    with started(command, env | {"PMI_RANK": "0"}) as first:
        until((tmp_path / "rml-job/rank-0").exists)
        front = psutil.Process(first.pid)
        stopped = [front, *front.children() * whole]
        for process in stopped:
            process.suspend()
        with pytest.raises(subprocess.TimeoutExpired):
            first.wait(5)
        for process in stopped:
            process.resume()
        assert finish(command, env=env | {"PMI_RANK": "1"}).stdout == "ran\n"
        assert first.communicate(timeout=60) == ("ran\n", "")


@pytest.mark.slow
def test_an_earlier_job_s_address_file_is_not_believed_and_a_job_leaves_none(env, tmp_path):
    path = tmp_path / "address"
    with reserve_port("127.0.0.1") as dead:
        path.write_text(f"127.0.0.1:{dead.getsockname()[1]}\n")
        done = finish([*RUN, f"--join=@{path}", "--join-timeout=1", "true"], env=env)
    assert (done.returncode, f"{path} is out of date" in done.stderr) == (1, True)
    with started([*RUN, "--address-file", path, "cat"], env) as first:
        done = finish([*RUN, f"--join=@{path}", "true"], env=env)
        assert (done.returncode, done.stderr) == (0, "")
        assert first.communicate("", timeout=60) == ("", "")
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_a_job_does_not_join_whoever_has_taken_the_port_in_an_old_file(env, tmp_path):
    path = tmp_path / "address"
    with cluster(address_file=path) as old, cluster(key_file=old.key_file) as new:
        first = old.add()
        address = first.address
        first.kill()
        other = new.add("other", listen=address)
        command = [*RUN, f"--key-file={old.key_file}", f"--join=@{path}", "--join-timeout=2"]
        done = finish([*command, "true"], env=env)
        assert done.returncode == 1
        assert f"another process answers at {address}, so {path} is out of date" in done.stderr
        assert other.status()["peers"] == []


@pytest.mark.slow
def test_a_job_needs_no_flock(env, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import fcntl\ndef flock(*_): raise OSError(38, 'no locks')\nfcntl.flock = flock"
    )
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    done = finish([*RUN, "echo", "ran"], env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")
    assert files_left(env) == []


def test_a_rank_with_no_daemon_is_told_both_ways(monkeypatch, tmp_path):
    monkeypatch.setenv("PMI_RANK", "0")
    with pytest.raises(rml.DaemonUnavailable, match=r"rml-cli run or rml\.mpi\.connect"):
        rml.connect(socket=tmp_path / "none")
    with pytest.raises(AttributeError, match=r"rml-cli run.*rml\.mpi\.connect"):
        rml.world()
