"""`rml-cli run`, by itself and under real launchers."""

import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT
from tests.support.launching import RUN, finish, launcher, on_two_hosts, python, started
from tests.support.marks import slow_after
from tests.support.signalling import GAPS, flood
from tests.support.waiting import until

# Each copy sends its address to all, and prints what it knows.
REPORT = """
import json, os, rml
with rml.connect() as client:
    up = [node.name for node in client.nodes() if node.state == "up"]
    world = client.world()
    assert world.allgather(client.address.encode()) == [m.encode() for m in world.members]
    print(json.dumps({
        "rank": world.rank, "local": int(os.environ["RML_LOCAL_RANK"]), "node": client.node,
        "up": len(up), "host": client.status()["address"].rpartition(":")[0],
        "pmi": [name for name in os.environ if name.startswith("PMI")],
    }))
"""
# A copy with a grandchild that has left its session and its environment.
STUBBORN = """
import os, subprocess, time
hidden = subprocess.Popen(["sleep", "100"], start_new_session=True, env={})
print(hidden.pid)
time.sleep(100)
"""


def files_left(env):
    return [path for path in Path(env["TMPDIR"]).rglob("*") if not path.is_dir()]


def reports(done):
    assert done.returncode == 0, done.stderr
    return sorted(map(json.loads, done.stdout.splitlines()), key=lambda report: report["rank"])


def check_world(found, nodes, per_node):
    assert [(each["rank"], each["local"], each["up"], each["pmi"]) for each in found] == [
        (rank, rank % per_node, nodes, []) for rank in range(nodes * per_node)
    ]
    names = [each["node"] for each in found]
    assert len(set(names)) == nodes
    assert names == [name for name in names[::per_node] for _ in range(per_node)]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_local_daemons_form_one_world_on_loopback(env):
    resident = {"RML_SOCKET": "/nowhere/rmld.sock", "RML_JOIN": "@/nowhere", "RML_NODE": "x"}
    options = ["--local-daemons", "2", "--per-node", "2", "--provider", "tcp"]
    done = finish([*RUN, *options, "--", *python(REPORT)], env=env | resident)
    found = reports(done)
    check_world(found, nodes=2, per_node=2)
    assert {each["host"] for each in found} == {"127.0.0.1"}
    assert done.stderr == ""
    assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.slow
def test_one_copy_is_a_plain_filter(env):
    done = finish([*RUN, "cat", "-"], env=env, input="no line end")
    assert (done.returncode, done.stdout, done.stderr) == (0, "no line end", "")


def test_lines_stay_whole(env):
    chatter = """
import os
mark = os.environ["RML_RANK"].encode()
for _ in range(200):
    for _ in range(10):
        os.write(1, mark * 700)
    os.write(1, b"\\n")
os.write(2, b"end of " + mark)
"""
    done = finish([*RUN, "--per-node", "3", *python(chatter)], env=env)
    assert sorted(done.stdout.splitlines()) == [mark * 7000 for mark in "012" for _ in range(200)]
    assert sorted(done.stderr.splitlines()) == ["end of 0", "end of 1", "end of 2"]


def test_a_failed_copy_stops_the_rest(env):
    script = '[ "$RML_RANK" = 1 ] && exit 7; sleep 200'
    done = finish([*RUN, "--node", "n", "--per-node", "3", "sh", "-c", script], env=env)
    assert (done.returncode, done.stderr) == (7, "rml-cli: rank 1 on n exited with status 7\n")
    assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    slow_after(
        1,
        [
            (["no-such-program"], 127, "no-such-program"),
            (["--peer-timeout", "soon", "true"], 2, "--peer-timeout"),
            (["--bootstrap", "pmi", "true"], 1, "PMI_FD"),
            (["--hostfile", "/dev/null", "true"], 2, "give the host list to your launcher"),
            (["--join=@/nonexistent", "--join-timeout=1", "true"], 1, "there is no /nonexistent"),
        ],
    ),
)
def test_a_job_that_cannot_start_says_why(env, arguments, status, cause):
    done = finish([*RUN, *arguments], env=env)
    assert done.returncode == status
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    joins = arguments[0].startswith("--join")  # which makes the user's key, to stay
    assert os.listdir(env["TMPDIR"]) == [".config"] * joins


@pytest.mark.slow
def test_signals_reach_copies_that_still_have_their_daemon(env):
    listener = """
import rml, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGALRM, signal.SIGINT])
print("ready")
for _ in range(3):
    number = signal.sigwait([signal.SIGUSR1, signal.SIGALRM, signal.SIGINT])
    with rml.connect():
        print(number.name)
"""
    with started([*RUN, "--per-node", "2", *python(listener)], env) as job:
        assert [job.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
        for number in (signal.SIGUSR1, signal.SIGALRM, signal.SIGINT):
            os.killpg(job.pid, number)  # as a terminal does
            assert [job.stdout.readline() for _ in range(2)] == [f"{number.name}\n"] * 2
        assert job.wait(60) == 0


@pytest.mark.parametrize("gap", slow_after(1, GAPS))
def test_a_flood_of_signals_ends_a_job_cleanly(env, gap):
    with started([*RUN, "--", "sh", "-c", "echo ready; exec sleep 100"], env) as job:
        assert job.stdout.readline() == "ready\n"
        assert flood(job, gap) in (-signal.SIGINT, 128 + signal.SIGTERM)
        complaints = job.stderr.read().splitlines()
    assert [line for line in complaints if "was killed by signal" not in line] == []
    assert files_left(env) == []


@pytest.mark.parametrize("victim", ["run's process group", "keeper", "daemon"])
@pytest.mark.slow
def test_nothing_is_left_after_sigkill(env, victim):
    with started([*RUN, *python(STUBBORN)], env) as job:
        hidden = psutil.Process(int(job.stdout.readline()))
        family = psutil.Process(job.pid).children(recursive=True)
        assert hidden in family
        if victim == "keeper":
            psutil.Process(job.pid).children()[0].kill()
        elif victim == "daemon":
            next(each for each in family if "rmld" in each.cmdline()).kill()
        else:
            os.killpg(job.pid, signal.SIGKILL)
        assert job.wait(60) != 0
        until(lambda: not any(map(is_alive, family)))
    assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.slow
def test_jobs_on_one_host_meet_only_when_asked(env):
    address = f"{env['HOME']}/address"
    server = "import rml; print(rml.connect('in').recv(timeout=90).data)"
    has_ipv6 = any(each.address == "::1" for each in psutil.net_if_addrs()["lo"])
    loopback = "[::1]" if has_ipv6 else "127.0.0.1"
    count = "import rml; print(len(rml.connect().nodes()))"
    client = "import rml\nwith rml.connect() as client: client.send('first/in', 0, b'hi')"
    with started([*RUN, "--join", f"@{address}", *python(client)], env) as second:
        assert finish([*RUN, *python(count)], env=env).stdout == "1\n"
        options = ["--node=first", f"--listen={loopback}:0", "--address-file", address]
        assert finish([*RUN, *options, *python(server)], env=env).stdout == "b'hi'\n"
        assert second.wait(60) == 0


@pytest.mark.slow
def test_the_copy_that_broke_the_group_is_named_although_it_is_the_last_to_exit(env):
    source = """
import atexit, sys, time, rml
with rml.connect() as client:
    if client.world().rank == 0:
        atexit.register(time.sleep, 0.5)
        sys.exit(3)
    client.world().barrier()
"""
    done = finish([*RUN, "--node=n", "--local-daemons=2", *python(source)], env=env)
    assert done.returncode == 3
    assert "rml-cli: rank 0 on n.0 exited with status 3" in done.stderr


@pytest.mark.slow
def test_one_rank_of_a_launch_can_run_a_job_alone(env):
    env |= {"SLURM_PROCID": "0", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
    check_world(reports(finish([*RUN, "--bootstrap=alone", *python(REPORT)], env=env)), 1, 1)


@pytest.mark.parametrize("name", ["mpich", "openmpi"])
@pytest.mark.slow
def test_a_world_under_a_launcher_needs_only_loopback(env, name):
    done = finish([*launcher(name, 2), *RUN, "--per-node", "2", *python(REPORT)], env=env)
    check_world(reports(done), nodes=2, per_node=2)
    assert files_left(env) == []


@pytest.mark.slow
def test_a_failure_on_one_rank_is_every_rank_s(env):
    # The shell hides each status, so that it is not the launcher that stops the other ranks.
    hide = ["sh", "-c", '"$@"; echo "status $?"', "-"]
    script = '[ "$RML_RANK" = 2 ] && exit 7; sleep 200'
    done = finish([*launcher("mpich", 3), *hide, *RUN, "sh", "-c", script], env=env)
    assert done.stdout.splitlines() == ["status 7"] * 3
    assert done.stderr.splitlines() == ["rml-cli: rank 2 on localhost.2 exited with status 7"]
    assert files_left(env) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mpich", "openmpi"])
def test_no_rank_waits_for_one_whose_daemon_cannot_start(env, name):
    spoil = '[ "$PMI_RANK$OMPI_COMM_WORLD_RANK" = 1 ] && export RML_PROVIDER=nonesuch; '
    hide = ["sh", "-c", spoil + '"$@"; echo "status $?"', "-"]
    done = finish([*launcher(name, 2), *hide, *RUN, "--join-timeout=600", "echo"], env=env)
    assert done.stdout.splitlines() == ["status 1"] * 2
    assert "nonesuch" in done.stderr
    assert files_left(env) == []


@pytest.mark.slow
def test_a_copy_that_ignores_sigterm_is_killed(env):
    script = """trap "" TERM; cd; touch $RML_RANK
[ $RML_RANK = 0 ] && exec sleep 200
until [ -e 0 ]; do sleep 0.05; done; exit 3"""
    assert finish([*RUN, "--per-node=2", "sh", "-c", script], env=env).returncode == 3


@pytest.mark.slow
def test_a_daemon_outlives_its_copies_while_other_ranks_work(env):
    script = """
import os, psutil, rml
with rml.connect() as client:
    world = client.world()
    pid = int(world.broadcast(str(os.getpid()).encode(), root=1))
    other = world.members[1].partition("/")[0]
    if world.rank == 0:
        while psutil.pid_exists(pid):
            client.ping(other)
        client.watch(other)
        assert next(client.events()).kind == "up"
        try:
            print(client.ievent().wait(1))
        except rml.Timeout:
            print("still there")
"""
    done = finish([*launcher("mpich", 2), *RUN, *python(script)], env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "still there\n", "")


@pytest.mark.slow
def test_ranks_on_different_hosts_find_the_interface_between_them(env):
    found = reports(finish([*on_two_hosts(), *RUN, *python(REPORT)], env=env))
    assert [(each["node"], each["host"]) for each in found] == [
        ("h0", "192.0.2.10"),
        ("h1", "192.0.2.11"),
    ]


def test_rmld_bootstraps_by_itself(env):
    script = """
"$0" -m rmld --bootstrap auto --node n --socket "$HOME/$PMI_RANK.sock" &
"$0" -m rml_cli --socket "$HOME/$PMI_RANK.sock" wait --nodes 2 --timeout 60 >&2 && echo up
touch "$HOME/done$PMI_RANK"
until [ -e "$HOME/done0" ] && [ -e "$HOME/done1" ]; do sleep 0.05; done
kill $!; wait $!
"""
    done = finish([*launcher("mpich", 2), "sh", "-c", script, sys.executable], env=env)
    assert (done.returncode, done.stdout) == (0, "up\nup\n"), done.stderr


@pytest.mark.slow
def test_a_copy_that_ends_without_joining_the_world_leaves_nobody_waiting(env):
    source = "import os, rml\nif os.environ['RML_RANK'] == '0': rml.connect().world()"
    done = finish([*RUN, "--local-daemons=2", "--", *python(source)], env=env)
    assert done.returncode == 1
    assert "cannot form: rank 1 on" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("how", ["srun", "srun --mpi=pmi2", "sbatch"])
def test_slurm(env, how):
    if os.geteuid() or not shutil.which("slurmctld", path="/usr/sbin"):
        pytest.skip("needs root, and Debian's slurmctld, slurmd, slurm-client and munge")
    if how == "sbatch":
        shim = Path(env["HOME"], "rml-cli")
        shim.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m rml_cli "$@"\n')
        shim.chmod(0o755)
        env |= {"PATH": f"{env['HOME']}:{env['PATH']}", "COPIES": "2"}
        submit = 'sbatch --quiet --wait --output /run/out --error /run/err "$@"; status=$?; '
        submit += "cat /run/out; cat /run/err >&2; exit $status"
        command = ["sh", "-c", submit, "-", ROOT / "conf/job.sbatch"]
    else:
        command = [*how.split(), "-N2", "--ntasks-per-node=1", *RUN, "--per-node=2", "--"]
    found = reports(
        finish([ROOT / "tests/support/one_host_slurm.sh", *command, *python(REPORT)], env=env)
    )
    check_world(found, nodes=2, per_node=2)
    assert [each["node"] for each in found] == ["n1", "n1", "n2", "n2"]


@pytest.mark.parametrize("command", slow_after(1, ["echo result", "yes"]))
def test_output_that_cannot_be_written_fails_the_job(env, command):
    done = finish(["sh", "-c", '"$@" >/dev/full', "-", *RUN, *command.split()], env=env)
    complaint = "rml-cli: cannot write standard output: No space left on device\n"
    assert (done.returncode, done.stderr) == (1, complaint)


@pytest.mark.slow
def test_a_program_behind_a_wrapper_script_has_time_to_stop(env):
    worker = """
import rml, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready")
signal.sigwait([signal.SIGTERM])
time.sleep(0.5)
print("saved on", rml.connect().node)
"""
    with started([*RUN, "--node=n", "sh", "-c", '"$@"; true', "-", *python(worker)], env) as job:
        assert job.stdout.readline() == "ready\n"
        job.terminate()
        assert job.communicate(timeout=60)[0] == "saved on n\n"


@pytest.mark.slow
def test_a_filter_of_a_copy_s_output_may_finish_and_other_leftovers_end(env):
    script = "sleep 200 & exec > >(sleep 0.5; tac); seq 3"
    done = finish([*RUN, "bash", "-c", script], env=env)
    assert (done.returncode, done.stdout) == (0, "3\n2\n1\n")


@pytest.mark.slow
def test_lines_stay_whole_up_to_the_limit(env):
    chatter = """
import os, sys
mark = os.environ["RML_RANK"].encode()
sys.stdout.buffer.write((mark * (2**20 - 100) + b"\\n" + (mark * 999 + b"\\n") * 99) * 10)
"""
    lines = finish([*RUN, "--per-node=2", *python(chatter)], env=env).stdout.splitlines()
    kinds = {(len(line), *set(line)) for line in lines}
    assert kinds == {(size, mark) for size in (2**20 - 100, 999) for mark in "01"}


@pytest.mark.slow
def test_a_lone_copy_prompts_and_inherits_descriptors(env):
    script = 'printf "name? "; read -r name; echo "$name $(cat "$0")"'
    with started(["bash", "-c", '"$@" <(echo passed)', "-", *RUN, "sh", "-c", script], env) as job:
        assert job.stdout.read(6) == "name? "
        assert job.communicate("me\n", timeout=60)[0] == "me passed\n"


@pytest.mark.slow
def test_ranks_may_differ_in_their_number_of_copies(env):
    uneven = ["sh", "-c", 'run=$1; shift; exec $run --per-node $((PMI_RANK + 1)) "$@"', "-"]
    command = [*launcher("mpich", 2), *uneven, " ".join(RUN), *python(REPORT)]
    found = reports(finish(command, env=env))
    assert [(each["rank"], each["local"]) for each in found] == [(0, 0), (1, 0), (2, 1)]
