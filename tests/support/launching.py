"""What the tests of launchers and of `rml-cli run` share."""

import functools
import shutil
import subprocess
import sys

import pytest

RUN = [sys.executable, "-m", "rml_cli", "run"]
LAUNCHERS = {
    "mpich": ["mpiexec.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"],
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
}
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


def python(code):
    return [sys.executable, "-c", code]


def finish(command, **arguments):
    if "input" not in arguments:
        arguments["stdin"] = subprocess.DEVNULL
    return subprocess.run(command, capture_output=True, text=True, timeout=100, **arguments)
