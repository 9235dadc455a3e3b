"""What the tests of launchers and of `rml-cli run` share."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys

import pytest

RUN = [sys.executable, "-m", "rml_cli", "run"]
LAUNCHERS = {
    "mpich": ["mpiexec.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"],
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    "prterun": [
        "prterun",
        "--allow-run-as-root",
        "--map-by",
        ":oversubscribe",
        "--bind-to",
        "none",
    ],
}
if _prefix := os.environ.get("RML_TEST_OPENMPI"):  # of an Open MPI 5
    LAUNCHERS["prterun"][0] = f"{_prefix}/bin/prterun"
# A host with nothing but loopback: launchers listen on every interface that they find.
UNSHARE = ["unshare", "--map-root-user", "--net", "--uts", "--mount"]
ISOLATED = [*UNSHARE, "sh", "-c", 'hostname localhost && ip link set lo up && exec "$@"', "-"]


@functools.cache
def can_isolate():
    return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0


def launcher(name, ranks):
    """The command that starts `ranks` ranks, in a network namespace of its own."""
    if not shutil.which(LAUNCHERS[name][0]):
        pytest.skip(f"{LAUNCHERS[name][0]} is not installed")
    if not can_isolate():
        pytest.skip("no right to make a network namespace")
    return [*ISOLATED, *LAUNCHERS[name], "-n", str(ranks)]


def on_two_hosts():
    """Likewise two ranks, on h0 and h1: namespaces that a veth pair joins."""
    mpiexec = launcher("mpich", 2)
    hosts = """
set -e
mount -t tmpfs tmpfs /run
ip netns add h0; ip netns add h1
ip link add e0 netns h0 type veth peer name e1 netns h1
for n in 0 1; do
    ip -n h$n address add 192.0.2.1$n/24 dev e$n
    ip -n h$n link set e$n up; ip -n h$n link set lo up
done
printf '127.0.0.1 localhost\\n192.0.2.10 h0\\n192.0.2.11 h1\\n' > /run/hosts
mount --bind /run/hosts /etc/hosts
exec "$@"
"""
    # The kernel takes up to a second to show that a link runs.
    enter = """
looks=0
while ip -n h$PMI_RANK -brief link show type veth | grep -qv ' UP '; do
    [ $((looks += 1)) -lt 1500 ] || { echo "the link of h$PMI_RANK stays down" >&2; exit 1; }
    sleep 0.02
done
exec ip netns exec h$PMI_RANK env SLURMD_NODENAME=h$PMI_RANK "$@"
"""
    start = mpiexec.index("mpiexec.mpich")
    return [*mpiexec[:start], "sh", "-c", hosts, "-", *mpiexec[start:], "sh", "-c", enter, "-"]


@contextlib.contextmanager
def started(command, env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, process_group=0, **pipes) as job:
        try:
            yield job
        finally:
            job.kill()


def python(code):
    return [sys.executable, "-c", code]


def finish(command, **arguments):
    if "input" not in arguments:
        arguments["stdin"] = subprocess.DEVNULL
    return subprocess.run(command, capture_output=True, text=True, timeout=100, **arguments)
